"""The names of the parts of a split GGUF file."""

from __future__ import annotations

import re
from pathlib import Path


def parts(path: Path) -> list[Path]:
    """Every file of the model, in order, from the name of any one. Nothing is read."""
    match = re.fullmatch(r"(.*)-([0-9]{5})-of-([0-9]{5})\.gguf", path.name)
    if not match or not 1 <= int(match[2]) <= int(match[3]):
        return [path]
    stem, _, count = match.groups()
    return [path.with_name(f"{stem}-{n:05}-of-{count}.gguf") for n in range(1, int(count) + 1)]
