"""What both stand-ins do on the way to `compile`, and with what they do not offer."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from .._errors import Error, InputError
from .._program import compile


class Unsupported(Error, AttributeError):
    """An `AttributeError`, so that code which asks `hasattr` first takes its other path."""


def missing_attribute(owner: object, name: str, alternatives: Mapping[str, str]) -> AttributeError:
    kind = type(owner).__name__
    if name in alternatives:
        return Unsupported(f"aneext's {kind} does not support {name}; {alternatives[name]}")
    return AttributeError(f"{kind!r} object has no attribute {name!r}")


def check_options(options: Mapping[str, Any]) -> None:
    """Before the model is read, which can take a while."""
    known = inspect.signature(compile).parameters.keys() - {"source", "weights", "function"}
    if unknown := sorted(options.keys() - known):
        raise InputError(
            f"{unknown[0]!r} is no option here; those of aneext are {', '.join(sorted(known))}"
        )


def with_device(options: Mapping[str, Any], cpu_only: bool) -> dict[str, Any]:
    """aneext's own `device` and `emulate` come before the other library's way to choose."""
    if cpu_only and options.get("emulate") is None:
        return {"device": "cpu", **options}
    return dict(options)
