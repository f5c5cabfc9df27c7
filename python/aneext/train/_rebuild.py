"""Making one model from another."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from .. import _core
from ..graph._arrays import Array, from_constant
from ..graph._builder import Builder
from ..graph._linker import expose
from ..graph._value import Value, array_of, ir_of
from ._rules import RULES


def extract(model: Builder, outputs: Mapping[str, Value], keep: Collection[str]) -> Builder:
    """A new model of these outputs, with the inputs that it reads and those in `keep`."""
    part = Builder.from_module(model.to_module(outputs))
    read = {value for op in part.body.ops for value in op.operands}
    read.update(map(ir_of, part.outputs.values()))
    part.inputs = {k: port for k, port in part.inputs.items() if k in keep or port.ir in read}
    return part


def specialize(module: _core.Module, shapes: Mapping[str, Sequence[int]]) -> Builder:
    """A model with these input shapes, and all that is then known folded.

    What is spelled out becomes one op, whose rule holds up better in fp16. A composite op without
    a rule is expanded.
    """
    return Builder.from_module(_core.raise_ops(_core.specialize(module, shapes), set(RULES)))


def with_parameters(
    model: Builder, values: Mapping[str, Array], variable: Collection[str]
) -> Builder:
    """A new model whose parameters have `values`, and are constants unless `variable`."""
    copy, known = Builder(), {}
    for name, port in model.inputs.items():
        if port.initial is None:
            known[port.ir] = expose(copy, name, port)
            continue
        array = values[name] if name in values else from_constant(port.initial)
        constant = copy.constant(array, port.ir.dtype, name=name)
        known[port.ir] = copy.parameter(name, array_of(constant)) if name in variable else constant
    copy.outputs = copy.inline(model, known)
    return copy
