"""What R64 leaves open about products, and what it settles, as controls."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ....graph import Graph
from .draws import Draws
from .patterns import activations, along, images, scattered
from .probe import Probe, op

_KERNEL = (8, 32, 1, 1)


def products() -> Iterator[Probe]:
    draws, conv = Draws("products"), op("conv")
    rows, weight = activations(draws), draws.halves(-4, -1, *_KERNEL)
    x, plain = [along(1, rows)], {"weight": weight}
    yield Probe("1x1 conv", conv, x, plain)
    yield Probe("linear", op("linear"), [rows], {"weight": weight[:, :, 0, 0]})
    small = [along(1, activations(draws, low=-14, high=-8))]
    yield Probe("small terms", conv, small, plain)

    # From a bias below the accumulator's unit to one past its range.
    bias = np.array([2**-20, -1.3e-4, 0.01, -0.3, 1.7, -77.7, 2049, 40000], np.float16)
    yield Probe("bias", conv, x, plain | {"bias": bias})
    yield Probe("bias beside small terms", conv, small, plain | {"bias": draws.halves(-15, -9, 8)})

    tiny, huge = (along(1, activations(draws, 32, *span)) for span in [(-15, -15), (6, 12)])
    yield Probe("subnormal inputs", conv, [tiny], {"weight": draws.halves(6, 12, *_KERNEL)})
    yield Probe("subnormal weights", conv, [huge], {"weight": draws.halves(-15, -15, *_KERNEL)})

    # Each total is small, and a partial sum passes 32,768 only if two of one sign meet first.
    large = np.tile(np.array([20000, 20000, -20000, -20000, 3], np.float16), (512, 1))
    for length in (32, 1024):
        ones = {"weight": np.ones((1, length, 1, 1), np.float16)}
        terms = along(1, scattered(draws, large, length))
        yield Probe(f"partial sums past 32,768, of {length}", conv, [terms], ones)
    yield Probe("terms past 32,768", conv, [huge], {"weight": draws.halves(0, 4, *_KERNEL)})

    # Whether the sum is rounded before the op that follows, and whether a factor joins the weights.
    factor = np.float16(2**10 / 3)
    yield Probe(
        "conv, then a factor", lambda g, x, weight: g.conv(x, weight) * factor, small, plain
    )
    yield Probe("conv, then tanh", lambda g, x, weight: g.tanh(g.conv(x, weight)), x, plain)
    residual = [*x, draws.halves(-3, 1, 1, 8, 1, 256)]
    yield Probe("conv, then add", lambda g, x, y, weight: g.conv(x, weight) + y, residual, plain)


def matmuls() -> Iterator[Probe]:
    draws = Draws("matmuls")
    cases = [("", 32, -3, 1), (", small terms", 32, -14, -8), (", subnormal", 32, -15, -15)]
    for subject, length, low, high in [*cases, (", 1,024 terms", 1024, -3, 1)]:
        x = along(3, activations(draws, length, low, high))
        y = draws.halves(-4, 1, 1, 1, length, 8)
        yield Probe(f"matmul{subject}", op("matmul"), [x, y])
    x, y = along(3, activations(draws)), draws.halves(-4, 1, 1, 1, 8, 32)
    yield Probe("matmul, transposed", op("matmul", transpose_y=True), [x, y])
    heads = [draws.halves(-3, 0, 1, 2, 32, 32) for _ in "qkv"]
    yield Probe("scaled_dot_product_attention", op("scaled_dot_product_attention"), heads)


def _conv_with(kind: str, **options: Any) -> Callable[..., Any]:
    def build(g: Graph, x: Any, **stored: Any) -> Any:
        return g.conv(x, weight=getattr(g, kind)(**stored, **options))

    return build


def compressed() -> Iterator[Probe]:
    """Small terms show whether a scale is applied to each weight, or once to the sum."""
    draws = Draws("compressed")
    x = [along(1, np.vstack([activations(draws), activations(draws, low=-14, high=-8)[33:161]]))]
    codes = draws.integers(-127, 127, *_KERNEL).astype(np.int8)
    scale = np.abs(draws.halves(-9, -7, 8))
    stored = {"quantized_data": codes, "zero_point": np.zeros(8, np.int8), "scale": scale}
    yield Probe("int8 weights", _conv_with("constexpr_affine_dequantize", axis=0), x, stored)
    stored = {"data": codes, "scale": np.abs(draws.halves(-9, -7, 8, 2, 1, 1))}
    yield Probe("int8 weights in blocks", _conv_with("constexpr_blockwise_shift_scale"), x, stored)

    def palette(g: Graph, x: Any, indices: Any, lut: Any) -> Any:
        return g.conv(x, weight=g.constexpr_lut_to_dense(g.constant(indices, "uint4"), lut))

    indices = draws.integers(0, 15, *_KERNEL).astype(np.uint8)
    stored = {"indices": indices, "lut": draws.halves(-4, -1, 1, 1, 1, 1, 16, 1)}
    yield Probe("4-bit palette", palette, x, stored)

    def sparse(g: Graph, x: Any, data: Any, mask: Any) -> Any:
        return g.conv(x, weight=g.constexpr_sparse_to_dense(data, g.constant(mask, "uint1")))

    mask = (draws.integers(0, 3, *_KERNEL) == 0).astype(np.uint8)
    stored = {"data": draws.halves(-4, -1, int(mask.sum())), "mask": mask}
    yield Probe("sparse weights", sparse, x, stored)


def convolutions() -> Iterator[Probe]:
    draws = Draws("convolutions")

    def probe(subject: str, kind: str, channels: int, *kernel: int, **options: Any) -> Probe:
        weight = {"weight": draws.halves(-6, -3, *kernel)}
        build = op(kind, pad_type="same", **options)
        return Probe(subject, build, [images(draws, channels)], weight, channels=2)

    yield probe("3x3, 1 channel", "conv", 1, 2, 1, 3, 3)
    # A compiler may choose its method by the layer's size. On M5, this size breaks R64.
    yield probe("3x3, 16 channels", "conv", 16, 64, 16, 3, 3)
    yield probe("3x3, 64 channels", "conv", 64, 64, 64, 3, 3)
    yield probe("3x3, stride 2", "conv", 16, 64, 16, 3, 3, strides=[2, 2])
    yield probe("1x3", "conv", 16, 64, 16, 1, 3)
    yield probe("3x1", "conv", 16, 64, 16, 3, 1)
    yield probe("5x5", "conv", 16, 16, 16, 5, 5)
    yield probe("3x3, depthwise", "conv", 16, 16, 1, 3, 3, groups=16)
    yield probe("3x3, transposed", "conv_transpose", 16, 16, 16, 3, 3)
    yield probe("4x4, transposed, stride 2", "conv_transpose", 16, 16, 1, 4, 4, strides=[2, 2])
    # With one tap, what differs from the input is the transform's own error.
    taps = np.zeros((64, 16, 3, 3), np.float16)
    taps[0, 0, 1, 1] = taps[1, 0, 0, 0] = 1
    conv = op("conv", pad_type="same")
    yield Probe("3x3, one tap", conv, [images(draws, 16)], {"weight": taps}, channels=2)
