"""What the scripts that write parts of the manual share."""

import sys
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"


def rewrite(page: str, text: str, *, after: str, before: str = "") -> int:
    """Put `text` after a marker in a page, up to a second marker or the end.

    Returns the script's exit status. With --check, only compares.
    """
    if sys.argv[1:] not in ([], ["--check"]):
        sys.exit(f"usage: {sys.argv[0]} [--check]")
    current = (DOCS / page).read_text(encoding="utf-8")
    start = current.index(after) + len(after)
    end = current.index(before, start) if before else len(current)
    if sys.argv[1:]:
        return int(current[start:end] != text)
    (DOCS / page).write_text(current[:start] + text + current[end:], encoding="utf-8")
    return 0
