"""What an importer must keep of a model that is read for training, and inference can do without."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable, Iterator, Set
from contextvars import ContextVar

from .._core import IrOp, IrValue
from ._builder import Builder
from ._value import Value

_STOP = "stop_gradient"


class Folds:
    """Which named weights each folded constant was computed from. Those in `kept` do not fold."""

    def __init__(self, kept: Set[str]) -> None:
        self._kept = kept
        self._sources: dict[IrValue, list[IrValue]] = {}
        # Whether a constant is trained as it was folded, unless that would untie a weight.
        self.trains_results = False
        # How many uses of each constant were optimised away when checkpoints had version 1.
        self.once_dropped: collections.Counter[IrValue] = collections.Counter()

    def standing_for(self, read: Set[IrValue]) -> dict[IrValue, list[IrValue]]:
        """Those of the constants in `read` that are trained through their sources, with these."""
        folded = {value: self._sources[value] for value in read if value in self._sources}
        if not self.trains_results:
            return folded
        forms = collections.Counter(x for value in read for x in folded.get(value, [value]))
        return {value: xs for value, xs in folded.items() if any(forms[x] > 1 for x in xs)}

    def keeps(self, operands: Iterable[IrValue]) -> bool:
        return any(weight.name in self._kept for weight in self._weights_in(operands))

    def record(self, operands: Iterable[IrValue], results: Iterable[IrValue]) -> None:
        if weights := self._weights_in(operands):
            self._sources.update({result: weights for result in results if result not in weights})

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
