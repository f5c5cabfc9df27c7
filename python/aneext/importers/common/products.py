"""Matrix products and Einstein sums."""

from __future__ import annotations

import string
from collections.abc import Sequence

from ..._errors import CompileError
from ...graph._folding import FOLD_LIMIT, FoldingBuilder
from ...graph._value import Value, array_of
from .shapes import broadcast_to


def _before_turning(g: FoldingBuilder, y: Value) -> Value | None:
    """What `y` was made from, if that was by swapping the last two axes."""
    op = g.producer(y, "transpose")
    swap = [*range(y.ndim - 2), y.ndim - 1, y.ndim - 2]
    return op["x"] if op and g.ints(op["perm"]) == swap else None


def _weight_rows(g: FoldingBuilder, y: Value) -> Value | None:
    """The transpose of `y`, as `linear` takes it, if `y` is a constant matrix."""
    if y.ndim != 2 or y.dtype.kind != "f":
        return None
    if (known := array_of(y)) is not None:
        # Turning a large one would copy it out of its file, and the backends take it as it lies.
        return g.transposed(y) if known.size <= FOLD_LIMIT and not g.is_trained(y) else None
    if (turned := _before_turning(g, y)) is not None and g.is_weight(turned):
        return turned
    if op := g.producer(y, "constexpr_blockwise_shift_scale"):
        return g.constexpr_blockwise_shift_scale(**{k: g.transposed(v) for k, v in op.items()})
    return y.T if g.is_weight(y) else None


def matmul(g: FoldingBuilder, x: Value, y: Value) -> Value:
    rows = _weight_rows(g, y)
    if rows is not None:
        return g.linear(x, rows)
    if (turned := _before_turning(g, y)) is not None:
        return g.matmul(x, turned, transpose_y=True)
    return g.matmul(x, y)


def _spell_out(equation: str, inputs: Sequence[Value]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with digits for what an ellipsis covers."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if set(left + right) - set(string.ascii_letters + ".,") or len(terms) != len(inputs):
        raise CompileError(f"the equation {equation!r} does not suit {len(inputs)} input(s)")
    covered = [
        x.ndim - len(term) + 3 if "..." in term else 0
        for term, x in zip(terms, inputs, strict=True)
    ]
    dots = string.digits[: max(covered)]
    terms = [
        term.replace("...", dots[len(dots) - n :]) for term, n in zip(terms, covered, strict=True)
    ]
    once = sorted(c for c in set(left) if c.isalpha() and left.count(c) == 1)
    result = right.replace("...", dots) if arrow else dots + "".join(once)
    if any(len(term) != x.ndim for term, x in zip(terms, inputs, strict=True)):
        raise CompileError(f"the equation {equation!r} does not suit the ranks of the inputs")
    return terms, result


def _arranged(x: Value, letters: str, order: str) -> Value:
    return x if letters == order else x.transpose([letters.index(c) for c in order])


def _keeping(g: FoldingBuilder, x: Value, letters: str, needed: str) -> tuple[Value, str]:
    """`x` with its diagonals taken, and summed over the letters that are not needed."""
    while repeated := [i for i, c in enumerate(letters) if letters.index(c) != i]:
        second = repeated[0]
        x = g.sized(x, second, g.dim(x, letters.index(letters[second])))
        count = g.count_to(g.dim(x, second))
        first = g.along(count, letters.index(letters[second]), x.ndim)
        x = g.reduce_sum(g.select(first == g.along(count, second, x.ndim), x, 0), [second])
        letters = letters[:second] + letters[second + 1 :]
    if summed := [i for i, c in enumerate(letters) if c not in needed]:
        x = g.reduce_sum(x, summed)
    return x, "".join(c for c in letters if c in needed)


def _contract(
    g: FoldingBuilder, x: Value, xs: str, y: Value, ys: str, needed: str
) -> tuple[Value, str]:
    batch = "".join(c for c in xs if c in ys and c in needed)
    inner = "".join(c for c in xs if c in ys and c not in needed)
    rows, columns = "".join(c for c in xs if c not in ys), "".join(c for c in ys if c not in xs)

    x, y = _arranged(x, xs, batch + rows + inner), _arranged(y, ys, batch + columns + inner)
    pairs = [(x.shape[-1 - back], y.shape[-1 - back]) for back in range(len(inner))]
    # Once they are joined into one, the summed axes can neither broadcast nor be told apart.
    if any(
        (a != b and 1 in (a, b)) or (len(inner) > 1 and (a != b or a is None)) for a, b in pairs
    ):
        x = broadcast_to(g, x, g.shape(y)[-len(inner) :])
        y = broadcast_to(g, y, g.shape(x)[-len(inner) :])

    def matrices(v: Value, outer: str) -> tuple[Value, Value]:
        dims, split = g.shape(v), len(batch) + len(outer)
        own = dims[len(batch) : split]
        return g.reshaped(v, dims[: len(batch)], g.product(own), g.product(dims[split:])), own

    (left, row_dims), (right, column_dims) = matrices(x, rows), matrices(y, columns)
    product = g.matmul(left, right, transpose_y=True)
    return g.reshaped(product, g.shape(product)[:-2], row_dims, column_dims), batch + rows + columns


def einsum(g: FoldingBuilder, *inputs: Value, equation: str) -> Value:
    terms, result = _spell_out(equation, inputs)
    x, letters = _keeping(g, inputs[0], terms[0], result + "".join(terms[1:]))
    for index in range(1, len(inputs)):
        later = result + "".join(terms[index + 1 :])
        y, others = _keeping(g, inputs[index], terms[index], later + letters)
        x, letters = _contract(g, x, letters, y, others, later)
    return _arranged(x, letters, result)
