"""Changes one field of a protobuf message, at any depth, and keeps the lengths around it true."""

import contextlib
import random

import atheris
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

NUMBERS = [*range(-3, 20), 0, 0, 1, 1, 1000, 65536, 2**28, 2**31 - 1, -(2**31), 2**40, 2**63 - 1]
VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
FLOATS = [0, 0x3F000000, 0xBF800000, 0x4E6E6B28, 0x7F800000, 0x7FC00000]


def varint(value):
    value %= 2**64
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def encoded(number, kind, value):
    if kind in (FIXED32, FIXED64):
        value = value.to_bytes(4 if kind == FIXED32 else 8, "little")
    else:
        value = varint(value) if kind == VARINT else varint(len(value)) + value
    return varint(number << 3 | kind) + value


def fields_of(data):
    """Nothing, if `data` is no message."""
    with contextlib.suppress(DecodeError):
        fields = UnknownFieldSet(Empty.FromString(data))
        if all(field.wire_type in (VARINT, FIXED64, BYTES, FIXED32) for field in fields):
            return [(field.field_number, field.wire_type, field.data) for field in fields]
    return []


def changed_bytes(data, dice):
    if not data or len(data) % 8 or dice.random() < 0.3:
        return atheris.Mutate(data, len(data) + 2)
    at = dice.randrange(0, len(data), 8)  # As an element of an int64 tensor.
    return data[:at] + dice.choice(NUMBERS).to_bytes(8, "little", signed=True) + data[at + 8 :]


def changed(data, dice):
    fields = fields_of(data)
    if not fields:
        return changed_bytes(data, dice)
    sizes = [4 + len(value) if kind == BYTES else 12 for _, kind, value in fields]
    [at] = dice.choices(range(len(fields)), sizes)
    number, kind, value = fields[at]
    if dice.random() < 0.08:
        fields[at : at + 1] = [fields[at]] * dice.choice([0, 2])
    elif kind == BYTES:
        fields[at] = number, kind, changed(value, dice)
    else:
        fields[at] = number, kind, dice.choice(NUMBERS if kind == VARINT else FLOATS)
    return b"".join(encoded(*field) for field in fields)


def mutate(data, room, seed):
    dice = random.Random(seed)
    return atheris.Mutate(data, room) if dice.random() < 0.1 else changed(data, dice)[:room]
