"""The rows of a GGUF tensor as floats, or as `Blocks` with the same values.

Most types hold `scale * level + minimum` for each group of values. `gguf.dequantize` knows how
their bits are packed, and gives any one term if the bytes of the others are overwritten.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import gguf
import numpy as np
from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as Type

from ...graph._arrays import Array
from .._checkpoint import Blocks, Weight
from .file import GgufFile
from .header import refuse


class _Layout(NamedTuple):
    """Positions are those of bytes in a block."""

    dtype: str
    group: int  # The values that share a scale.
    codes: slice
    scale: int  # Of an fp16. If a block has several groups, each has an integer that multiplies it.
    minimum: int | None = None  # Likewise.
    multiplier: int = 1  # What a group's integer is when all of its bits are set.
    center: int = 0  # Subtracted from the levels, to make them fit `dtype`.


_LAYOUTS = {
    Type.Q4_0: _Layout("int4", 32, slice(2, 18), 0),
    Type.Q4_1: _Layout("int4", 32, slice(4, 20), 0, minimum=2, center=8),
    Type.Q5_0: _Layout("int8", 32, slice(2, 22), 0),
    Type.Q5_1: _Layout("int8", 32, slice(4, 24), 0, minimum=2),
    Type.Q8_0: _Layout("int8", 32, slice(2, 34), 0),
    Type.Q2_K: _Layout("int4", 16, slice(16, 80), 80, minimum=82, multiplier=15),
    Type.Q3_K: _Layout("int4", 16, slice(0, 96), 108, multiplier=31),
    Type.Q4_K: _Layout("int4", 32, slice(16, 144), 0, minimum=2, multiplier=63, center=8),
    Type.Q5_K: _Layout("int8", 32, slice(16, 176), 0, minimum=2, multiplier=63),
    Type.Q6_K: _Layout("int8", 16, slice(0, 192), 208, multiplier=-1),
    Type.IQ4_NL: _Layout("int8", 32, slice(2, 18), 0),
    Type.IQ4_XS: _Layout("int8", 32, slice(8, 136), 0, multiplier=31),
    Type.TQ1_0: _Layout("int4", 256, slice(0, 52), 52),
    Type.TQ2_0: _Layout("int4", 256, slice(0, 64), 64),
}


def tensor_weight(file: GgufFile, name: str) -> Weight:
    """Only a matrix gives `Blocks`. Reading raises at an infinity or a NaN."""
    tensor = file.tensors[name]
    shown = f"the tensor {name!r}"
    if not _is_known(tensor.type):
        refuse(tensor.path, f"{shown} has the type {tensor.type.name}, which is not implemented")

    def read(first: int, end: int) -> Array | Blocks:
        rows: Array | Blocks
        with np.errstate(invalid="ignore", over="ignore"):
            if len(tensor.shape) == 1:
                whole = _floats(file.read_rows(name, 0, tensor.rows).reshape(1, -1), tensor.type)
                rows = whole[0, first:end]
            elif tensor.type in _LAYOUTS:
                rows = _blocks(file.read_rows(name, first, end), tensor.type)
            else:
                rows = _floats(file.read_rows(name, first, end), tensor.type)
        numbers = (rows.scales, rows.offsets) if isinstance(rows, Blocks) else (rows,)
        if not all(x is None or np.isfinite(x).all() for x in numbers):
            refuse(tensor.path, f"it is damaged: {shown} holds an infinity or a NaN")
        return rows

    return Weight(name, tensor.shape, read)


@functools.cache
def _is_known(kind: Type) -> bool:
    try:
        gguf.dequantize(np.zeros((1, GGML_QUANT_SIZES[kind][1]), np.uint8), kind)
    except NotImplementedError:
        return False
    return True


def _floats(data: Array, kind: Type) -> Array:
    """From rows of bytes."""
    if kind == Type.F16:
        return data.view(np.float16)
    if not data.size:  # Which `gguf` cannot reshape.
        size, block_bytes = GGML_QUANT_SIZES[kind]
        return np.empty((len(data), data.shape[1] // block_bytes * size), np.float32)
    return gguf.dequantize(data, kind)


def _blocks(data: Array, kind: Type) -> Blocks:
    layout = _LAYOUTS[kind]
    size, block_bytes = GGML_QUANT_SIZES[kind]
    blocks = data.reshape(len(data), data.shape[1] // block_bytes, block_bytes)
    levels = _levels(blocks, kind)
    if layout.group == size:
        scales = _half(blocks, layout.scale).copy()
    else:
        scales = _group_scales(blocks, kind)
    if layout.minimum is None:
        return Blocks(layout.dtype, levels, scales)

    if layout.group == size:
        minimums = _half(blocks, layout.minimum)
    else:
        minimums = _expand(_with_halves(blocks, {layout.scale: 0}), kind)[:, :: layout.group]
    # No offset turns a scale of 0 into a minimum, so such a group becomes `minimum * 1`.
    is_flat = scales == 0
    levels.reshape(*scales.shape, layout.group)[is_flat] = 0
    scales = np.where(is_flat, minimums, scales).astype(np.float32)
    offsets = np.divide(-minimums, scales, out=np.full_like(scales, -1), where=~is_flat)
    levels -= layout.center
    return Blocks(layout.dtype, levels, scales, offsets - layout.center)


def _levels(blocks: Array, kind: Type) -> Array:
    layout = _LAYOUTS[kind]
    codes = blocks[..., layout.codes]
    shape = (len(blocks), blocks.shape[1] * GGML_QUANT_SIZES[kind][0])
    # The two commonest types need no floats, and are several times as fast without them.
    if kind == Type.Q8_0:
        return codes.view(np.int8).copy().reshape(shape)
    if kind == Type.Q4_0:
        levels: Array = np.concatenate([codes & 15, codes >> 4], -1).view(np.int8) - 8
        return levels.reshape(shape)
    probe = np.broadcast_to(_unit_block(kind), blocks.shape).copy()
    probe[..., layout.codes] = codes
    values = _expand(probe, kind)
    values /= layout.multiplier
    return values.astype(np.int8)


def _group_scales(blocks: Array, kind: Type) -> Array:
    """Exact, since fp32 holds the product of an fp16, a group's multiplier and this level."""
    layout = _LAYOUTS[kind]
    level = _levels(_unit_block(kind), kind)[0, 0]
    probe = _with_halves(blocks, {layout.minimum: 0})
    probe[..., layout.codes] = 0xFF
    scales: Array = _expand(probe, kind)[:, :: layout.group] / np.float32(level)
    return scales


def _unit_block(kind: Type) -> Array:
    """A scale of 1, no minimum, and every other bit set."""
    layout = _LAYOUTS[kind]
    block = np.full((1, 1, GGML_QUANT_SIZES[kind][1]), 0xFF, np.uint8)
    return _with_halves(block, {layout.scale: 1, layout.minimum: 0})


def _with_halves(blocks: Array, values: dict[int | None, float]) -> Array:
    changed = blocks.copy()
    for position, value in values.items():
        if position is not None:
            _half(changed, position)[...] = value
    return changed


def _half(blocks: Array, position: int) -> Array:
    return blocks[..., position : position + 2].view(np.float16)[..., 0]


def _expand(blocks: Array, kind: Type) -> Array:
    return _floats(blocks.reshape(len(blocks), blocks.shape[1] * blocks.shape[2]), kind)
