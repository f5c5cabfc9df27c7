"""What an importer must keep of a model that is read for training, and inference can do without."""

from __future__ import annotations

import collections
import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence, Set
from contextvars import ContextVar

import numpy as np

from .._core import IrOp, IrValue
from ._arrays import Array, from_constant, to_constant
from ._builder import Builder
from ._value import Value

_STOP = "stop_gradient"


class Folds:
    """Which named weights each folded constant was computed from. Those in `kept` do not fold."""

    def __init__(self, kept: Set[str]) -> None:
        self._kept = kept
        self._sources: dict[IrValue, list[IrValue]] = {}
        # The weight that each slice was cut from, and the positions of its elements there.
        self._slices: dict[IrValue, tuple[IrValue, Array]] = {}
        self._parts: dict[IrValue, set[IrValue]] = {}  # The slices and whole weights in each.
        # Whether a constant is trained as it was folded, unless that would untie a weight.
        self.trains_results = False
        # How many uses of each constant were optimised away when checkpoints had version 1.
        self.once_dropped: collections.Counter[IrValue] = collections.Counter()

    def standing_for(self, read: Set[IrValue]) -> dict[IrValue, list[IrValue]]:
        """Those of the constants in `read` that are trained through their sources, with these."""
        folded = {value: self._sources[value] for value in read if value in self._sources}
        if not self.trains_results:
            return folded
        forms = collections.defaultdict(list)
        for value in read:
            for weight in folded.get(value, [value]):
                forms[weight].append(value)
        tied = {x for x, values in forms.items() if len(values) > 1 and self._overlap(x, values)}
        return {value: xs for value, xs in folded.items() if not tied.isdisjoint(xs)}

    def keeps(self, operands: Iterable[IrValue]) -> bool:
        return any(weight.name in self._kept for weight in self._weights_in(operands))

    def record(self, operands: Sequence[IrValue], results: Sequence[IrValue]) -> None:
        if weights := self._weights_in(operands):
            self._sources.update({result: weights for result in results if result not in weights})
            parts = {part for x in operands for part in self._parts.get(x, [x])}
            self._parts.update({result: parts for result in results if result not in weights})

    def record_slice(self, op: IrOp, result: IrValue) -> None:
        """Note which elements of a weight `op` took, if it cuts one."""
        if not self.trains_results or op.kind not in ("slice_by_index", "gather"):
            return
        arguments = dict(op.arguments)
        (x,) = arguments["x"]
        weight, positions = self._slices.get(x, (x, None))
        if self._sources.get(result) != [weight]:
            return
        if positions is None:
            positions = np.arange(math.prod(x.shape), dtype=np.int32).reshape(x.shape)
        arguments["x"] = [to_constant(positions, "int32")]
        (taken,) = IrOp(op.kind, list(arguments.items()), [], *op.origin).fold()
        self._slices[result] = weight, np.asarray(from_constant(taken))
        self._parts[result] = {result}

    def _overlap(self, weight: IrValue, forms: Iterable[IrValue]) -> bool:
        """Whether some element of `weight` goes into two of its `forms`."""
        seen = np.zeros(math.prod(weight.shape), bool)
        for form in forms:
            parts = self._parts.get(form, {form})
            if weight in parts:
                return True
            slices = (self._slices[part] for part in parts if part in self._slices)
            taken = np.concatenate([at.ravel() for source, at in slices if source == weight])
            if seen[taken].any():
                return True
            seen[taken] = True
        return False

    def _weights_in(self, operands: Iterable[IrValue]) -> list[IrValue]:
        found = (source for x in operands for source in self._sources.get(x, [x]))
        return list(dict.fromkeys(x for x in found if x.name and x.shape and "float" in x.dtype))


_folds: ContextVar[Folds | None] = ContextVar("folds", default=None)


@contextlib.contextmanager
def reading_for_training(kept: Set[str]) -> Iterator[Folds]:
    token = _folds.set(folds := Folds(kept))
    try:
        yield folds
    finally:
        _folds.reset(token)


def current_folds() -> Folds | None:
    """None unless the model is being read for training."""
    return _folds.get()


def stop_gradient(g: Builder, x: Value) -> Value:
    """MIL has no such op, and `identity` is optimised away, so this is a labelled slope of 1."""
    if current_folds() is None or x.dtype.kind != "f":
        return x
    return g.leaky_relu(x, 1.0, name=_STOP)


def stops_gradient(op: IrOp) -> bool:
    return op.kind == "leaky_relu" and op.origin[2] == _STOP
