"""What a lowering builds with."""

from __future__ import annotations

from collections.abc import Callable

from ..._core import IrValue
from ...graph._folding import FoldingBuilder
from ...graph._value import Value


class Context(FoldingBuilder):
    """The builder, with what a lowering must know of the model around its node."""

    def __init__(self) -> None:
        super().__init__()
        if self._folds is not None:
            self._folds.trains_results = True  # Checkpoints hold them so, by name and layout.
        self.opset = 0
        self.has_float64 = False  # At a port, or in a cast so far.
        self.output_count = 1  # Of the node.
        self.copies = 1  # Of the node, made by the unrolled loops around it.
        # The operands of each `MatMulInteger`, by its result: input, weight and zero point.
        self.integer_products: dict[IrValue, tuple[Value, Value, Value | None]] = {}
        self.as_floats: dict[IrValue, Value] = {}  # What quantised integers were cast from.
        # What takes the pieces of a sequence, by the value that stands for it.
        self.sequences: dict[IrValue, Callable[[Value], Value]] = {}
