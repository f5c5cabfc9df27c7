"""Writes a checkpoint's weights as the constants that the decoder reads, a slab at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from .._compress import quantizers
from .._errors import CompileError
from ..graph._arrays import PACKED_BITS, Array
from ._checkpoint import Blocks, Weight

_ALIGNMENT = 64
_GAIN_SLABS = 4
_SUBNORMAL_ERROR = 2.0**-25  # The most that fp16 rounds a number below its normal ones.


class Part(NamedTuple):
    """A constant, and where it lies in the file."""

    dtype: str
    shape: tuple[int, ...]
    offset: int
    size: int


Form = dict[str, Part]
"""`data` alone; `data`, `scale` and perhaps `offset` or `gains`; or `indices` and `lut`."""


def write_weight(file: BinaryIO, weight: Weight, method: str | None, is_table: bool) -> Form:
    """`method` is that of `aneext.compress`. A table is the embedding or the head."""
    if len(weight.shape) == 1:
        return {"data": _write(file, _expanded(weight, 0, weight.shape[0]))}
    rows, columns = weight.shape
    # At 4 bits, a table costs far more of the quality than its share of the bytes.
    if (method == "int4" and (is_table or columns % quantizers.BLOCK)) or (
        method == "palette4" and (is_table or rows % quantizers.GROUP)
    ):
        target: str | None = "int8"
    else:
        target = method
    if isinstance(first := weight.read(0, 1), Blocks):
        # Blocks do not stream on the engine, so the methods that do always replace them.
        if method in (None, "float16") or (method == "int4" and first.dtype == "int4"):
            return _write_blocks(file, weight, _blocks_of(weight))
    elif target in (None, "float16"):
        return {"data": _write_floats(file, weight, may_round=target is not None)}
    if target == "palette4":
        return _write_palettes(file, weight)
    gains = None if target == "int4" or is_table else _column_gains(weight)
    form = _write_blocks(file, weight, _quantized(weight, target == "int4", gains))
    return form if gains is None else form | {"gains": _write(file, gains.astype("f4"))}


def _write_floats(file: BinaryIO, weight: Weight, may_round: bool) -> Part:
    """In fp16 if that keeps the values, as it does for nearly all in bfloat16."""
    offset = _align(file)
    peak = error = 0.0
    for first, end in weight.slabs():
        rows = _floats(weight, first, end)
        with np.errstate(over="ignore"):
            halves = rows.astype(np.float16, copy=False)
        if halves is not rows:
            peak = max(peak, float(np.abs(rows).max()))
            error = max(error, float(np.abs(halves - rows).max()))
        if error > _SUBNORMAL_ERROR and not may_round:
            break
        file.write(halves.tobytes())
    else:
        if error <= peak * (2.0**-11 if may_round else 2.0**-17):
            return Part("float16", weight.shape, offset, file.tell() - offset)
    file.seek(offset)
    for first, end in weight.slabs():
        file.write(_expanded(weight, first, end).tobytes())
    return Part("float32", weight.shape, offset, file.tell() - offset)


def _write_blocks(file: BinaryIO, weight: Weight, slabs: Iterator[Blocks]) -> Form:
    offset = _align(file)
    scales, offsets = [], []
    for slab in slabs:
        _write_levels(file, slab.levels, slab.dtype)
        scales.append(slab.scales)
        offsets += [] if slab.offsets is None else [slab.offsets]
    form = {"data": Part(slab.dtype, weight.shape, offset, file.tell() - offset)}
    for name, pieces in {"scale": scales, "offset": offsets}.items():
        if pieces:
            form[name] = _write(file, _finite(weight, np.concatenate(pieces)))
    return form


def _write_palettes(file: BinaryIO, weight: Weight) -> Form:
    offset = _align(file)
    palettes = []
    for first, end in weight.slabs():
        slab = quantizers.palettize(_expanded(weight, first, end))
        _write_levels(file, slab.indices, "uint4")
        palettes.append(slab.palettes)
    indices = Part("uint4", weight.shape, offset, file.tell() - offset)
    return {"indices": indices, "lut": _write(file, np.concatenate(palettes)[:, None, :, None])}


def _blocks_of(weight: Weight) -> Iterator[Blocks]:
    for first, end in weight.slabs():
        slab = weight.read(first, end)
        assert isinstance(slab, Blocks)
        yield slab


def _quantized(weight: Weight, is_int4: bool, gains: Array | None) -> Iterator[Blocks]:
    for first, end in weight.slabs():
        rows = _expanded(weight, first, end)
        if is_int4:
            yield Blocks("int4", *quantizers.quantize_int4(rows))
        else:
            yield Blocks("int8", *quantizers.quantize_int8(rows if gains is None else rows / gains))


def _column_gains(weight: Weight) -> Array | None:
    slabs = weight.slabs()
    chosen = slabs[:: -(-len(slabs) // _GAIN_SLABS)]
    return quantizers.column_gains(np.concatenate([_expanded(weight, *slab) for slab in chosen]))


def _floats(weight: Weight, first: int, end: int) -> Array:
    rows = weight.read(first, end)
    if isinstance(rows, Blocks):
        levels = rows.levels.reshape(*rows.scales.shape, -1).astype(np.float32)
        with np.errstate(all="ignore"):
            levels -= 0 if rows.offsets is None else rows.offsets[..., None]
            rows = (levels * rows.scales[..., None]).reshape(rows.levels.shape)
    return _finite(weight, rows)


def _expanded(weight: Weight, first: int, end: int) -> Array:
    return _floats(weight, first, end).astype(np.float32, copy=False)


def _finite(weight: Weight, values: Array) -> Array:
    if not np.isfinite(values).all():
        raise CompileError(f"the tensor {weight.name!r} holds NaN or infinity")
    return values


def _write_levels(file: BinaryIO, levels: Array, dtype: str) -> None:
    codes = levels.reshape(-1).view(np.uint8)
    file.write((codes[::2] & 15 | codes[1::2] << 4 if dtype in PACKED_BITS else codes).tobytes())


def _write(file: BinaryIO, array: Array) -> Part:
    offset = _align(file)
    return Part(array.dtype.name, array.shape, offset, file.write(array.tobytes()))


def _align(file: BinaryIO) -> int:
    file.write(bytes(-file.tell() % _ALIGNMENT))
    return file.tell()
