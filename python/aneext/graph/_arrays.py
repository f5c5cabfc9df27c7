"""Between NumPy arrays and the IR's constants."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import IrBytes, IrValue
from .._errors import CompileError

Array = NDArray[Any]

PORT_DTYPES = ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "float16", "float32")
PACKED_BITS = {"uint1": 1, "uint2": 2, "uint3": 3, "int4": 4, "uint4": 4, "uint6": 6}
_NARROWED = {"float64": "float32", "int64": "int32", "uint64": "uint32"}
MIL_NAMES = {"float16": "fp16", "float32": "fp32"}
_NAMES = {np.dtype(name): name for name in [*PORT_DTYPES, *_NARROWED]}  # `dtype.name` is slow.
_NUMPY_NAMES = {mil: name for name, mil in MIL_NAMES.items()}


def dtype_name(dtype: Any, *, packed: bool = False) -> str:
    """The element type that stands for `dtype`. MIL has nothing of 64 bits."""
    if isinstance(dtype, str) and packed and dtype in PACKED_BITS:
        return dtype
    try:
        known = np.dtype(_NUMPY_NAMES.get(dtype, dtype))
        name = _NAMES.get(known) or known.name
    except (TypeError, ValueError, SyntaxError):
        name = repr(dtype)
    name = _NARROWED.get(name, name)
    if name not in PORT_DTYPES:
        raise CompileError(f"{name} is no element type here; use one of {', '.join(PORT_DTYPES)}")
    return name


def as_array(operand: Any) -> Array:
    try:
        array = np.asarray(operand)
    except (TypeError, ValueError) as error:
        raise CompileError(f"cannot make a constant of {type(operand).__name__}: {error}") from None
    if array.size == 0 and not isinstance(operand, np.ndarray):
        return array.astype(np.int32)
    return array


def from_bfloat16(bits: Array) -> Array:
    """float32, from elements of two bytes that hold bfloat16, which NumPy lacks."""
    return (bits.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def convert(array: Array, dtype: str) -> Array:
    """`array` as `dtype`, a packed type as bytes. A value that does not fit raises."""
    if dtype in PORT_DTYPES and array.dtype == dtype:
        return array
    if array.dtype.kind not in "biuf":
        raise CompileError(f"a constant must hold numbers, not {array.dtype}")
    with np.errstate(all="ignore"):
        if dtype in PACKED_BITS:
            low = -8 if dtype == "int4" else 0
            result = array.astype(np.int8)
            wrong = (result != array) | (result < low) | (result >= low + (1 << PACKED_BITS[dtype]))
        else:
            result = array.astype(dtype)
            is_float = result.dtype.kind == "f"
            wrong = np.isinf(result) & np.isfinite(array) if is_float else result != array
    if wrong.any():
        raise CompileError(f"the constant {array[wrong].flat[0]} does not fit in {dtype}")
    return result


def pack(array: Array, bits: int) -> Array:
    planes = np.unpackbits(array.reshape(-1, 1).view(np.uint8), 1, bits, "little")
    return np.packbits(planes.reshape(-1), bitorder="little")


def unpack(data: Array, dtype: str, count: int) -> Array:
    """The first `count` elements of a packed type, a byte each."""
    bits = PACKED_BITS[dtype]
    planes = np.unpackbits(data, count=count * bits, bitorder="little").reshape(count, bits)
    values = np.packbits(planes, 1, "little").reshape(count)
    return (values << 4).view(np.int8) >> 4 if dtype == "int4" else values


def owner_of(array: Array) -> IrBytes | None:
    """The IR's own memory that `array` is a view of, if it is one."""
    base: object = array
    while isinstance(base, (np.ndarray, memoryview)):
        base = base.base if isinstance(base, np.ndarray) else base.obj
    return base if isinstance(base, IrBytes) else None


def _bytes_of(array: Array) -> IrBytes:
    """A copy, but for a view of memory that cannot change, such as a mapped weight file."""
    owner = owner_of(array)
    if owner is not None and array.flags.c_contiguous and array.size:
        return owner.slice(array.ctypes.data - view(owner).ctypes.data, array.nbytes)
    copy = IrBytes(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    if owner is not None:
        owner.release_pages()
    return copy


def view(data: IrBytes) -> Array:
    """`data` as a read-only array of bytes."""
    array: Array = np.frombuffer(data, np.uint8)  # type: ignore[call-overload]
    return array


def to_constant(array: Array, dtype: str, name: str = "") -> IrValue:
    values = convert(array, dtype)
    stored = pack(values, PACKED_BITS[dtype]) if dtype in PACKED_BITS else values
    return IrValue.constant(dtype, array.shape, _bytes_of(stored), name)


def from_constant(value: IrValue) -> Array | None:
    """The elements of a numeric constant, or None for any other value."""
    data = value.data
    if not isinstance(data, IrBytes) or not value.is_tensor:
        return None
    if value.dtype in PACKED_BITS:
        return unpack(view(data), value.dtype, int(np.prod(value.shape))).reshape(value.shape)
    if value.dtype not in PORT_DTYPES:
        return None
    return view(data).view(value.dtype).reshape(value.shape)
