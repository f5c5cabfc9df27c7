"""Changes one value of a JSON document, a GGUF header or a manifest, and keeps it well formed."""

import contextlib
import io
import json
import random
import re
import struct
from pathlib import Path

import atheris

import aneext
from aneext.llm._gguf.header import read_header

INTEGERS = [*range(-1, 9), 16, 31, 32, 33, 64, 1024, 2**22, 2**31 - 1, 2**32, 2**63 - 1]
FLOATS = [0.0, -1.0, 0.5, 1.0, 1e-45, 1e-29, 1e-6, 65504.0, 1e29, 3e38, float("inf"), float("nan")]
OTHERS = [None, True, False, "", "\0", "\udcff", "..", "é", [], {}, [[]], [0], [""], {"": None}]


def places(value):
    """Each container in `value`, with each of its keys. A long list counts as a few."""
    if isinstance(value, dict | list):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        for key in keys[:: 1 if isinstance(value, dict) else len(keys) // 4 + 1]:
            yield value, key
            yield from places(value[key])


def changed_text(text):
    data = text.encode(errors="replace")
    return atheris.Mutate(data or b"a", len(data) + 16).decode(errors="surrogateescape")


def change_value(document, dice):
    if not (found := list(places(document))):
        return
    holder, key = dice.choice(found)
    value, way = holder[key], dice.random()
    if way < 0.15:
        del holder[key]
    elif way < 0.25 and isinstance(key, str):
        holder[changed_text(key)] = holder.pop(key) if way < 0.2 else value
    elif way < 0.35:
        other, other_key = dice.choice(found)
        holder[key] = json.loads(json.dumps(other[other_key]))
    elif way < 0.55 or type(value) not in (str, int, float):
        holder[key] = dice.choice(dice.choice([OTHERS, OTHERS, INTEGERS, FLOATS]))
    elif isinstance(value, str):
        holder[key] = changed_text(value)
    else:
        holder[key] = dice.choice(INTEGERS if isinstance(value, int) else FLOATS)


def mutate_json(data, room, seed):
    with contextlib.suppress(ValueError, RecursionError):
        document = json.loads(data)
        change_value(document, random.Random(seed))
        data = json.dumps(document, separators=(",", ":")).encode()
    return data[:room]


def gguf_value(value):
    """Its type's number, and its bytes. A list keeps the elements of its first one's type."""
    if isinstance(value, list):
        elements = [gguf_value(element) for element in value]
        kind = elements[0][0] if elements else 0
        kept = [data for other, data in elements if other == kind]
        return 9, struct.pack("<IQ", kind, len(kept)) + b"".join(kept)
    if isinstance(value, bool):
        return 7, struct.pack("?", value)
    if isinstance(value, int):
        return (11, struct.pack("<q", value)) if value < 0 else (10, struct.pack("<Q", value))
    if isinstance(value, float):
        return 12, struct.pack("<d", value)
    text = str(value).encode(errors="surrogateescape")
    return 8, struct.pack("<Q", len(text)) + text


def gguf_file(metadata, tensors, weights):
    """A tensor is its shape, its type and its offset."""
    data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
    for key, value in metadata.items():
        kind, content = gguf_value(value)
        data += gguf_value(key)[1] + struct.pack("<I", kind) + content
    for name, (shape, kind, offset) in tensors.items():
        data += gguf_value(name)[1]
        data += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind, offset)
    return data + bytes(-len(data) % 32) + weights


def mutate_gguf(data, room, seed):
    dice = random.Random(seed)
    if dice.random() < 0.8:
        with contextlib.suppress(aneext.Error, struct.error, TypeError, ValueError, KeyError):
            metadata, placed = read_header(Path(), io.BytesIO(data), len(data))
            start = min(tensor.offset for tensor in placed.values())
            tensors = {n: [list(t.shape), int(t.type), t.offset - start] for n, t in placed.items()}
            change_value(metadata if dice.random() < 0.7 else tensors, dice)
            return gguf_file(metadata, tensors, data[start:])[:room]
    return atheris.Mutate(data, room)


def mutate_manifest(data, room, seed):
    dice = random.Random(seed)
    text = data.decode(errors="replace")
    words = list(re.finditer(r'"[^"]*"|(?<![\w.])-?\d[\w.+-]*', text))
    if not words or dice.random() < 0.1:
        return atheris.Mutate(data, room)
    if dice.random() < 0.1:  # An entry goes.
        entries = re.split(r"(?<=\)),(?=\s*\w+ =)", text.strip()[1:-1])
        del entries[dice.randrange(len(entries))]
        return f"[{','.join(entries)}]".encode()[:room]
    word = dice.choice(words)
    if word[0].startswith('"'):
        other = dice.choice(['""', *(each[0] for each in words if each[0].startswith('"'))])
    else:
        other = dice.choice(INTEGERS if word[0].lstrip("-").isdigit() else FLOATS)
    return f"{text[: word.start()]}{other}{text[word.end() :]}".encode()[:room]
