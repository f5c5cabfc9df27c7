"""Reading version 1 of checkpoints, when an ONNX model had other parameters than it has now."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from .._errors import InputError
from ..graph._arrays import Array
from ..graph._builder import Builder
from ._weights import MASTER


@dataclass
class Migration:
    """What `adapt` knows of how the parameters that it made were stored."""

    # Those that may have been optimised away, each with the one value of all its elements.
    uniform: dict[str, float] = field(default_factory=dict)
    # Those that acted on only some of the uses of their weight, each with the weight's name.
    untied: dict[str, str] = field(default_factory=dict)
    # Those that were named after a copy of their weight, each with an expression for that name.
    renamed: dict[str, str] = field(default_factory=dict)

    def apply(self, stored: Mapping[str, Array], like: Mapping[str, Array]) -> dict[str, Array]:
        """`stored`, with what can be carried over under the names of `like`."""
        tensors = dict(stored)
        for key, wanted in like.items():
            role, _, name = key.partition("/")
            if name in self.untied and (key in stored or name not in self.uniform):
                raise InputError(
                    f"it has version 1, which did not train the uses of {self.untied[name]!r} as "
                    "one weight; load it with the aneext that wrote it, and export the model there"
                )
            if key in stored:
                continue
            if name in self.uniform:
                tensors[key] = np.full_like(wanted, self.uniform[name] if role == MASTER else 0)
            elif name in self.renamed:
                spare = tensors.keys() - like.keys()
                found = [old for old in spare if re.fullmatch(f"{role}/{self.renamed[name]}", old)]
                if len(found) == 1:
                    tensors[key] = tensors.pop(found[0])
        return tensors


MIGRATIONS: WeakKeyDictionary[Builder, Migration] = WeakKeyDictionary()
"""For each graph that `adapt` has made."""
