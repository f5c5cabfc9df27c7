"""MIL and weight files spelled by hand, for the probes that are about the spelling."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import _core
from .._synthetic import SHAPE


def tensor(shape: Sequence[int] = SHAPE) -> str:
    return f"tensor<fp16, {list(shape)}>"


def program(lines: Sequence[str], shape: Sequence[int] = SHAPE, old: bool = False) -> str:
    """A function from x to y, in version 1.3 or, if `old`, 1.0."""
    string = "tensor<string, []>" if old else "string"
    version, opset = ("1.0", "ios16") if old else ("1.3", "ios18")
    body = "".join(f"        {line};\n" for line in lines)
    return (
        f"program({version})\n[buildInfo = dict<{string}, {string}>({{}})]\n{{\n"
        f"    func main<{opset}>({tensor(shape)} x) {{\n{body}    }} -> (y);\n}}\n"
    )


def weight(name: str, file: str, offset: int, shape: Sequence[int] = SHAPE) -> str:
    blob = f'BLOBFILE(path = string("@model_path/{file}"), offset = uint64({offset}))'
    return (
        f'{tensor(shape)} {name} = const()[name = string("{name}"), val = {tensor(shape)}({blob})]'
    )


def weight_file(*arrays: NDArray[np.float16]) -> tuple[bytes, list[int]]:
    """The file, and the offset of each array's record."""
    content, offsets = struct.pack("<II56x", len(arrays), 2), []
    for array in arrays:
        content += bytes(-len(content) % 64)
        offsets.append(len(content))
        content += struct.pack("<IIQQ40x", 0xDEADBEEF, 1, array.nbytes, len(content) + 64)
        content += array.tobytes()
    return content, offsets


class AddsWeight:
    """A folder with y = x + w, for the backend to load with no cache or queue in between."""

    def __init__(self, shape: Sequence[int] = SHAPE) -> None:
        self._shape = shape
        self._folder = Path(f"adds-weight-{'x'.join(map(str, shape))}").absolute()
        (self._folder / "weights").mkdir(parents=True)
        add = f'{tensor(shape)} y = add(x = x, y = w)[name = string("y")]'
        text = program([weight("w", "weights/weight.bin", 64, shape), add], shape)
        (self._folder / "model.mil").write_text(text, "utf-8")
        self.overwrite_weight(1)

    def overwrite_weight(self, value: float) -> None:
        content, _ = weight_file(np.full(self._shape, value, np.float16))
        (self._folder / "weights/weight.bin").write_bytes(content)

    def burst(self, **options: Any) -> dict[str, Any]:
        return _core.run_burst(os.fsencode(self._folder), "selftest", self._shape, **options)
