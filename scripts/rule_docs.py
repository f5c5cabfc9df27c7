"""Writes the rules at the end of docs/checker.md from our data. With --check, only compares."""

import sys
from pathlib import Path

from aneext._check.rules import rules, sources

PAGE = Path(__file__).resolve().parents[1] / "docs" / "checker.md"
MARKER = "<!-- scripts/rule_docs.py writes everything below. -->\n"


def citation(source: str) -> str:
    tag, _, issue = source.partition("#")
    if not issue:
        return tag
    return f"[{source}](https://github.com/{sources()[tag].repository}/issues/{issue})"


def tables() -> str:
    lines = ["", "| Rule | Grade | What is reported | What aneext does | Sources |"]
    lines.append("|---|---|---|---|---|")
    for number, rule in rules().items():
        cited = ", ".join(map(citation, rule.sources))
        lines.append(f"| {number} | {rule.grade} | {rule.fact} | {rule.response} | {cited} |")
    lines += ["", "### Sources", "", "| Tag | Repository | Part | Hardware |", "|---|---|---|---|"]
    for tag, source in sources().items():
        link = f"[{source.repository}](https://github.com/{source.repository})"
        lines.append(f"| {tag} | {link} | {source.parts} | {source.hardware} |")
    return "\n".join(lines) + "\n"


def main() -> int:
    current = PAGE.read_text(encoding="utf-8")
    wanted = current[: current.index(MARKER)] + MARKER + tables()
    if sys.argv[1:] == ["--check"]:
        return int(current != wanted)
    PAGE.write_text(wanted, encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
