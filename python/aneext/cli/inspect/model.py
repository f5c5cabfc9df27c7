"""Models: MIL, packages and ONNX files."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from pathlib import Path

from ... import importers
from ..._core import IrBlock, IrBytes, IrOp, Module
from ..._kinds import kind_of
from ..._source import read_structure
from .._output import without_excerpt
from .binary import Facts


def is_model(path: Path) -> bool:
    kind = kind_of(path).name
    if kind in ("weights", "hwx"):
        return False
    is_mil = kind == "mil" or path.suffix.lower() == ".mil" or (path / "model.mil").exists()
    return is_mil or importers.handles(path)


def describe(path: Path) -> Facts:
    module, remarks = read_structure(path)
    return {
        "format": "model",
        "remarks": [without_excerpt(remark) for remark in remarks],
        "functions": {name: _function(module, name) for name in module.functions},
    }


def _function(module: Module, name: str) -> Facts:
    body, inputs, outputs = module.function(name)
    facts: Facts = {"inputs": {}, "states": {}, "parameters": {}}
    for (port, initial, dim_names, _), value in zip(inputs, body.params, strict=True):
        role = "states" if value.is_state else "inputs" if initial is None else "parameters"
        facts[role][port] = value.type
        if dim_names:
            facts.setdefault("dimension_names", {})[port] = [dim or None for dim in dim_names]
    facts["outputs"] = {port: value.type for port, value in zip(outputs, body.results, strict=True)}
    facts["ops"] = dict(collections.Counter(op.kind for op in _all_ops(body)).most_common())
    operands = {v for op in _all_ops(body) for _, values in op.arguments for v in values}
    sizes = collections.Counter[str]()
    for value in sorted(operands, key=lambda value: value.dtype):
        if isinstance(value.data, IrBytes):
            sizes[value.dtype] += len(value.data)
    return facts | {"constant_bytes": dict(sizes.most_common())}


def _all_ops(block: IrBlock) -> Iterator[IrOp]:
    for op in block.ops:
        yield op
        for inner in op.blocks:
            yield from _all_ops(inner)
