"""What the readers of safetensors folders and of GGUF files both give."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from .._errors import CompileError
from ..graph._arrays import Array
from ._architecture import HEAD, Architecture


class Blocks(NamedTuple):
    """Rows of a quantised matrix: `scales * (levels - offsets)`, with a scale for each block."""

    dtype: str  # "int4" or "int8".
    levels: Array  # int8 (rows, columns)
    scales: Array  # fp16 or fp32 (rows, blocks)
    offsets: Array | None = None  # As `scales`.


class Weight(NamedTuple):
    """A tensor that is still in its file."""

    name: str  # The file's own, for messages.
    shape: tuple[int, ...]
    read: Callable[[int, int], Array | Blocks]
    """Rows `first` up to `end`, always of one kind: fp16, fp32, or blocks of one dtype and size."""

    def slabs(self) -> list[tuple[int, int]]:
        """Ranges of rows of about a million elements, in whole groups of a palette."""
        step = max((1 << 20) // (16 * math.prod(self.shape[1:])), 1) * 16
        return [
            (first, min(first + step, self.shape[0])) for first in range(0, self.shape[0], step)
        ]

    def rows(self, first: int, count: int) -> Weight:
        """One of the parts of a fused matrix."""
        return Weight(
            self.name, (count, *self.shape[1:]), lambda a, b: self.read(first + a, first + b)
        )


class TextFormat(NamedTuple):
    """How a model's text becomes tokens. It can be written as JSON."""

    tokenizer: str  # The JSON of `tokenizers`. Its post-processor adds what a plain text needs.
    template: str  # The chat template, or empty.
    special_tokens: Mapping[str, str]  # The template's variables, such as `bos_token`.
    end_tokens: list[int]  # Those that end an answer.
    problem: str = ""  # Why there is no tokenizer, if that is empty. Token ids still work.


class Checkpoint(NamedTuple):
    architecture: Architecture
    weights: Mapping[str, Weight]  # By the names of `Architecture.weight_shapes`.


def checked(
    architecture: Architecture, weights: Mapping[str, Weight], spell: Callable[[str], str]
) -> Checkpoint:
    """Raises unless the weights are just those of the decoder. `spell` gives a file's name."""
    shapes = architecture.weight_shapes()
    for name, weight in weights.items():
        if name not in shapes:
            raise CompileError(f"the tensor {weight.name!r} is not implemented for this model")
        if weight.shape != shapes[name]:
            raise CompileError(
                f"the tensor {weight.name!r} has the shape {weight.shape}, "
                f"and the model's settings give {shapes[name]}"
            )
    for name in shapes:
        if name not in weights and name != HEAD:
            raise CompileError(f"the tensor {spell(name)!r} is missing")
    return Checkpoint(architecture, weights)
