"""Buffers with the reported shape of an E5 file. No real one was available."""

import flatbuffers
import numpy as np


def _references(builder, items):
    builder.StartVector(4, len(items), 4)
    for item in reversed(items):
        builder.PrependUOffsetTRelative(item)
    return builder.EndVector()


def _table(builder, *references, number=None):
    builder.StartObject(len(references) + 1)
    for slot, reference in enumerate(references):
        builder.PrependUOffsetTRelativeSlot(slot, reference, 0)
    if number is not None:
        builder.PrependUint32Slot(len(references), number, 0)
    return builder.EndObject()


def dispatch():
    builder = flatbuffers.Builder()
    symbols = _references(builder, [builder.CreateString(name) for name in ("x", "résultat")])
    build = _table(builder, builder.CreateString("built for a test"))
    shape = builder.CreateNumpyVector(np.array([1, 3, 9001], np.int32))
    ops = [
        _table(builder, builder.CreateString(kind), shape, number=7)
        for kind in ("Cast", "AneInference", "Cast")
    ]
    builder.Finish(_table(builder, symbols, build, _references(builder, ops), number=4))
    return bytes(builder.Output())


def shared_tables(depth, width):
    """Each table refers `width` times to the next."""
    builder = flatbuffers.Builder()
    table = _table(builder, number=1)
    for _ in range(depth):
        table = _table(builder, *[table] * width)
    builder.Finish(table)
    return bytes(builder.Output())
