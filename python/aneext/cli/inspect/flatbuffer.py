"""Walking a FlatBuffer without its schema.

A field's bytes do not say what they are. Four of them count as a reference only if they lead to a
well-formed string, table or vector, so a number can now and then be taken for one.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection
from typing import Any

from ..._errors import CompileError
from .binary import Binary

_DEEPEST = 32
_MOST_STEPS = 200_000
_SHOWN_BYTES = 32


def walk(content: Binary, numbers: Collection[int] = ()) -> dict[str, Any]:
    """The root table. A table is a dict, by "field_N". `numbers` are root fields known as such."""
    walker = _Walker(content)
    root = walker.table(content.word(0), 0, numbers)
    if root is None:
        raise CompileError("it has no root table, so it is no FlatBuffer, or a truncated one")
    return root


class _Walker:
    def __init__(self, content: Binary) -> None:
        self._content = content
        self._steps = 0

    def table(self, at: int, depth: int, numbers: Collection[int] = ()) -> dict[str, Any] | None:
        places = self._field_places(at)
        if places is None:
            return None
        *offsets, size = places
        starts = sorted({*filter(None, offsets), size})
        ends = dict(itertools.pairwise(starts))
        fields = {}
        for index, offset in enumerate(offsets):
            if offset:
                data = bytes(
                    self._content.part(at + offset, ends[offset] - offset).data[:_SHOWN_BYTES]
                )
                number = int.from_bytes(data, "little")
                # Padding after a field is zero, and no reference leads into its own table.
                refers = len(data) >= 4 and size - offset <= number < 2**32 and index not in numbers
                target = self._referenced(at + offset, depth + 1) if refers else None
                plain = number if len(data) <= 8 else {"bytes": data.hex()}
                fields[f"field_{index}"] = plain if target is None else target
        return fields

    def _field_places(self, at: int) -> list[int] | None:
        """Each field's offset, or 0, and last the table's size."""
        content = self._content
        if at % 4 or not content.holds(at, 4):
            return None
        vtable = at - content.unpack("i", at)[0]
        if vtable % 2 or not content.holds(vtable, 4):
            return None
        length, size = content.unpack("2H", vtable)
        if length % 2 or min(length, size) < 4:
            return None
        if not (content.holds(vtable, length) and content.holds(at, size)):
            return None
        self._spend(length // 2)
        offsets = content.unpack(f"{length // 2 - 2}H", vtable + 4)
        return [*offsets, size] if all(o == 0 or 4 <= o < size for o in offsets) else None

    def _referenced(self, at: int, depth: int) -> Any:
        self._spend(1)
        distance = self._content.word(at)
        at += distance
        if distance == 0 or at % 4 or not self._content.holds(at, 4):
            return None
        if depth > _DEEPEST:
            return {"unread": f"it nests deeper than the limit of {_DEEPEST}"}
        for read in (self._string, self.table, self._vector):
            if (found := read(at, depth)) is not None:
                return found
        return None

    def _string(self, at: int, _: int) -> str | None:
        length = self._content.word(at)
        if (
            not length
            or not self._content.holds(at + 4, length + 1)
            or self._content.data[at + 4 + length]
        ):
            return None
        self._spend(length // 256)
        text = bytes(self._content.part(at + 4, length).data).decode(errors="surrogateescape")
        return text if "".join(text.split()).isprintable() else None

    def _vector(self, at: int, depth: int) -> list[Any] | dict[str, Any] | None:
        count = self._content.word(at)
        if not self._content.holds(at + 4, count):
            return None
        items = []
        for index in range(count if self._content.holds(at + 4, 4 * count) else 0):
            item = self._referenced(at + 4 + 4 * index, depth + 1)
            if item is None:
                break
            items.append(item)
        if len(items) == count:
            return items
        start = self._content.data[at + 4 :][: min(8 * count, _SHOWN_BYTES)]
        return {"numbers": count, "first_bytes": start.hex()}

    def _spend(self, steps: int) -> None:
        # References can share their targets, so a small file can describe a vast tree.
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise CompileError(f"its structure passes the limit of {_MOST_STEPS} entries")
