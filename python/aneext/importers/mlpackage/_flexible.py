"""The shapes that a model's description admits, as the attribute that Apple's compiler writes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ._schema import Message
from ._values import dims_of, quote

_SHAPES = "dict<string, tensor<int32, [?]>>"
_LARGEST = 2**31 - 1


class _Flexibility(NamedTuple):
    default: list[int]
    choices: list[list[int]]
    ranges: list[list[int]]


def _bounds(axis: Message) -> list[int]:
    return [axis.lowerBound, axis.upperBound if 0 <= axis.upperBound <= _LARGEST else -1]


def _of_array(array: Message) -> _Flexibility:
    choices = [list(choice.shape) for choice in array.enumeratedShapes.shapes]
    ranges = [_bounds(axis) for axis in array.shapeRange.sizeRanges]
    default = list(array.shape) or (choices[0] if choices else [low for low, _ in ranges])
    return _Flexibility(default, choices, ranges)


def default_shape(array: Message) -> list[int]:
    return _of_array(array).default


def _of_image(image: Message, dims: Sequence[int | None]) -> _Flexibility:
    leading = [dim or 1 for dim in dims[:-2]]
    choices = [[*leading, size.height, size.width] for size in image.enumeratedSizes.sizes]
    ranges = [[dim, dim] for dim in leading]
    ranges += [_bounds(image.imageSizeRange.heightRange), _bounds(image.imageSizeRange.widthRange)]
    default = [*leading, image.height, image.width]
    return _Flexibility(default, choices, ranges if image.HasField("imageSizeRange") else [])


def _dict(entries: Iterable[tuple[str, Any]]) -> str:
    return "{" + ", ".join(f"{{{quote(key)}, {value}}}" for key, value in entries) + "}"


def _combinations(choices: dict[str, list[list[int]]]) -> list[str]:
    """Where several inputs have enumerated shapes, Core ML pairs them by position."""
    count = max(map(len, choices.values()))
    return [
        _dict((name, shapes[i]) for name, shapes in choices.items() if i < len(shapes))
        for i in range(count)
    ]


def flexible_attribute(features: Sequence[Message], inputs: Sequence[Message]) -> str:
    """The function's attribute list, which is empty if its shapes are all fixed."""
    types = {feature.name: feature.type for feature in features}
    found = {}
    for variable in inputs:
        dims = dims_of(variable.type.tensor)
        if None in dims and (type := types.get(variable.name)) is not None:
            if type.HasField("imageType"):
                flexibility = _of_image(type.imageType, dims)
            else:
                flexibility = _of_array(type.multiArrayType)
            if len(flexibility.default) == len(dims):
                found[variable.name] = flexibility
    if not found:
        return ""

    sections = [("DefaultShapes", _SHAPES, _dict((n, f.default) for n, f in found.items()))]
    if choices := {name: f.choices for name, f in found.items() if f.choices}:
        keyed = ((f"{i:08x}", shapes) for i, shapes in enumerate(_combinations(choices)))
        sections.append(("EnumeratedShapes", f"dict<string, {_SHAPES}>", _dict(keyed)))
    if ranges := {name: f.ranges for name, f in found.items() if f.ranges}:
        list_type = "dict<string, list<tensor<int32, [2]>, ?>>"
        sections.append(("RangeDims", list_type, _dict(ranges.items())))
    type_text = ", ".join(f"tuple<string, {type}>" for _, type, _ in sections)
    literal = ", ".join(f'("{tag}", {text})' for tag, _, text in sections)
    return f"[FlexibleShapeInformation = tuple<{type_text}>(({literal}))]"
