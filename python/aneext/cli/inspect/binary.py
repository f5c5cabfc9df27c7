"""Bounds-checked reads of a file's bytes."""

from __future__ import annotations

import struct
from typing import Any

from ..._errors import CompileError

Facts = dict[str, Any]
"""What a reader found, in JSON's types."""


class Binary:
    def __init__(self, data: memoryview) -> None:
        self.data = data

    def __len__(self) -> int:
        return len(self.data)

    def holds(self, offset: int, size: int) -> bool:
        return 0 <= offset <= len(self) - size

    def part(self, offset: int, size: int) -> Binary:
        if not self.holds(offset, size):
            raise CompileError(
                f"it is truncated or damaged: {size} bytes at offset {offset} are not within "
                f"{len(self)} bytes"
            )
        return Binary(self.data[offset : offset + size])

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        """Little-endian fields, spelled as for `struct`."""
        return struct.unpack(f"<{layout}", self.part(offset, struct.calcsize(f"<{layout}")).data)

    def word(self, offset: int) -> int:
        return int(self.unpack("I", offset)[0])

    def has_word(self, offset: int, value: int) -> bool:
        return self.holds(offset, 4) and self.word(offset) == value

    def text(self, offset: int, limit: int = 4096) -> str:
        """The string that starts at `offset`, up to a null byte or the limit."""
        self.part(offset, 0)
        return bytes(self.data[offset:][:limit]).partition(b"\0")[0].decode(errors="replace")
