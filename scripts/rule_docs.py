"""Writes the rules at the end of docs/checker.md from our data. With --check, only compares."""

import sys

from generated_docs import rewrite

from aneext._check.rules import rules, sources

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


if __name__ == "__main__":
    sys.exit(rewrite("checker.md", tables(), after=MARKER))
