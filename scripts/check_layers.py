"""Checks that each part of the C++ source uses only the parts that come before it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A file belongs to the longest prefix that it starts with.
ORDER = [
    "aneext/",
    "core/",
    "mil/",
    "transforms/",
    "backends/",
    "backends/cpu/",  # What its folders share: the kernel interface, threads, instruction sets.
    "backends/cpu/microkernels/",
    "backends/convert.cpp",  # Every device converts on the CPU.
    "backends/cpu/weights/",
    "backends/cpu/plan/",
    "backends/cpu/kernels/",
    "backends/cpu/fusion/",
    "backends/cpu/backend.",
    "backends/cpu/evaluate.",
    "backends/emulator/",
    "backends/ane/driver/",
    "backends/ane/cache/",
    "backends/ane/",
    "backends/registry.",
    "compiler/",
    "runtime/",
    "bindings/",
]
INCLUDE = re.compile(r'\s*#\s*(?:include|import)\s*[<"]([^>"]+)[>"]')
# Foreign headers, and the one folder that may include each.
FENCED = {
    re.compile(r"pybind11/|Python\.h"): "bindings/",
    re.compile(r"objc/|Block\.h|(Core)?Foundation/|IOSurface/|Metal/"): "backends/ane/",
}
# A particular backend, by its header or its namespace, and the files that may name one.
BACKEND = re.compile(r"\bbackends(?:/|::)(ane|cpu|emulator)\b|\b(ane|cpu|emulator)::")
MAY_NAME_A_BACKEND = (
    "backends/ane/",
    "backends/cpu/",
    "backends/emulator/",
    "backends/convert.cpp",
    "backends/registry.cpp",
    "bindings/cache.cpp",
    "bindings/diagnostics.cpp",
)


def part_of(path: str) -> str | None:
    return max((part for part in ORDER if path.startswith(part)), key=len, default=None)


def objection(source: str, header: str) -> str | None:
    """Why `source` may not include `header`. Both are spelled as in an include directive."""
    part, needed = part_of(source), part_of(header)
    if part is None:
        return f"{source.split('/')[0]} is no known layer"
    if ".." in header.split("/"):
        return "headers are named from the root of their layer"
    if needed in ORDER[ORDER.index(part) + 1 :]:
        return f"{part}* may not use {needed}*"
    for pattern, home in FENCED.items():
        if pattern.match(header) and not source.startswith(home):
            return f"only {home} may use it"
    return None


def complaint(source: str, line: str) -> str | None:
    if (included := INCLUDE.match(line)) and (why := objection(source, included[1])):
        return f"includes {included[1]}, but {why}"
    named = BACKEND.search(line.partition("//")[0])
    if named and not source.startswith(MAY_NAME_A_BACKEND):
        return f"names the backend {named[1] or named[2]}; get it from backends/registry.hpp"
    return None


def violations(root: Path) -> Iterator[str]:
    for base in (root / "include", root / "src"):
        for path in sorted(base.rglob("*")):
            if path.suffix not in {".cpp", ".h", ".hpp", ".mm"}:
                continue
            for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
                if why := complaint(path.relative_to(base).as_posix(), line):
                    yield f"{path.relative_to(root)}:{number}: {why}"


if __name__ == "__main__":
    repository = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1]
    sys.exit("\n".join(violations(repository)) or 0)
