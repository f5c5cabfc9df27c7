"""Several programs joined into one."""

from __future__ import annotations

from collections.abc import Mapping

from ._errors import CompileError, InputError
from ._program import Program
from ._source import SourceLike, read_source, warn_of_lost_options
from .graph._builder import Builder
from .graph._graph import Graph, to_graph
from .graph._linker import free_name, link
from .graph._value import Value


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
    g = Builder()
    left_over: list[tuple[str, Value]] = []
    previous: dict[str, Value] = {}
    for number, source in enumerate(sources, 1):
        module = read_source(source).module
        warn_of_lost_options(module)
        model = Builder.from_module(module)
        fed = [name for name, port in model.inputs.items() if port.is_fed]
        matched = _match(fed, list(previous), links)
        unused_links -= {name for name, output in matched.items() if links.get(name) == output}
        left_over += [item for item in previous.items() if item[0] not in matched.values()]
        try:
            previous = link(g, model, {name: previous[out] for name, out in matched.items()})
        except CompileError as error:
            raise CompileError(f"program {number} of the chain: {error}") from None
        module.require_unchanged()
    if unused_links:
        wrong = ", ".join(f"{name!r}: {links[name]!r}" for name in sorted(unused_links))
        raise InputError(f"these links join no input to an output of the program before: {wrong}")
    for name, value in [*previous.items(), *left_over]:
        g.output(free_name(name, g.outputs), value)
    return to_graph(g)
