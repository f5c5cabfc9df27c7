"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...._errors import CompileError
from ....graph import Value
from .._builder import Builder
from .._registry import lowers, normal_axis
from .slicing import take_range

Subgraph = Callable[..., list[Value]]

_UNROLLED = 64  # A loop of so few steps becomes straight code, which the engine can run.
_NO_LIMIT = 2**31 - 1


def _assumed(g: Builder, holds: Value, branch: Subgraph, otherwise: str) -> list[Value]:
    """The results of one branch. Where `holds` is false they raise, by an index out of range."""
    outer, g.is_assuming = g.is_assuming, True
    try:
        results = branch()
    finally:
        g.is_assuming = outer
    label = f"{g._origin.label if g._origin else 'If'} took a branch that {otherwise}"
    index = (~holds).astype("int32")
    return [g._call("gather", [x[None], index], {}, label=label)[0] for x in results]


@lowers("If")
def if_(g: Builder, test: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    known = g.number(test)
    if known is not None:
        return then_branch() if known else else_branch()
    # ONNX lets a branch be ill-typed for as long as it is not taken, and MIL does not.
    test, origin, blocks = g.scalar(test), g._origin, []
    for holds, branch, other in (
        (~test, then_branch, else_branch),
        (test, else_branch, then_branch),
    ):
        try:
            blocks.append(g._block([], branch))
        except CompileError as error:
            g._origin = origin
            return _assumed(g, holds, other, f"cannot run: {error}")
    ranks = [[len(result.shape) for result in block.results] for block in blocks]
    if ranks[0] != ranks[1]:
        return _assumed(g, test, then_branch, "changes the rank; give shapes=")
    return g._call("cond", [test], {}, blocks)


def _repeat(
    g: Builder, step: Subgraph, start: list[Value], steps: Value, stops_early: bool
) -> tuple[list[Value], list[Value]]:
    """The last state, and all that was emitted, of `step(count, *state)`.

    With `stops_early`, the first state says whether to go on.
    """
    size, known = len(start), g.number(steps)
    if known is not None and 0 < known * g.copies <= _UNROLLED and not stops_early:
        state, rows, outer = start, [], g.copies
        g.copies *= int(known)
        try:
            for count in range(int(known)):
                results = step(g.constant(count), *state)
                state = results[:size]
                rows.append(results[size:])
        finally:
            g.copies = outer
        return state, [g.stack(list(column), 0) for column in zip(*rows, strict=True)]

    def goes_on(count: Value, *state: Value) -> Value:
        return (count < steps) & state[0] if stops_early else count < steps

    def body(count: Value, *carried: Value) -> list[Value]:
        results = step(count, *carried[:size])
        pairs = zip(carried[size:], results[size:], strict=True)
        kept = [g.scatter(rows, count[None], row[None], 0, "update") for rows, row in pairs]
        return [count + 1, *results[:size], *kept]

    # A trial step shows the shapes of what is emitted. Nothing else reads it.
    emitted = step(g.constant(0), *start)[size:]
    if emitted and known == _NO_LIMIT:
        raise CompileError("scan outputs are not supported without a trip count")
    buffers = [g.filled(g.vector(steps, g.shape(x)), 0, x.dtype) for x in emitted]
    done, *final = g.while_loop(goes_on, body, [0, *start, *buffers])
    if stops_early:
        return final[:size], [take_range(g, rows, 0, 0, done) for rows in final[size:]]
    return final[:size], final[size:]


def _always_goes_on(g: Builder, body: Subgraph, start: Sequence[Value]) -> bool:
    def trial(count: Value, *state: Value) -> Value:
        return body(count, g.constant(True), *state)[0]

    block = g._block([value._ir for value in (g.constant(0), *start)], trial)
    return bool(g.number(g._wrap(block.results[0])))


@lowers("Loop")
def loop(
    g: Builder, limit: Value | None = None, test: Value | None = None, *start: Value, body: Subgraph
) -> list[Value]:
    steps = g.constant(_NO_LIMIT) if limit is None else g.scalar(limit)
    true = g.constant(True)
    if test is None or (g.number(test) and _always_goes_on(g, body, start)):
        state, rows = _repeat(g, lambda n, *s: body(n, true, *s)[1:], list(start), steps, False)
        return [*state, *rows]

    def step(count: Value, *state: Value) -> list[Value]:
        goes_on, *rest = body(count, *state)
        return [g.scalar(goes_on), *rest]

    state, rows = _repeat(g, step, [g.scalar(test), *start], steps, True)
    return [*state[1:], *rows]


@lowers("Scan")
def scan(
    g: Builder,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    if g.opset < 9:
        raise CompileError("the form of opset 8 is not supported")
    start, sequences = list(inputs[:-num_scan_inputs]), inputs[-num_scan_inputs:]
    axes = scan_input_axes or [0] * num_scan_inputs
    steps = g.dim(sequences[0], axes[0])

    def step(count: Value, *state: Value) -> list[Value]:
        ways = zip(sequences, axes, scan_input_directions or [0] * len(axes), strict=True)
        items = [g.gather(x, steps - 1 - count if back else count, axis) for x, axis, back in ways]
        return body(*state, *items)

    state, outputs = _repeat(g, step, start, steps, False)
    for index, rows in enumerate(outputs):
        if scan_output_directions and scan_output_directions[index]:
            rows = g.reverse(rows, [0])
        axis = normal_axis(scan_output_axes[index], rows.ndim) if scan_output_axes else 0
        outputs[index] = (
            rows.transpose(*range(1, axis + 1), 0, *range(axis + 1, rows.ndim)) if axis else rows
        )
    return [*state, *outputs]
