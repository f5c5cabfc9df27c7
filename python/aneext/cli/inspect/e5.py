"""E5 programs: FlatBuffers that describe a dispatch. Apple publishes no schema."""

from __future__ import annotations

from . import flatbuffer
from .binary import Binary, Facts

# The root's fields as they are reported. One is named only if it has the reported kind.
_ROOT = {
    "field_0": ("symbols", list),
    "field_1": ("build_information", dict | list),
    "field_2": ("sections", list),
    "field_3": ("format_version", int),
}


def recognizes(_: Binary, suffix: str) -> bool:
    return suffix == ".e5"


def describe(content: Binary) -> Facts:
    facts: Facts = {"format": "E5", "bytes": len(content)}
    for field, value in flatbuffer.walk(content, numbers=[3]).items():
        name, kind = _ROOT.get(field, (field, object))
        facts[name if isinstance(value, kind) else field] = value
    return facts
