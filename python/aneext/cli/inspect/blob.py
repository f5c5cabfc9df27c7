"""Weight files."""

from __future__ import annotations

from ..._errors import CompileError
from .binary import Binary, Facts

_SENTINEL = 0xDEADBEEF
_BLOCK = 64
_TYPES = """fp16 fp32 uint8 int8 bf16 int16 uint16 int4 uint1 uint2 uint4 uint3 uint6 int32 uint32
    fp8e4m3fn fp8e5m2"""


def recognizes(content: Binary, suffix: str) -> bool:
    return any(content.has_word(at, _SENTINEL) for at in (0, _BLOCK)) or (
        suffix == ".bin" and content.has_word(4, 2)
    )


def describe(content: Binary) -> Facts:
    headless = content.has_word(0, _SENTINEL)
    names = dict(enumerate(_TYPES.split(), 1))
    records, remarks = [], ["it has no header"] if headless else []
    offset = 0 if headless else _BLOCK
    while content.has_word(offset, _SENTINEL):
        code, size, start = content.unpack("IQQ", offset + 4)
        records.append({"offset": offset, "dtype": names.get(code, code), "bytes": size})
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
