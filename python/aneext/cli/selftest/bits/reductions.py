"""Sums, means, pools, softmax and the norms."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .draws import Draws
from .patterns import along, features, images, scores, summands
from .probe import Probe, op

_AXES = {1: "channels", 2: "height", 3: "width"}
_EPSILON = np.float16(2**-14)


def sums() -> Iterator[Probe]:
    # A mean has the operands of the sum of its size, so that the two differ by the division alone.
    sizes = [(3, 8), (3, 64), (3, 100), (3, 768), (3, 4096), (2, 64), (1, 64), (1, 768)]
    cases = [("reduce_sum", *size) for size in sizes]
    cases += [("reduce_mean", *size) for size in [(3, 64), (3, 100), (1, 768)]]
    for kind, axis, length in cases:
        rows = summands(Draws(f"sum of {length}"), length, 1024 if length <= 768 else 256)
        reduce = op(kind, axes=[axis], keep_dims=True)
        yield Probe(f"{kind}, {_AXES[axis]} {length}", reduce, [along(axis, rows)])
    planes = summands(Draws("sum of 64"), 64).reshape(1, -1, 8, 8)
    yield Probe("reduce_sum, 8x8", op("reduce_sum", axes=[2, 3], keep_dims=True), [planes])
    rows = features(Draws("squares"), 64, 512)
    for kind in ("reduce_sum_square", "reduce_l2_norm"):
        yield Probe(f"{kind}, width 64", op(kind, axes=[3], keep_dims=True), [along(3, rows)])


def pools() -> Iterator[Probe]:
    draws = Draws("pools")
    for side in (2, 3, 7):
        windows = summands(draws, side * side).reshape(1, -1, side, side)
        pool = op("avg_pool", kernel_sizes=[side, side], strides=[1, 1], pad_type="valid")
        yield Probe(f"avg_pool, one {side}x{side} window", pool, [windows])
    image = images(draws, 2)
    for subject, excluded in (("counted", False), ("left out", True)):
        options = {"pad_type": "same", "exclude_padding_from_average": excluded}
        pool = op("avg_pool", kernel_sizes=[3, 3], strides=[1, 1], **options)
        yield Probe(f"avg_pool, 3x3 with the padding {subject}", pool, [image])


def softmaxes() -> Iterator[Probe]:
    cases = [(3, 2, 4096), (3, 8, 512), (3, 64, 128), (3, 197, 48), (3, 1024, 12), (1, 64, 128)]
    for axis, length, count in cases:
        rows = scores(Draws(f"softmax of {length}"), length, count)
        yield Probe(
            f"softmax, {_AXES[axis]} {length}", op("softmax", axis=axis), [along(axis, rows)]
        )


def norms() -> Iterator[Probe]:
    for axis, length, count in [(3, 2, 2048), (3, 64, 128), (3, 768, 16), (1, 64, 128)]:
        rows = features(Draws(f"norm of {length}"), length, count)
        norm = op("layer_norm", axes=[axis], epsilon=_EPSILON)
        yield Probe(f"layer_norm, {_AXES[axis]} {length}", norm, [along(axis, rows)])
    draws = Draws("norm of 64")
    rows = features(draws, 64, 128)
    affine = {"gamma": draws.halves(-1, 0, 64), "beta": draws.halves(-3, 0, 64)}
    norm = op("layer_norm", axes=[3], epsilon=_EPSILON)
    yield Probe("layer_norm with gamma and beta", norm, [along(3, rows)], affine)
    yield Probe("instance_norm", op("instance_norm", epsilon=_EPSILON), [rows.reshape(1, -1, 8, 8)])
    yield Probe("l2_norm", op("l2_norm", epsilon=_EPSILON), [rows.reshape(-1, 1, 1, 64)])
    moments = {"mean": draws.halves(-3, 0, 64), "variance": np.abs(draws.halves(-3, 3, 64))}
    norm = op("batch_norm", epsilon=_EPSILON)
    yield Probe("batch_norm", norm, [along(1, rows[48:112])], moments | affine)
