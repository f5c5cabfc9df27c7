"""Several programs joined into one."""

from __future__ import annotations

from collections.abc import Mapping

from .._core import IrValue, Module
from .._errors import CompileError, InputError
from .._program import Program
from .._source import SourceLike, read_source
from ._builder import Graph
from ._value import Value


def _free_name(name: str, taken: Mapping[str, Value]) -> str:
    candidate, count = name, 1
    while candidate in taken:
        count += 1
        candidate = f"{name}_{count}"
    return candidate


def _is_fed(param: IrValue, initial: IrValue | None) -> bool:
    return param.is_tensor and initial is None


class Linker:
    """Copies one program after another into a graph."""

    def __init__(self) -> None:
        self.graph = Graph()

    def add(self, module: Module, feeds: Mapping[str, Value]) -> dict[str, Value]:
        """Give the module's outputs. An input that `feeds` lacks becomes one of the graph's."""
        body, inputs, outputs = module.function()
        known = {}
        for (name, initial), param in zip(inputs, body.params, strict=True):
            if name in feeds and _is_fed(param, initial):
                known[param.id] = self._adapt(feeds[name], name, param)
            else:
                known[param.id] = self._expose(name, param, initial)
        return dict(zip(outputs, self.graph._inline(body, known), strict=True))

    def _expose(self, name: str, param: IrValue, initial: IrValue | None) -> Value:
        graph = self.graph
        twin = graph._inputs.get(name)
        may_share = _is_fed(param, initial) and name not in graph._initial
        if may_share and twin is not None and twin._ir.type == param.type:
            return twin
        name = _free_name(name, graph._inputs)
        if initial is not None:
            graph._initial[name] = initial
        return graph._declare(name, param.shape, param.dtype, param.is_state)

    def _adapt(self, value: Value, name: str, param: IrValue) -> Value:
        given = value._ir
        fits = len(given.shape) == len(param.shape) and all(
            a == b or min(a, b) < 0 for a, b in zip(given.shape, param.shape, strict=True)
        )
        both_float = given.dtype.startswith("float") and param.dtype.startswith("float")
        if not fits or not (both_float or given.dtype == param.dtype):
            raise CompileError(f"input {name!r} takes {param.type}, but is given {given.type}")
        for axis, size in enumerate(param.shape):
            if size >= 0 and given.shape[axis] < 0:
                # A split into one piece changes nothing, but refuses any other length.
                value = self.graph.split(value, split_sizes=[size], axis=axis, name=f"input {name}")
        return value if given.dtype == param.dtype else value.astype(param.dtype)


def _module_of(source: Program | SourceLike) -> Module:
    return source._module() if isinstance(source, Program) else read_source(source).module


def _match(inputs: list[str], outputs: list[str], links: Mapping[str, str]) -> dict[str, str]:
    """The output that feeds each input: by link or by name, or else all of them in order."""
    named = {name: links[name] if links.get(name) in outputs else name for name in inputs}
    matched = {name: output for name, output in named.items() if output in outputs}
    return matched or dict(zip(inputs, outputs, strict=False))


def chain(*sources: Program | SourceLike, links: Mapping[str, str] | None = None) -> Graph:
    """Fuse programs into one graph, so that they run in one dispatch with no copy between them.

    A source is a `Program`, or anything that `compile` takes. Its inputs take the outputs of the
    one before that have their names, or that `links` names for them ({input: output}). If none
    does, the outputs feed the inputs in order. What is left over becomes a port of the chain.
    """
    if not sources:
        raise InputError("chain needs at least one program")
    links = dict(links or {})
    unused_links = set(links)
    linker = Linker()
    left_over: list[tuple[str, Value]] = []
    previous: dict[str, Value] = {}
    for number, source in enumerate(sources, 1):
        module = _module_of(source)
        body, inputs, _ = module.function()
        pairs = zip(inputs, body.params, strict=True)
        fed = [name for (name, initial), param in pairs if _is_fed(param, initial)]
        matched = _match(fed, list(previous), links)
        unused_links -= {name for name, output in matched.items() if links.get(name) == output}
        left_over += [item for item in previous.items() if item[0] not in matched.values()]
        try:
            previous = linker.add(module, {name: previous[out] for name, out in matched.items()})
        except CompileError as error:
            raise CompileError(f"program {number} of the chain: {error}") from None
    if unused_links:
        wrong = ", ".join(f"{name!r}: {links[name]!r}" for name in sorted(unused_links))
        raise InputError(f"these links join no input to an output of the program before: {wrong}")
    for name, value in [*previous.items(), *left_over]:
        linker.graph.output(_free_name(name, linker.graph._outputs), value)
    return linker.graph
