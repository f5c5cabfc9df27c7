"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...._core import IrBlock
from ...._errors import CompileError
from ....graph._value import Value, ir_of
from ...common.checks import normal_axis
from ...common.slicing import NO_LIMIT, take_range
from .._context import Context
from .._registry import lowers

Subgraph = Callable[..., list[Value]]

_UNROLLED = 64  # A loop of so few steps becomes straight code, which the engine can run.


def _assumed(g: Context, holds: Value, branch: IrBlock, otherwise: str) -> list[Value]:
    """The results of one branch. Where `holds` is false they raise, by an index out of range."""
    label = f"{g.origin.label if g.origin else 'If'} took a branch that {otherwise}"
    # The check comes first, so that it speaks before an op of the branch that it rules out.
    zero = g.gather(g.constant([0]), (~holds).astype("int32"), name=label)
    # Lowering the branch again would double the work at each level.
    return [g.gather(x[None], zero) for x in g.splice(branch)]


@lowers("If")
def if_(g: Context, test: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    known = g.number(test)
    if known is not None:
        return then_branch() if known else else_branch()
    test = g.scalar(test)
    # ONNX lets a branch be ill-typed for as long as it is not taken, and MIL does not.
    try:
        if_true = g.block([], then_branch)
    except CompileError as error:
        return _assumed(g, ~test, g.block([], else_branch), f"cannot run: {error}")
    try:
        if_false = g.block([], else_branch)
    except CompileError as error:
        return _assumed(g, test, if_true, f"cannot run: {error}")
    if [len(x.shape) for x in if_true.results] != [len(x.shape) for x in if_false.results]:
        return _assumed(g, test, if_true, "changes the rank; give shapes=")
    return g.call("cond", [test], blocks=[if_true, if_false])


def _can_unroll(g: Context, steps: Value) -> bool:
    return 0 < (g.number(steps) or 0) * g.copies <= _UNROLLED


def _repeat(
    g: Context, step: Subgraph, start: list[Value], steps: Value, stops_early: bool
) -> tuple[list[Value], list[Value]]:
    """The last state, and all that was emitted, of `step(count, *state)`.

    With `stops_early`, the first state says whether to go on.
    """
    size, known = len(start), g.number(steps)
    if known and _can_unroll(g, steps) and not stops_early:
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
    if emitted and known == NO_LIMIT:
        raise CompileError("scan outputs are not supported without a trip count")
    buffers = [g.filled(g.vector(steps, g.shape(x)), 0, x.dtype) for x in emitted]
    done, *final = g.while_loop(goes_on, body, [0, *start, *buffers])
    if stops_early:
        return final[:size], [take_range(g, rows, 0, 0, done) for rows in final[size:]]
    return final[:size], final[size:]


def _tried(g: Context, like: Sequence[Value], build: Subgraph) -> IrBlock | None:
    """The block that `build` makes of parameters like these, or None if it cannot be built."""
    try:
        return g.block([ir_of(value) for value in like], build)
    except CompileError:
        return None


def _always_goes_on(g: Context, body: Subgraph, start: Sequence[Value]) -> bool:
    def trial(count: Value, *state: Value) -> list[Value]:
        return body(count, g.constant(True), *state)[:1]

    block = _tried(g, [g.constant(0), *start], trial)
    if block is None:
        return True  # Unrolled, with a constant count, the body may yet do. Each step is checked.
    return bool(g.number(g.wrap(block.results[0])))


@lowers("Loop")
def loop(
    g: Context, limit: Value | None = None, test: Value | None = None, *start: Value, body: Subgraph
) -> list[Value]:
    steps = g.constant(NO_LIMIT) if limit is None else g.maximum(g.scalar(limit), 0)
    true = g.constant(True)
    # ONNX Runtime heeds the body's condition without one at the start, and exporters rely on it.
    test = true if test is None else test

    def counted_step(count: Value, *state: Value) -> list[Value]:
        goes_on, *rest = body(count, true, *state)
        if not g.number(goes_on):
            raise CompileError("a body that must be unrolled cannot stop the loop")
        return rest

    def counted() -> list[Value]:
        state, rows = _repeat(g, counted_step, list(start), steps, False)
        return [*state, *rows]

    if g.number(test) and _always_goes_on(g, body, start):
        return counted()
    # A condition that reads only the count is known at each step, once they are unrolled.
    if g.number(test) and _can_unroll(g, steps) and (block := _tried(g, [], counted)):
        return g.splice(block)

    def step(count: Value, *state: Value) -> list[Value]:
        goes_on, *rest = body(count, *state)
        return [g.scalar(goes_on), *rest]

    state, rows = _repeat(g, step, [g.scalar(test), *start], steps, True)
    return [*state[1:], *rows]


@lowers("Scan")
def scan(
    g: Context,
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
    start, sequences = list(inputs[:-num_scan_inputs]), list(inputs[-num_scan_inputs:])
    axes = scan_input_axes or [0] * num_scan_inputs
    steps = g.dim(sequences[0], axes[0])
    sequences = [g.sized(x, axis, steps) for x, axis in zip(sequences, axes, strict=True)]

    def step(count: Value, *state: Value) -> list[Value]:
        ways = zip(sequences, axes, scan_input_directions or [0] * len(axes), strict=True)
        items = [g.gather(x, steps - 1 - count if back else count, axis) for x, axis, back in ways]
        return body(*state, *items)

    state, outputs = _repeat(g, step, start, steps, False)
    for index, rows in enumerate(outputs):
        if scan_output_directions and scan_output_directions[index]:
            rows = g.reverse(rows, [0])
        axis = normal_axis(scan_output_axes[index], rows.ndim) if scan_output_axes else 0
        order = [*range(1, axis + 1), 0, *range(axis + 1, rows.ndim)]
        outputs[index] = rows.transpose(order) if axis else rows
    return [*state, *outputs]
