"""The suppression of overlapping boxes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....graph import Value
from .._context import Context
from .._registry import lowers


@lowers("NonMaxSuppression")
def non_max_suppression(
    g: Context,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Any = None,
    least: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    if most is None:
        return g.constant(np.zeros((0, 3), np.int32))
    if not center_point_box:
        first, second = boxes[..., :2], boxes[..., 2:]
        boxes = g.concat([(first + second) / 2, second - first], 2)
    # MIL gives a box one class, so each class of each image becomes an image.
    classes, count = g.dim(scores, 1), g.dim(scores, 2)
    images = g.dim(scores, 0) * classes
    boxes = g.reshaped(g.tile(boxes, g.vector(1, classes, 1)), images, count, 4)
    scores = g.reshaped(scores, images, count, 1)
    most = g.scalar(most)
    limit = g.maximum(g.minimum(most, count), 1)
    overlap = 0.0 if overlap is None else g.scalar(overlap)
    threshold = -np.inf if least is None else g.scalar(least)
    _, best, indices, _ = g.several(
        "non_maximum_suppression", boxes, scores, overlap, limit, False, threshold
    )
    kept = (indices >= 0) & (most > 0)
    # MIL keeps a score that equals the threshold, and ONNX does not.
    if least is not None:
        kept &= best[:, :, 0] > threshold
    places = g.non_zero(kept)
    return g.stack(
        [places[:, 0] // classes, places[:, 0] % classes, g.gather_nd(indices, places)], 1
    )
