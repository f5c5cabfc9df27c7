"""Copies a model, with compressed weights in place of some of its own."""

from __future__ import annotations

from collections.abc import Mapping

from .._core import IrOp, IrValue
from ..graph._arrays import from_constant
from ..graph._builder import Builder
from ..graph._origin import Origin
from ..graph._value import Value, ir_of
from .forms import Form
from .weights import Use, Weight, Weights


def with_forms(model: Builder, weights: Weights, forms: Mapping[Weight, Form]) -> Builder:
    g = _Rewriter(weights)
    known = {port.ir: g.declare(name, port) for name, port in model.inputs.items()}
    for weight, form in forms.items():
        g.replace(weight, form)
    g.outputs = g.inline(model, known | g.replaced)
    return Builder.from_module(g.to_module())


class _Rewriter(Builder):
    """Products and lookups read a compressed weight directly, or a backend might expand it."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.replaced: dict[IrValue, Value] = {}  # In the old type and shape, for any other reader.
        self._weights = weights
        self._stored: dict[IrValue, tuple[Value, Form]] = {}

    def replace(self, weight: Weight, form: Form) -> None:
        self.origin = Origin("", 0, weight.name)
        constants = {name: self.wrap(constant) for name, constant in form.constants.items()}
        stored = self.call(form.kind, [], constants)[0] if form.kind else constants["data"]
        for value in weight.values:
            self._stored[value] = stored, form
            typed = self._as_type(stored, value.dtype)
            typed = typed if form.gains is None else typed * form.gains
            self.replaced[value] = self.transpose(typed, [1, 0]) if form.is_transposed else typed
        self.origin = None

    def copy(self, op: IrOp, known: dict[IrValue, Value]) -> list[Value]:
        uses = [use for use in self._weights.uses(op) if use.value in self._stored]
        results = self._copy_reader(op, uses, known) if uses else super().copy(op, known)
        results = [
            self.replaced.get(old, new) for old, new in zip(op.results, results, strict=True)
        ]
        known.update(zip(op.results, results, strict=True))
        return results

    def _copy_reader(self, op: IrOp, uses: list[Use], known: dict[IrValue, Value]) -> list[Value]:
        old = {name: values[0] for name, values in op.arguments}
        given = {name: self.copy_of(value, known) for name, value in old.items()}
        self.origin = Origin(*op.origin)
        for use in uses:
            stored, form = self._stored[use.value]
            if form.is_transposed != use.is_transposed:
                if op.kind != "matmul":
                    continue
                flag = f"transpose_{use.argument}"
                was_set = flag in old and bool(from_constant(old[flag]))
                given[flag] = self.constant(not was_set)
            # MIL lets these read a weight of another type than the rest.
            is_mixed = op.kind in ("linear", "conv", "conv_transpose", "gather")
            if not is_mixed and use.argument != "y":
                stored = self._as_type(stored, old[use.argument].dtype)
            given[use.argument] = stored
            if form.gains is not None:
                given["x"] *= form.gains
        added = IrOp(op.kind, [(name, [ir_of(v)]) for name, v in given.items()], [], *op.origin)
        for index, result in enumerate(op.results):
            added.refine(index, result.shape)
        pairs = zip(self.append(added), op.results, strict=True)
        results = [self._as_type(new, result.dtype) for new, result in pairs]
        self.origin = None
        return results

    def _as_type(self, value: Value, dtype: str) -> Value:
        if value.dtype == dtype:
            return value
        # A plain cast of a constant would be folded, and saved in fp32.
        is_constant = ir_of(value).is_constant
        return self.constexpr_cast(value, dtype) if is_constant else value.astype(dtype)
