"""Losses, built from ordinary ops."""

from __future__ import annotations

from typing import Any

from ..graph._builder import Builder
from ..graph._origin import error_here
from ..graph._value import Value, builder_of


def mse(prediction: Value, target: Any) -> Value:
    """The mean of the squared differences. The shapes must be equal: nothing is broadcast."""
    g = _builder_of("mse: the prediction", prediction)
    target = g.as_value(target).astype(prediction.dtype)
    _require_shape("mse: the target", target, prediction.shape)
    if None in (*prediction.shape, *target.shape):
        # Once the shapes are fixed, this folds away, or the stack refuses shapes that differ.
        both = g.stack([prediction, target], axis=0, name="the target of mse")
        target = g.reshape(target, g.shape(both)[1:])
    difference = prediction - target
    return g.reduce_mean(difference * difference)


def cross_entropy(logits: Value, labels: Any, *, ignore_index: int = -100) -> Value:
    """The mean negative log-likelihood of integer `labels`, with classes on the last axis.

    Labels equal to `ignore_index` do not count. Any other that is no class makes the run raise.
    """
    g = _builder_of("cross_entropy: the logits", logits)
    labels = g.as_value(labels)
    if labels.dtype.kind not in "iu":
        raise error_here(f"cross_entropy: the labels must be integers, not {labels.dtype}")
    _require_shape("cross_entropy: the labels", labels, logits.shape[:-1])
    labels = g.expand_dims(labels.astype("int32"), axes=[-1])
    counted = labels != ignore_index
    # A gather would count a negative label from the end.
    classes = g.select(counted, g.select(labels < 0, 2**31 - 1, labels), 0)
    chosen = g.gather_along_axis(logits, classes, axis=-1, name="the labels of cross_entropy")
    losses = g.reduce_log_sum_exp(logits, axes=[-1], keep_dims=True) - chosen
    # Neither the count nor the plain sum need fit in fp16, so divide both before and after.
    before, after = _factors(g.maximum(g.reduce_sum(counted.astype("int32")), 1))
    shares = g.select(counted, losses, 0) / before.astype(logits.dtype)
    return g.reduce_sum(shares) / after.astype(logits.dtype)


def _factors(count: Value) -> tuple[Value, Value]:
    """Two numbers whose product is `count`, the first below 1,024. Only integers see `count`."""
    second = count // 1024 + 1
    return (count // second).astype("float32") + (count % second) / second, second


def _builder_of(subject: str, value: object) -> Builder:
    if not isinstance(value, Value):
        raise error_here(f"{subject} must be a value of a graph, not {type(value).__name__}")
    return builder_of(value)


def _require_shape(subject: str, value: Value, shape: tuple[int | None, ...]) -> None:
    pairs = zip(value.shape, shape, strict=False)
    if value.ndim != len(shape) or any(a != b and None not in (a, b) for a, b in pairs):
        raise error_here(f"{subject} must have the shape {shape}, not {value.shape}")
