"""Weight files, walked record by record. The core reads only the records that MIL points at."""

from __future__ import annotations

from ..._core import blob_dtype
from ..._errors import CompileError
from .binary import Binary, Facts

_SENTINEL = 0xDEADBEEF
_BLOCK = 64


def recognizes(content: Binary, suffix: str) -> bool:
    return any(content.has_word(at, _SENTINEL) for at in (0, _BLOCK)) or (
        suffix == ".bin" and content.has_word(4, 2)
    )


def describe(content: Binary) -> Facts:
    headless = content.has_word(0, _SENTINEL)
    records, remarks = [], ["it has no header"] if headless else []
    offset = 0 if headless else _BLOCK
    while content.has_word(offset, _SENTINEL):
        code, size, start = content.unpack("IQQ", offset + 4)
        records.append({"offset": offset, "dtype": blob_dtype(code) or code, "bytes": size})
        if start == 0:
            remarks.append(f"the record at {offset} has no data offset; only its MIL can size it")
            break
        if start < offset + _BLOCK:
            raise CompileError(f"the data of the record at {offset} lies before it, at {start}")
        content.part(start, size)
        offset = start + size
        # Some hand-written files do not align their records.
        if not content.has_word(offset, _SENTINEL):
            offset += -offset % _BLOCK
    if not headless and not remarks and content.word(0) != len(records):
        remarks.append(f"the header counts {content.word(0)} records, but {len(records)} are there")
    return {"format": "weight file", "bytes": len(content), "remarks": remarks, "records": records}
