"""Quantised weights and arithmetic. Constant weights stay compressed."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ...._errors import CompileError
from ....graph._arrays import Array, unpack
from ....graph._value import Value, array_of, ir_of
from ...common.checks import choose, normal_axis
from ...common.products import matmul
from ...common.windows import conv
from .._context import Context
from .._file import element_type
from .._registry import lowers

_RANGES = {"uint2": (0, 3), "int4": (-8, 7), "uint4": (0, 15)}
_BY_BITS = {"2": "uint2", "4": "uint4", "8": "uint8"}
_SINGLE = ((), (1,))
_BYTES = ("int8", "uint8")


def _aligned(g: Context, parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or zero point, in a shape that broadcasts to `x`."""
    if parameter.shape in _SINGLE:
        return g.scalar(parameter)
    if not block_size:
        return g.along(parameter, normal_axis(axis, x.ndim), x.ndim)
    return g.gather(parameter, g.count_to(g.dim(x, axis)) // block_size, axis)


def _as_float(g: Context, x: Value) -> Value:
    known = array_of(x)
    if known is not None:
        return g.constant(known, "float32")
    return g.to(g.as_floats.get(ir_of(x), x), "float32")


def _compressed(
    g: Context, x: Value, scale: Value, zero: Value | None, axis: int, block_size: int
) -> Value | None:
    """`x` as a compressed weight, if it is a constant and MIL has the form."""
    data, scales = array_of(x), array_of(scale)
    zeros = np.zeros(()) if zero is None else array_of(zero)
    if data is None or scales is None or zeros is None or data.itemsize > 1 or not data.ndim:
        return None
    if scales.size == 1 < zeros.size or zeros.size == 1 < scales.size:
        scales, zeros = np.broadcast_arrays(scales, zeros)
    if scales.size > 1 and data.shape[axis] != (
        scales.shape[axis] * block_size if block_size else scales.size
    ):
        return None
    shape = list(scales.shape) if block_size and scales.size > 1 else [1] * data.ndim
    if scales.size > 1 and not block_size:
        shape[axis] = scales.size
    offset = g.constant(zeros.reshape(shape), ir_of(x).dtype) if zeros.any() else None
    return g.constexpr_blockwise_shift_scale(x, g.constant(scales.reshape(shape)), offset)


def _suits_mil(scale: Value, zero: Value | None, dtype: Any, block_size: int) -> bool:
    is_fixed = all(v is None or array_of(v) is not None for v in (scale, zero))
    return is_fixed and dtype in _BYTES and not block_size


def _mil_parameters(g: Context, scale: Value, zero: Value | None, axis: int) -> dict[str, Any]:
    if scale.shape in _SINGLE:
        return {"scale": g.scalar(scale), "zero_point": zero if zero is None else g.scalar(zero)}
    return {"scale": scale, "zero_point": zero, "axis": axis}


@lowers("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    g: Context,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    scale = g.to(scale, element_type(output_dtype)) if output_dtype else scale
    if (weight := _compressed(g, x, scale, zero, axis, block_size)) is not None:
        return weight
    if _suits_mil(scale, zero, ir_of(x).dtype, block_size) and (
        zero is None or ir_of(zero).dtype in _BYTES
    ):
        return g.dequantize(x, **_mil_parameters(g, scale, zero, axis))
    y = _as_float(g, x)
    if zero is not None:
        y -= _aligned(g, _as_float(g, zero), x, axis, block_size)
    return g.to(y * _aligned(g, g.to(scale, "float32"), x, axis, block_size), scale.dtype)


@lowers("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(
    g: Context,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Value:
    implied = "uint8" if zero is None else ir_of(zero).dtype
    dtype = element_type(output_dtype) if output_dtype else implied
    low, high = _RANGES.get(dtype) or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    known = array_of(x)
    if known is None and _suits_mil(scale, zero, dtype, block_size) and x.dtype == scale.dtype:
        return g.quantize(x, output_dtype=dtype, **_mil_parameters(g, scale, zero, axis))
    step = _aligned(g, _as_float(g, scale), x, axis, block_size)
    shift = (
        g.constant(0.0) if zero is None else _aligned(g, _as_float(g, zero), x, axis, block_size)
    )
    steps, shifts = array_of(step), array_of(shift)
    if known is not None and steps is not None and shifts is not None:
        with np.errstate(all="ignore"):
            levels = np.nan_to_num(np.rint(known / steps) + shifts).clip(low, high)
        return g.constant(levels, dtype, name=ir_of(x).name)
    stored = g.clip(g.round(g.to(x, "float32") / step) + shift, low, high)
    return stored.astype(("int8" if low else "uint8") if dtype in _RANGES else dtype)


@lowers("DynamicQuantizeLinear")
def dynamic_quantize(g: Context, x: Value) -> list[Value]:
    low, high = g.minimum(g.reduce_min(x), 0), g.maximum(g.reduce_max(x), 0)
    scale = g.select(high == low, 1, (high - low) / 255)
    zero = g.round(g.clip(-low / scale, 0, 255))
    levels = g.clip(g.round(x / scale) + zero, 0, 255)
    results = [levels.astype("uint8"), scale, zero.astype("uint8")]
    g.as_floats.update({ir_of(results[0]): levels, ir_of(results[2]): zero})
    return results


def _centred(g: Context, x: Value, zero: Value | None, axis: int) -> Value:
    """`x` less its zero point, as floats, in which sums of such products are all but exact."""
    if zero is not None and zero.ndim > 1:
        return _as_float(g, x) - _as_float(g, zero)
    ones = g.filled(g.shape(zero), 1, "float32") if zero is not None else g.constant(1.0)
    return dequantize(g, x, ones, zero, axis=axis)


@lowers("MatMulInteger")
def matmul_integer(
    g: Context, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    left = _centred(g, a, a_zero, -2)
    if b.ndim != 2 or array_of(b) is None:
        return g.matmul(left, _centred(g, b, b_zero, -1)).astype("int32")
    if b_zero is not None and b_zero.ndim > 1:
        b_zero = g.sized(b_zero, 0, g.constant(1)).reshape(-1)
    sums = g.linear(left, _centred(g, g.transposed(b), b_zero, 0)).astype("int32")
    g.integer_products[ir_of(sums)] = (left, g.transposed(b), b_zero)
    return sums


def scaled_product(g: Context, product: Value, scales: Value) -> Value | None:
    """`Cast(MatMulInteger(x, w)) * (s * t)` as `(x * s) @ (w * t)`, whose sums fit in fp16."""
    cast, factors = g.producer(product, "cast"), g.producer(scales, "mul")
    operands = g.integer_products.get(ir_of(cast["x"])) if cast else None
    if not operands or not factors or product.dtype != "float32":
        return None
    x, weight, zero = operands
    for s, t in itertools.permutations(factors.values()):
        scales_rows = array_of(t) is not None and t.shape in (*_SINGLE, weight.shape[:1])
        if scales_rows and s.shape in _SINGLE:
            return g.linear(x * s, dequantize(g, weight, t, zero, axis=0))
    return None


@lowers("ConvInteger")
def conv_integer(
    g: Context, x: Value, w: Value, x_zero: Any = None, w_zero: Any = None, **attributes: Any
) -> Value:
    sums = conv(g, _centred(g, x, x_zero, 1), _centred(g, w, w_zero, 0), **attributes)
    return g.round(sums).astype("int32")


def _expanded(g: Context, x: Value, scale: Value, zero: Value, axis: int) -> Value:
    return dequantize(g, x, _as_float(g, scale), zero, axis=axis)


@lowers("QLinearMatMul")
def qlinear_matmul(g: Context, *inputs: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    left, right = _expanded(g, a, a_scale, a_zero, -2), _expanded(g, b, b_scale, b_zero, -1)
    return quantize(g, matmul(g, left, right), _as_float(g, scale), zero)


@lowers("QLinearConv")
def qlinear_conv(g: Context, *inputs: Value, **attributes: Any) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *rest = inputs
    bias = [_as_float(g, b) * (x_scale * w_scale) for b in rest]
    image, weight = _expanded(g, x, x_scale, x_zero, 1), _expanded(g, w, w_scale, w_zero, 0)
    return quantize(g, conv(g, image, weight, *bias, **attributes), scale, zero)


def _rows(packed: Array, dtype: str, rows: int) -> Array:
    data = np.ascontiguousarray(packed).reshape(-1)
    values = data if dtype == "uint8" else unpack(data, dtype, data.size * 8 // int(dtype[4:]))
    return values.reshape(rows, -1)


@lowers("com.microsoft.GatherBlockQuantized")
def gather_quantized(
    g: Context,
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    if ir_of(table).dtype == "uint8":  # Packed as for `MatMulNBits`.
        if table.ndim != 2 or quantize_axis not in (1, -1):
            raise CompileError("a packed table must be a matrix with its blocks along the rows")
        dtype = choose("bits", str(bits), _BY_BITS)
        rows, blocks = g.size(scales, 0), g.size(scales, 1)
        points = np.full((rows, blocks), 1 << bits - 1)
        if zeros is not None:
            points = _rows(g.required(zeros, "a zero point"), dtype, rows)[:, :blocks]
        data = _rows(g.required(table, "the table"), dtype, rows)
        table, zeros = g.constant(data, dtype, name=ir_of(table).name), g.constant(points, dtype)
    floats = dequantize(g, table, scales, zeros, axis=quantize_axis, block_size=block_size)
    return g.gather(floats, indices, gather_axis)


@lowers("com.microsoft.MatMulNBits")
def matmul_nbits(
    g: Context,
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    dtype = choose("bits", str(bits), _BY_BITS)
    if groups is not None:
        raise CompileError("a group index is not supported")
    data = g.constant(
        _rows(g.required(packed, "the weight"), dtype, N), dtype, name=ir_of(packed).name
    )
    blocks = g.size(data, 1) // block_size
    points = (
        np.full((N, blocks), 1 << bits - 1) if zeros is None else g.required(zeros, "a zero point")
    )
    if points.dtype.kind == "f":
        offset = g.constant(points.reshape(N, blocks))
    else:
        offset = g.constant(points if zeros is None else _rows(points, dtype, N)[:, :blocks], dtype)
    scale = g.constant(g.required(scales, "the scale").reshape(N, blocks))
    if blocks * block_size > K:
        x = g.pad(x, [0, blocks * block_size - K])
    return g.linear(x, g.constexpr_blockwise_shift_scale(data, scale, offset), bias)
