"""Between the values of coremltools' `predict` and a program's arrays."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import Error, InputError
from .._program import TensorSpec

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ..importers.mlpackage._program import Classifier
    from ..importers.mlpackage._schema import Message

# By colour space: PIL's mode for an input.
_MODES = {"RGB": "RGB", "BGR": "RGB", "GRAYSCALE": "L", "GRAYSCALE_FLOAT16": "F"}


def to_input(feature: Message, spec: TensorSpec, value: Any) -> NDArray[Any]:
    """`value` is None for an input that was left out."""
    if value is None:
        return _default(feature, spec)
    if feature.type.HasField("imageType"):
        return _pixels(feature, spec, value)
    array = as_array(value, f"input {feature.name!r}")
    # Core ML has no scalars, so a model takes one as an array of one element.
    return array.reshape(1) if array.ndim == 0 and len(spec.shape) == 1 else array


def as_array(value: Any, subject: str) -> NDArray[Any]:
    try:
        array = np.asarray(value.detach() if hasattr(value, "detach") else value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{subject} is no array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{subject} must hold numbers, not {array.dtype}")
    return array


def to_output(feature: Message, array: NDArray[Any]) -> Any:
    if feature.type.HasField("imageType"):
        return _image(feature, array)
    declared = feature.type.multiArrayType
    if declared.dataType == declared.DOUBLE:
        array = array.astype(np.float64)
    return np.atleast_1d(widened(array))


def widened(array: NDArray[Any]) -> NDArray[Any]:
    """coremltools gives float16 as float32."""
    return array.astype(np.float32) if array.dtype == np.float16 else array


def classify(classifier: Classifier, scores: NDArray[Any]) -> dict[str, Any]:
    """The best label, and each label's score."""
    labels = classifier.labels
    if scores.size != len(labels):
        raise Error(
            f"the classifier has {len(labels)} labels, but its scores have the shape "
            f"{scores.shape}; give predict a list of single inputs, or use model.program"
        )
    if np.isnan(scores).any():
        raise Error("the classifier's scores hold NaN, so no label is the best")
    by_label: dict[Any, float] = {}
    # ImageNet has two classes named "crane".
    for label, score in zip(labels, scores.ravel().tolist(), strict=True):
        by_label[label] = max(score, by_label.get(label, score))
    return {classifier.label_output: labels[scores.argmax()], classifier.scores_output: by_label}


def _default(feature: Message, spec: TensorSpec) -> NDArray[Any]:
    from ..importers.mlpackage._flexible import default_shape

    if not feature.type.isOptional or not feature.type.HasField("multiArrayType"):
        raise InputError(f"input {feature.name!r} is missing")
    declared, shape = feature.type.multiArrayType, list(spec.shape)
    if None in shape:
        usual = default_shape(declared)
        if len(usual) != len(shape):
            raise InputError(f"input {feature.name!r} is missing, and has no default shape")
        shape = [b if a is None else a for a, b in zip(shape, usual, strict=True)]
    field = declared.WhichOneof("defaultOptionalValue")
    return np.full(shape, getattr(declared, field) if field else 0)


def _color_space(feature: Message) -> str:
    image = feature.type.imageType
    for name in _MODES:
        if image.colorSpace == getattr(image, name):
            return name
    raise Error(f"image {feature.name!r} has no known colour space; use model.program")


def _pixels(feature: Message, spec: TensorSpec, image: Any) -> NDArray[Any]:
    subject, space = f"input {feature.name!r}", _color_space(feature)
    pil = sys.modules.get("PIL.Image")  # Whoever has an image has imported it.
    if pil is None or not isinstance(image, pil.Image):
        raise InputError(
            f"{subject} must be a PIL image, not {type(image).__name__}; model.program takes arrays"
        )
    if image.mode != (mode := _MODES[space]):
        raise InputError(f"{subject} has the mode {image.mode}; use image.convert({mode!r})")
    size = spec.shape[:-3:-1]
    if len(size) == 2 and None not in size and image.size != size:
        raise InputError(f"{subject} has the size {image.size}; use image.resize({size})")
    planes = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    if space == "BGR":
        planes = planes[::-1]
    return planes[None] if len(spec.shape) == 4 else planes


def _image(feature: Message, array: NDArray[Any]) -> Any:
    subject, space = f"output {feature.name!r}", _color_space(feature)
    try:
        from PIL import Image
    except ModuleNotFoundError:
        raise Error(f"{subject} is an image: pip install pillow, or use model.program") from None
    channels = 3 if _MODES[space] == "RGB" else 1
    if array.shape[:-2] not in ((1, channels), (channels,)):
        raise Error(f"{subject} has the shape {array.shape}, and is no {space} image")
    planes = array.reshape(array.shape[-3:])
    if space == "GRAYSCALE_FLOAT16":
        return Image.fromarray(planes[0].astype(np.float32))
    if np.isnan(planes).any():
        raise Error(f"{subject} holds NaN, which no pixel can; model.program gives the array")
    planes = np.rint(planes.clip(0, 255)).astype(np.uint8)
    if space == "GRAYSCALE":
        return Image.fromarray(planes[0])
    colors = planes[::-1] if space == "BGR" else planes
    return Image.fromarray(np.dstack([*colors, np.full_like(planes[0], 255)]))
