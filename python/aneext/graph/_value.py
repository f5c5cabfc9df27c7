"""A value of a graph, with Python's operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .._core import IrOp, IrValue
from .._errors import CompileError
from .._text import escape
from ._arrays import PORT_DTYPES, Array, from_constant
from ._indexing import index

if TYPE_CHECKING:
    from ._builder import Builder


class Scope:
    """A function's body, or a block of `cond` or `while_loop`."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.ops: list[IrOp] = []
        self.is_open = True

    def admit(self, value: Value) -> Value:
        """`value`, if an op of this scope may read it."""
        if value._scope.builder is not self.builder:
            raise CompileError(f"{value!r} belongs to another graph")
        if not value._scope.is_open:
            raise CompileError(f"{value!r} was made inside a branch or loop; return it from there")
        return value


def _binary(kind: str, *, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        return builder_of(self).op(kind, *((other, self) if reflected else (self, other)))

    return method


class Value:
    """An input, a constant or the result of an op. It has a type, but no elements until a run."""

    __slots__ = ("_ir", "_scope")
    __array_ufunc__ = None  # `array * value` then comes to `__rmul__`.

    def __init__(self, scope: Scope, ir: IrValue) -> None:
        self._scope = scope
        self._ir = ir

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The dimensions, with None for a free one."""
        return tuple(None if dim < 0 else dim for dim in self._ir.shape)

    @property
    def ndim(self) -> int:
        return len(self._ir.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The element type; for a packed constant, that of its elements when unpacked."""
        name = self._ir.dtype
        return np.dtype(name if name in PORT_DTYPES else "int8" if name == "int4" else "uint8")

    @property
    def T(self) -> Value:
        return self.transpose()

    def astype(self, dtype: Any) -> Value:
        return builder_of(self).cast(self, dtype=dtype)

    def reshape(self, *shape: Any) -> Value:
        return builder_of(self).reshape(self, shape=_spread(shape))

    def transpose(self, *axes: Any) -> Value:
        """With no axes, it reverses them."""
        perm = _spread(axes) if axes else list(reversed(range(self.ndim)))
        return builder_of(self).transpose(self, perm=perm)

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", reflected=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", reflected=True)
    __floordiv__, __rfloordiv__ = _binary("floor_div"), _binary("floor_div", reflected=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", reflected=True)
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", reflected=True)
    __and__ = __rand__ = _binary("logical_and")
    __or__ = __ror__ = _binary("logical_or")
    __xor__ = __rxor__ = _binary("logical_xor")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __mod__, __rmod__ = _binary("mod"), _binary("mod", reflected=True)

    def __truediv__(self, other: Any) -> Value:
        return builder_of(self).real_div(_as_float(self), _as_float(other))

    def __rtruediv__(self, other: Any) -> Value:
        return builder_of(self).real_div(other, _as_float(self))

    def __eq__(self, other: object) -> Value:  # type: ignore[override]
        return NotImplemented if other is None else builder_of(self).equal(self, other)

    def __ne__(self, other: object) -> Value:  # type: ignore[override]
        return NotImplemented if other is None else builder_of(self).not_equal(self, other)

    def __hash__(self) -> int:
        return id(self)

    def __neg__(self) -> Value:
        return self * -1

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return builder_of(self).abs(self)

    def __invert__(self) -> Value:
        return builder_of(self).logical_not(self)

    def __getitem__(self, key: Any) -> Value:
        return index(builder_of(self), self, key)

    def __iter__(self) -> Iterator[Value]:
        if not self.shape or self.shape[0] is None:
            raise TypeError(f"cannot iterate over {self!r}")
        return (self[row] for row in range(self.shape[0]))

    def __bool__(self) -> NoReturn:
        raise TypeError("a graph's value is not known yet; branch with Graph.cond or Graph.select")

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError("a graph's value is not known yet; join values with Graph.stack or concat")

    def __repr__(self) -> str:
        return f"<Value {escape(self._ir.name)}: {self._ir.type}>".replace(" :", "")


# The package's own access to a value. As methods, these would be public.


def ir_of(value: Value) -> IrValue:
    return value._ir


def builder_of(value: Value) -> Builder:
    return value._scope.builder


def array_of(value: Value) -> Array | None:
    """The elements of a constant, or None for any other value."""
    return from_constant(value._ir)


def _spread(arguments: tuple[Any, ...]) -> Any:
    """Lets `f(1, 2)` mean `f((1, 2))`."""
    single = len(arguments) == 1 and not isinstance(arguments[0], (int, np.integer))
    return arguments[0] if single else arguments


def _as_float(operand: Any) -> Any:
    whole = isinstance(operand, Value) and operand.dtype.kind != "f"
    return operand.astype("float32") if whole else operand
