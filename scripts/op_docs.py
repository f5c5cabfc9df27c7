"""Writes the MIL ops in docs/ops.md from the op table. With --check, only compares them."""

import sys

from generated_docs import rewrite

from aneext import _core

MARKER = "<!-- scripts/op_docs.py writes this table. -->\n"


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


if __name__ == "__main__":
    sys.exit(rewrite("ops.md", table(), after=MARKER, before="\n## "))
