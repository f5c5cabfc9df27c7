"""Fourier transforms, as products with their basis. A last axis of 2 holds complex numbers."""

from __future__ import annotations

import numpy as np

from ...._errors import CompileError
from ....graph import Value
from ....graph._arrays import Array
from ...common.checks import normal_axis
from ...common.slicing import take_range
from .._context import Context
from .._registry import lowers

_LONGEST = 4096


def _basis(length: int, parts: int, inverse: int, onesided: int) -> Array:
    """The transform as real numbers: (result, its part, element, its part)."""
    if not 0 < length <= _LONGEST:
        raise CompileError(f"a length of {length} is not supported; the most is {_LONGEST}")
    if parts not in (1, 2):
        raise CompileError("the last axis must have size 1 or 2")
    steps, bins = np.arange(length), length // 2 + 1 if onesided else length
    # Rounding makes the zeros exact.
    roots = np.exp((2j if inverse else -2j) * np.pi * steps / length).round(14)
    matrix = roots.astype(np.complex64)[np.outer(steps[:bins], steps) % length]
    if inverse:
        mirrored = (2 * steps[:bins] % length != 0) & bool(onesided)
        matrix = matrix.T * ((1 + mirrored) / length).astype(np.float32)
    real, imaginary = (
        np.stack([matrix.real, -matrix.imag], -1),
        np.stack([matrix.imag, matrix.real], -1),
    )
    return np.stack([real] if inverse and onesided else [real, imaginary], 1)[..., :parts]


def _integer(g: Context, value: Value, what: str) -> int:
    return int(g.required(value, what).reshape(()))


@lowers("DFT")
def dft(
    g: Context,
    x: Value,
    length: Value | None = None,
    which: Value | None = None,
    *,
    axis: int | None = None,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    if axis is None:
        axis = _integer(g, which, "the axis") if which is not None else -2 if g.opset >= 20 else 1
    axis = normal_axis(axis, x.ndim)
    size = g.size(x, axis)
    natural = 2 * size - 2 if inverse and onesided else size
    count = natural if length is None else _integer(g, length, "the length")
    basis = _basis(count, g.size(x, -1), inverse, onesided)[:, :, :size]
    order = [*(other for other in range(x.ndim - 1) if other != axis), axis, x.ndim - 1]
    x = take_range(g, x, axis, 0, basis.shape[2]).transpose(order)
    matrix = basis.reshape(basis.shape[0] * basis.shape[1], -1)
    y = g.linear(g.reshaped(x, g.shape(x)[:-2], matrix.shape[1]), g.constant(matrix, x.dtype))
    return g.reshaped(y, g.shape(x)[:-2], basis.shape[:2]).transpose(np.argsort(order))


@lowers("STFT")
def stft(
    g: Context,
    x: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    x = x[..., None] if x.ndim == 2 else x  # PyTorch leaves out the last axis of a real signal.
    if window is not None:
        count = g.size(window, 0)
        window = window if length is None else g.sized(window, 0, g.scalar(length))
    else:
        count = g.size(x, 1) if length is None else _integer(g, length, "the frame length")
    basis = _basis(count, g.size(x, 2), 0, onesided)
    filters = g.constant(basis.reshape(-1, *basis.shape[2:]).transpose(0, 2, 1), x.dtype)
    if window is not None:
        filters *= window
    y = g.conv(x.transpose(0, 2, 1), filters, strides=[_integer(g, step, "the frame step")])
    y = y.transpose(0, 2, 1)
    return g.reshaped(y, g.shape(y)[:2], basis.shape[:2])
