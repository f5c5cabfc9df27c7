"""Writes the table that ends docs/ops.md from the op table. With --check, only compares them."""

import sys
from pathlib import Path

from aneext import _core

PAGE = Path(__file__).resolve().parents[1] / "docs" / "ops.md"
MARKER = "<!-- scripts/op_docs.py writes everything below. -->\n"


def table() -> str:
    ops = _core.op_table()
    lines = [f"\nThere are {len(ops)} ops.\n", "| Op | Arguments |", "|---|---|"]
    for kind, parameters in ops.items():
        names = [
            f"`{name}`{'…' if variadic else ''}{'' if required else '?'}"
            for name, required, variadic in parameters
        ]
        lines.append(f"| `{kind}` | {', '.join(names)} |")
    return "\n".join(lines) + "\n"


def main() -> int:
    current = PAGE.read_text(encoding="utf-8")
    wanted = current[: current.index(MARKER)] + MARKER + table()
    if sys.argv[1:] == ["--check"]:
        return int(current != wanted)
    PAGE.write_text(wanted, encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
