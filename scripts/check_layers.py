"""Checks that each layer of the C++ source includes only the layers below it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = ["aneext", "core", "mil", "backends", "compiler", "runtime", "bindings"]
INCLUDE = re.compile(r'\s*#\s*(?:include|import)\s*[<"]([^>"]+)[>"]')
# Foreign headers, and the one folder that may include each.
FENCED = {
    re.compile(r"pybind11/|Python\.h"): "bindings/",
    re.compile(r"objc/|Block\.h|(Core)?Foundation/|IOSurface/|Metal/"): "backends/ane/",
}


def objection(source: str, header: str) -> str | None:
    """Why `source` may not include `header`. Both are spelled as in an include directive."""
    layer, needed = source.split("/")[0], header.split("/")[0]
    if layer not in LAYERS:
        return f"{layer} is no known layer"
    if ".." in header.split("/"):
        return "headers are named from the root of their layer"
    if needed in LAYERS[LAYERS.index(layer) + 1 :]:
        return f"{layer} may not use {needed}"
    for pattern, home in FENCED.items():
        if pattern.match(header) and not source.startswith(home):
            return f"only {home} may use it"
    return None


def violations(root: Path) -> Iterator[str]:
    for base in (root / "include", root / "src"):
        for path in sorted(base.rglob("*")):
            if path.suffix not in {".cpp", ".h", ".hpp", ".mm"}:
                continue
            for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
                found = INCLUDE.match(line)
                if found and (why := objection(path.relative_to(base).as_posix(), found[1])):
                    yield f"{path.relative_to(root)}:{number}: includes {found[1]}, but {why}"


if __name__ == "__main__":
    repository = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1]
    sys.exit("\n".join(violations(repository)) or 0)
