"""The rules that findings cite, from the compiler's own table."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

from .. import _core

_GRADES = ("measured", "conflicting", "unconfirmed")


class Rule(NamedTuple):
    grade: str
    sources: tuple[str, ...]
    fact: str
    response: str
    advice: str


class RuleSource(NamedTuple):
    repository: str
    parts: str
    hardware: str


@functools.cache
def rules() -> Mapping[str, Rule]:
    """By number, as in "R28"."""
    return {
        f"R{number}": Rule(_GRADES[grade], tuple(sources.split()), fact, response, advice)
        for number, grade, sources, fact, response, advice in _core.engine_rules()[0]
    }


def sources() -> Mapping[str, RuleSource]:
    """By the tag that rules give."""
    return {tag: RuleSource(*rest) for tag, *rest in _core.engine_rules()[1]}
