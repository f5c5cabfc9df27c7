"""From an `ExportedProgram` to a function: its inputs, weights, states and outputs."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

from ..._core import Module
from ..._errors import CompileError, warn
from ...graph._origin import Origin, printable
from ...graph._training import current_folds
from ...graph._value import Value
from ._constraints import evaluate
from ._context import held_type, port_type
from ._converter import Converter
from ._stops import stops_as_detach
from .decomposing import decomposed


def _paths(spec: Any) -> list[Any]:
    return [
        path for path, _ in pytree.tree_leaves_with_path(spec.unflatten(range(spec.num_leaves)))
    ]


def _spelled(path: Sequence[Any]) -> str:
    keys = (getattr(key, "key", getattr(key, "name", getattr(key, "idx", ""))) for key in path)
    return printable("_".join(map(str, keys)))


def argument_paths(program: ExportedProgram) -> list[Any]:
    """Of each leaf of the arguments, from the name that `forward` gives its argument."""
    spec, signature = program.call_spec.in_spec, program.module_call_graph[0].signature
    positional, _ = spec.unflatten(range(spec.num_leaves))
    names = (signature and signature.forward_arg_names) or []
    if len(names) < len(positional):
        names = [f"args_{place}" for place in range(len(positional))]
    return [
        (pytree.MappingKey(names[key.idx]) if part.idx == 0 else key, *rest)
        for part, key, *rest in _paths(spec)
    ]


def input_names(program: ExportedProgram) -> list[str]:
    return [_spelled(path) for path in argument_paths(program)]


def _output_names(program: ExportedProgram) -> list[str]:
    paths = _paths(program.call_spec.out_spec)
    return [
        _spelled(
            path if path and not hasattr(path[0], "idx") else [pytree.MappingKey("output"), *path]
        )
        for path in paths
    ]


def _given_names(tensor: Any) -> dict[str, str]:
    """What `Dim`s call the dimensions, by PyTorch's spellings. A saved program has lost them."""
    shapes = getattr(getattr(tensor, "fake_mode", None), "shape_env", None)
    return dict(getattr(shapes, "source_name_to_debug_name", {}))


def _guards(program: ExportedProgram) -> Sequence[str]:
    """Its conditions on shapes. Decomposing a program that was loaded from a file drops them."""
    return getattr(program, "_guards_code", ())


class _Ports:
    def __init__(
        self,
        program: ExportedProgram,
        given_names: dict[str, str],
        guards: Sequence[str],
        takes_empty: bool,
    ) -> None:
        self._takes_empty = takes_empty
        self._program = program
        self._given_names = given_names
        self._converter = Converter()
        self._g = self._converter.g
        self._g.origin = Origin("", 0)
        self._sizes: dict[str, Any] = {}  # By PyTorch's spellings: of sources, and of symbols.
        self._dim_names: dict[str, str] = {}
        self._conditions: list[str] = [*guards, *_guards(program)]
        self._states: dict[str, tuple[Value, Value | None]] = {}
        self._inputs: dict[str, str] = {}  # Our names, by those of the placeholders.

    def convert(self) -> Module:
        program, g = self._program, self._g
        nodes = program.graph.find_nodes(op="placeholder")
        specs = list(zip(program.graph_signature.input_specs, nodes, strict=True))
        given = [node for spec, node in specs if spec.kind == InputKind.USER_INPUT]
        arguments = dict(zip(given, map(self._input, given, argument_paths(program)), strict=True))
        self._add_other_spellings()
        self._constrain()
        for node in given:
            if isinstance(node.meta.get("val"), torch.Tensor):
                arguments[node] = g.to(arguments[node], held_type(node.meta["val"].dtype))
        changed = {*program.graph_signature.buffers_to_mutate.values()}
        tensors = {**program.state_dict, **program.constants}
        for spec, node in specs:
            if spec.kind == InputKind.USER_INPUT:
                continue
            if not isinstance(tensor := tensors.get(spec.target), torch.Tensor):
                raise CompileError(f"{node.name!r} is no tensor, which is not supported")
            make = self._state if spec.target in changed else self._converter.weight
            arguments[node] = functools.partial(make, tensor, spec.target)
            if spec.target in changed:
                arguments[node] = arguments[node]()
        results = self._converter.run(program.graph_module, *map(arguments.get, nodes))
        g.origin = Origin("", 0)
        self._finish(results)
        if any(
            getattr(node.meta.get("val"), "dtype", 0) == torch.float64
            for node in program.graph.nodes
        ):
            warn("the model uses float64, but will run in float32")
        return g.to_module()

    def _input(self, node: Node, path: Any) -> Any:
        tensor, name, source = node.meta.get("val"), _spelled(path), f"L{pytree.keystr(path)}"
        if isinstance(tensor, torch.SymInt):
            self._sizes[source] = value = self._g.input(name, (), "int32")
            self._bind(tensor, source)
            return value
        if not isinstance(tensor, torch.Tensor):
            self._sizes[source] = tensor
            return tensor
        self._inputs[node.name] = name
        shape = [
            size
            if isinstance(size, int)
            else self._dim_names.setdefault(
                str(size), self._given_names.get(f"{source}.size()[{axis}]", f"{name}_{axis}")
            )
            for axis, size in enumerate(tensor.shape)
        ]
        value = self._g.input(name, shape, port_type(tensor.dtype))
        for axis, size in enumerate(tensor.shape):
            spelling = f"{source}.size()[{axis}]"
            self._sizes[spelling] = self._g.dim(value, axis)
            if not isinstance(size, int):
                self._dim_names[spelling] = str(shape[axis])
                self._bind(size, spelling)
        return value

    def _bind(self, size: torch.SymInt, spelling: str) -> None:
        """A dimension is a symbol, or derived from one as `a * symbol + b`."""
        expression = size.node.expr
        for symbol in expression.free_symbols:
            factor, offset = expression.coeff(symbol), expression.subs(symbol, 0)
            if str(symbol) not in self._sizes and expression == factor * symbol + offset:
                self._sizes[str(symbol)] = (self._sizes[spelling] - int(offset)) // int(factor)
        if not expression.is_Symbol or spelling not in self._dim_names:
            self._conditions.append(f"{spelling} == {expression}")
        if bounds := self._program.range_constraints.get(expression):
            # PyTorch gives most dimensions a lower bound of 2, and takes it to admit 1.
            lowest = 1 if bounds.lower == 2 else max(bounds.lower, int(not self._takes_empty))
            self._conditions += [f"{spelling} >= {lowest}"] * bool(lowest > 0)
            self._conditions += [f"{spelling} <= {bounds.upper}"] * bool(bounds.upper < 2**31)

    def _add_other_spellings(self) -> None:
        """Conditions may name an argument by its place among all, or among `*args`."""
        for place, path in enumerate(argument_paths(self._program)):
            source = f"L{pytree.keystr(path)}"
            others = [f"L['flat_args'][{place}]"]
            if starred := re.fullmatch(r"(\w+)_(\d+)", str(path[0].key)):
                others.append(f"L[{starred[1]!r}][{starred[2]}]{pytree.keystr(path[1:])}")
            for table in (self._sizes, self._dim_names):
                for spelling in [s for s in table if s == source or s.startswith(f"{source}.")]:
                    for other in others:
                        table.setdefault(other + spelling[len(source) :], table[spelling])

    def _constrain(self) -> None:
        """Inputs that break a condition raise once their shapes are known."""
        g = self._g
        for text in dict.fromkeys(self._conditions):
            shown = re.sub(
                r"L\[[^ ()]*\.size\(\)\[\d+\]", lambda m: self._dim_names.get(m[0], m[0]), text
            )
            claim = printable(f"the model was exported only for {shown}")
            g.require(evaluate(g, text, self._sizes), claim)

    def _state(self, tensor: torch.Tensor, name: str) -> Value:
        g, name = self._g, printable(name)
        state = g.input(name, tensor.shape, port_type(tensor.dtype), is_state=True)
        value, is_set = g.to(g.read_state(state), held_type(tensor.dtype)), None
        # States start as zeros, so one more says whether the buffer's own start has been replaced.
        if tensor.any():
            is_set = g.input(f"{name}.is_set", (1,), "float16", is_state=True)
            start = self._converter.weight(tensor, name)
            value = g.select(g.read_state(is_set)[0] > 0, value, start)
        self._states[name] = state, is_set
        return value

    def _finish(self, results: list[Any]) -> None:
        g, program = self._g, self._program
        names = iter(_output_names(program))
        changed_inputs = {}
        nodes: Any = program.graph.output_node().args[0]
        specs = program.graph_signature.output_specs
        for spec, node, result in zip(specs, nodes, results, strict=True):
            name = next(names) if spec.kind == OutputKind.USER_OUTPUT else spec.target or ""
            if result is None or isinstance(result, str):
                continue
            value = g.checked(g.as_value(result))
            if isinstance(inferred := getattr(node, "meta", {}).get("val"), torch.Tensor):
                value = g.to(value, port_type(inferred.dtype))
            if spec.kind == OutputKind.USER_OUTPUT:
                g.output(name, value)
            elif spec.kind == OutputKind.USER_INPUT_MUTATION:
                changed_inputs[f"{self._inputs[name]}_out"] = value
            elif spec.kind == OutputKind.BUFFER_MUTATION:
                state, is_set = self._states[printable(name)]
                g.call("write_state", [state, g.to(value, state.dtype)])
                if is_set is not None:
                    g.call("write_state", [is_set, g.constant([1], "float16")])
            else:
                raise CompileError(f"it changes {name!r}; only buffers and inputs may change")
        for name, value in changed_inputs.items():
            g.output(name, value)


def convert(program: ExportedProgram, takes_empty: bool = True) -> Module:
    """PyTorch traces as if no free size were 0, and states no condition for that."""
    names = {}
    for node in program.graph.find_nodes(op="placeholder"):
        names.update(_given_names(node.meta.get("val")))
    with stops_as_detach(program.graph_module) if current_folds() else contextlib.nullcontext():
        return _Ports(decomposed(program), names, _guards(program), takes_empty).convert()
