"""The sandbox of chat templates. It adds limits of time and size to Jinja's own."""

from __future__ import annotations

import contextlib
import functools
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NoReturn

from jinja2 import nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

MAX_SECONDS = 2  # Of the processor's time, so that a busy machine does not count.
MAX_LENGTH = 1 << 24  # Of a string, or of all that a list or a dict holds.

# What gives as much as the product of two operands. That is a loose bound, so it has more room.
_MULTIPLYING = {
    *["batch", "center", "expandtabs", "format", "format_map", "indent", "join", "ljust"],
    *["replace", "rjust", "slice", "to_bytes", "tojson", "translate", "wordwrap", "zfill"],
}
_MAX_PRODUCT = 1 << 28
_MAX_BITS = 1 << 12
_CHECKED = nodes.BinExpr | nodes.Call | nodes.Concat | nodes.Dict | nodes.Filter | nodes.List

_deadline: ContextVar[float] = ContextVar("deadline")


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**", "%"])

    def load(self, source: str) -> Callable[..., str]:
        """A function that takes the template's variables, and gives its text."""
        self.globals.pop("lipsum")
        self.filters["checked"] = pass_context(lambda _, value: _checked(value))
        for name in _MULTIPLYING & self.filters.keys():
            self.filters[name] = _with_checked_product(self.filters[name], name)
        with _timed():
            tree = _AddChecks().visit(self.parse(source))
            template = self.from_string(tree.set_environment(self))
        return _timed()(template.render)

    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        # Jinja's own gives a value that prints as nothing, so the prompt would be wrong silently.
        raise SecurityError(f"it uses {attribute!r} of a {type(obj).__name__}")

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # Jinja wraps `str.format`.
        if hasattr(method, "__self__") and method.__name__ in _MULTIPLYING:
            function = _with_checked_product(function, method.__name__, method.__self__)
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            if operator == "**" and abs(left) > 1 and (left.bit_length() - 1) * right >= _MAX_BITS:
                _refuse_number()
        elif operator == "*" and isinstance(left, int) != isinstance(right, int):
            if not isinstance(left, float) and not isinstance(right, float):
                _check_product([left, right], MAX_LENGTH)
        elif operator == "%" and isinstance(left, str):
            _check_format(left)
            _check_product([left, *(right if isinstance(right, tuple) else [right])])
        return super().call_binop(context, operator, left, right)

    @staticmethod
    def concat(pieces: Iterable[str]) -> str:
        """Jinja joins the output of the template with this, and that of each macro."""
        kept, length = [], 0
        for piece in pieces:
            if (length := length + len(piece)) > MAX_LENGTH:
                _refuse_length()
            kept.append(piece)
        return "".join(kept)


class _AddChecks(NodeTransformer):
    """Checks each value that is computed, and the time in each turn of a loop."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.body.insert(0, nodes.ExprStmt(_check_of(nodes.Const(None))))
            node.test = node.test and _check_of(node.test)
        elif isinstance(node, nodes.CallBlock):  # Its call must stay one.
            node.call = node.call.node  # type: ignore[assignment]
        is_built = isinstance(node, nodes.Tuple) and node.ctx == "load"
        return _check_of(node) if is_built or isinstance(node, _CHECKED) else node


def _check_of(node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, "checked", [], [], None, None, lineno=node.lineno or 1)


@contextlib.contextmanager
def _timed() -> Iterator[None]:
    _deadline.set(time.thread_time() + MAX_SECONDS)
    yield


def _checked(value: Any) -> Any:
    if time.thread_time() > _deadline.get():
        raise SecurityError(f"it runs for more than the limit of {MAX_SECONDS} seconds")
    if isinstance(value, int) and value.bit_length() > _MAX_BITS:
        _refuse_number()
    _length(value)
    return value


def _length(value: Any) -> int:
    """What a container holds twice counts twice, as it would when printed."""
    length, left = 0, [value]
    while left:
        if isinstance(value := left.pop(), dict):
            value = [*value, *value.values()]
        if isinstance(value, list | tuple):
            length += 16 * len(value)  # An element is slower to count than a character.
            left += value
        elif isinstance(value, str | bytes):
            length += len(value)
        if length > MAX_LENGTH:
            _refuse_length()
    return length


def _with_checked_product(function: Any, name: str, *receiver: Any) -> Any:
    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        listed = [list(x) if isinstance(x, Iterator) else x for x in args]
        given = [*receiver, *listed, *kwargs.values()]  # A filter may be given Jinja's context too.
        operands = [x for x in given if isinstance(x, str | bytes | int | list | tuple | dict)]
        if name == "replace":
            del operands[1:2]  # What is taken out.
        elif name.startswith("format") and operands:
            _check_format(str(operands[0]))
        _check_product(operands)
        return function(*listed, **kwargs)

    return checked


def _check_product(operands: list[Any], most: int = _MAX_PRODUCT) -> None:
    """Of the first and the largest other."""
    sizes = [max(abs(x) if isinstance(x, int) else _length(x), 1) for x in operands]
    if len(sizes) > 1 and sizes[0] * max(sizes[1:]) > most:
        _refuse_length()


def _check_format(text: str) -> None:
    if re.search(r"[%:.<>^][-+ #]*\d{8}", text):  # A width or a precision.
        _refuse_length()


def _refuse_length() -> NoReturn:
    raise SecurityError(f"it makes a value past the limit of {MAX_LENGTH:,} characters")


def _refuse_number() -> NoReturn:
    raise SecurityError(f"it makes a number past the limit of {_MAX_BITS:,} bits")
