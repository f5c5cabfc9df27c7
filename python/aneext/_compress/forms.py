"""A weight in each method's form, as MIL's constants and the op that expands them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._core import IrValue
from ..graph._arrays import Array, to_constant
from . import quantizers
from .weights import Weight, constant_bytes

BITS = {"float16": 16, "int8": 8, "int4": 4, "palette4": 4}


class Form(NamedTuple):
    method: str
    constants: dict[str, IrValue]  # The arguments of `kind`.
    kind: str  # Empty for fp16, which is one plain constant.
    is_transposed: bool  # A matrix is stored with its channels as rows, as products read it.
    gains: Array | None = None  # What each column is still to be multiplied by.

    @property
    def stored_bytes(self) -> int:
        return constant_bytes(self.constants.values(), [])


def objection(array: Array, method: str) -> str:
    """Why no such form would stand for these values, if none would."""
    if not np.isfinite(array).all():
        return "it holds NaN or infinity"
    if method == "float16" and not quantizers.suits_float16(array, room=1):
        return "its values are outside the range of fp16"
    return ""


def encode(weight: Weight, array: Array, method: str) -> Form:
    is_transposed = array.ndim == 2 and weight.axis == 1
    array, axis = (array.T, 0) if is_transposed else (array, weight.axis)
    if method == "float16":
        return Form(method, {"data": to_constant(array, "float16", weight.name)}, "", is_transposed)

    shape = np.moveaxis(array, axis, 0).shape
    matrix = np.moveaxis(array, axis, 0).reshape(shape[0], -1)

    def constant(
        values: Array, lengths: tuple[int, ...], dtype: str = "", name: str = ""
    ) -> IrValue:
        """`values` with these leading lengths, and the channels back in their place."""
        full = values.reshape(*lengths, *[1] * (len(shape) - len(lengths)), *values.shape[2:])
        return to_constant(np.moveaxis(full, 0, axis), dtype or values.dtype.name, name)

    if method == "palette4":
        indices, palettes = quantizers.palettize(matrix, _group_size(weight, *matrix.shape))
        constants = {
            "indices": constant(indices, shape, "uint4", weight.name),
            "lut": constant(palettes[:, None, :, None], (len(palettes),)),
        }
        return Form(method, constants, "constexpr_lut_to_dense", is_transposed)
    gains = quantizers.column_gains(matrix) if method == "int8" and weight.is_projection else None
    if method == "int8":
        levels, scales = quantizers.quantize_int8(
            matrix if gains is None else matrix / gains.astype("f4")
        )
    else:
        levels, scales = quantizers.quantize_int4(matrix, _block_size(shape))
    constants = {
        "data": constant(levels, shape, method, weight.name),
        "scale": constant(scales, scales.shape),
    }
    return Form(method, constants, "constexpr_blockwise_shift_scale", is_transposed, gains)


def _group_size(weight: Weight, rows: int, columns: int) -> int:
    """Rows to a palette. They must divide the channels, and be worth the palette's 32 bytes."""
    sizes = [size for size in range(1, rows + 1) if rows % size == 0 and size * columns >= 1024]
    if not weight.is_multiplied:
        return max((size for size in sizes if size <= quantizers.GROUP), default=sizes[0])
    # With any other size the CPU would expand the weight.
    return next((size for size in sizes if size % quantizers.GROUP == 0), rows)


def _block_size(shape: tuple[int, ...]) -> int:
    """Weights to a scale: some input channels, a multiple of 8 for the CPU, with all their taps."""
    taps = math.prod(shape[2:])
    sizes = [size * taps for size in range(8, shape[1] + 1, 8) if shape[1] % size == 0]
    return next((size for size in sizes if size >= quantizers.BLOCK), shape[1] * taps)
