"""What `torch.export` assumed of the free dimensions, which a call must keep to."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

from ..._errors import CompileError
from ._context import Context

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.And: operator.and_,
    ast.Or: operator.or_,
}
_FUNCTIONS = {
    "max": "maximum",
    "min": "minimum",
    "math.floor": "floor",
    "math.ceil": "ceil",
    "abs": "abs",
}
_LARGEST = 2**31 - 1


def evaluate(g: Context, text: str, known: Mapping[str, Any]) -> Any:
    """An expression in Python's syntax, over the sizes that `known` has by their spellings.

    It can come from a file, so it is never run.
    """

    def visit(node: ast.AST) -> Any:
        if (spelled := ast.unparse(node)) in known:
            return known[spelled]
        match node:
            case ast.Constant(int() as number):
                return number if isinstance(number, bool) else min(number, _LARGEST)
            case ast.Constant(float() as fraction):
                return fraction
            case ast.UnaryOp(ast.Not(), x):
                return ~g.typed(visit(x), "bool")
            case ast.UnaryOp(op, x) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](visit(x))
            case ast.BinOp(x, op, y) | ast.Compare(x, [op], [y]) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](*alike(visit(x), visit(y)))
            case ast.Compare(x, [op, *ops], [y, *rest]) if rest:
                return visit(ast.Compare(x, [op], [y])) & visit(ast.Compare(y, ops, rest))
            case ast.BoolOp(op, parts):
                flags = [g.typed(visit(part), "bool") for part in parts]
                return functools.reduce(_OPERATORS[type(op)], flags)
            case ast.Call(function, [x], []) if ast.unparse(function).endswith("float"):
                return g.floating(visit(x))
            case ast.Call(function, [x], []) if ast.unparse(function) in ("math.trunc", "int"):
                return g.typed(visit(x), "int32")
            case ast.Call(function, parts, []) if ast.unparse(function) in _FUNCTIONS:
                kind, operands = _FUNCTIONS[ast.unparse(function)], alike(*map(visit, parts))
                if len(operands) > 1:
                    return functools.reduce(getattr(g, kind), operands)
                return g.op(kind, g.floating(operands[0]))
        raise CompileError(f"it was exported under a condition that is not supported: {text}")

    def alike(*items: Any) -> list[Any]:
        values = [g.as_value(item) for item in items]
        is_float = any(value.dtype.kind == "f" for value in values)
        return [g.floating(value) if is_float else value for value in values]

    try:
        return visit(ast.parse(text, mode="eval").body)
    except SyntaxError:
        raise CompileError(f"it was exported under a condition that is damaged: {text!r}") from None
