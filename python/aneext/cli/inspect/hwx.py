"""HWX containers: the engine's own programs, which are laid out like 64-bit Mach-O."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..._errors import CompileError
from .binary import Binary, Facts

_MAGIC = 0xBEEFFACE
_TARGETS = {1: "H11", 3: "H12", 4: "H13 (M1)", 5: "H14 (M2)", 6: "H15 (M3)", 7: "H16 (M4)"}
_TARGETS |= {9: "H17", 10: "H18"}
_SYMBOLS, _PORT, _BANNER, _SEGMENT = 0x2, 0x6, 0x8, 0x19
_MOST_ENTRIES = 100_000
# A port's symbol describes each axis as a debugger's array type: its length, then its stride.
_AXIS = re.compile(r"ar1;0;(\d{1,18});\d+=s(\d{1,18})[nchwd]:")


def recognizes(content: Binary, suffix: str) -> bool:
    return suffix == ".hwx" or content.has_word(0, _MAGIC)


def describe(content: Binary) -> Facts:
    magic, _, subtype, _, count, size = content.unpack("6I", 0)
    if magic != _MAGIC:
        raise CompileError(f"it starts with {magic:#x}, and an HWX container with {_MAGIC:#x}")
    target = _TARGETS.get(subtype, f"unknown ({subtype})")
    facts: Facts = {"format": "HWX", "bytes": len(content), "target": target}
    facts |= {"compiler": "", "ports": {}, "segments": [], "other_commands": []}
    commands, offset, symbols = content.part(32, size), 0, None
    for _ in range(count):
        kind, length = commands.unpack("2I", offset)
        if length < 8:
            raise CompileError(f"the command at {32 + offset} has a length of {length}")
        command = commands.part(offset, length)
        offset += length
        if kind == _SEGMENT:
            facts["segments"].append(_segment(command, content))
        elif kind == _PORT:
            facts["ports"][command.text(command.word(8))] = {}
        elif kind == _BANNER:
            facts["compiler"] = " ".join(command.text(8).split())
        elif kind == _SYMBOLS:
            symbols = command
        else:
            facts["other_commands"].append({"kind": hex(kind), "bytes": length})
    for symbol in _symbol_names(symbols, content) if symbols else []:
        name = symbol.partition(":t")[0]
        if name in facts["ports"] and (axes := _AXIS.findall(symbol)):
            shape, strides = (tuple(map(int, column)) for column in zip(*axes, strict=True))
            facts["ports"][name] = {"shape": shape, "strides": strides}
    return facts


def _segment(command: Binary, content: Binary) -> Facts:
    start, size = command.unpack("2Q", 40)
    content.part(start, size)
    sections = [command.part(72 + 80 * index, 80) for index in range(command.word(64))]
    return {
        "name": command.text(8, 16),
        "sections": {part.text(0, 16): f"{part.unpack('Q', 40)[0]} bytes" for part in sections},
    }


def _symbol_names(command: Binary, content: Binary) -> Iterator[str]:
    table, count, start, size = command.unpack("4I", 8)
    entries, names = content.part(table, 16 * count), content.part(start, size)
    return (names.text(entries.word(16 * index)) for index in range(min(count, _MOST_ENTRIES)))
