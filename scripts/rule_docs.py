"""Writes docs/rules.md from the compiler's table of rules. With --check, only compares."""

import sys
import textwrap

from generated_docs import rewrite

from aneext._check.rules import Rule, rules, sources

MARKER = "<!-- scripts/rule_docs.py writes this page from src/compiler/rules/rules.cpp. -->\n"

INTRODUCTION = """\
# The engine's rules

Apple does not document the Neural Engine, so aneext follows what [public projects](#sources) report
of it. Each report is a numbered rule, which [`check`](checker.md) and error messages cite, as in
R16. **aneext has checked none of them on hardware.**

A rule is *measured* if one of those projects measured it on hardware, *conflicting* if their
reports disagree, and *unconfirmed* otherwise. Where a chip is reported to give a wrong result,
aneext applies its workaround on every chip that was not measured to be free of the fault.

The rules name the ops of MIL, the text format that Apple's compiler reads. A *port* is an input or
output of an engine's program, and a *product* is a matrix product or a convolution."""

ABOUT_SOURCES = """\
`guide`, `forge` and `roof` have one author. They reach Apple's compiler through its `e5rt` runtime,
while aneext goes through `_ANEClient`. Their entries for M3 and M4 were mostly read from the
compiler's tables."""

# Each rule's title, under its topic in the index.
TOPICS = {
    "Programs and ports": {
        1: "The MIL version",
        2: "Port types",
        3: "Omitted parameters",
        4: "The weight format",
        5: "The number of weight files",
        6: "Port order",
        7: "Row padding",
        8: "Surface sizes",
        9: "An output that is an input",
        63: "Float literals",
    },
    "Which ops run": {
        10: "Products and pools",
        11: "Arithmetic",
        12: "Activations, norms and reductions",
        13: "Moving data",
        14: "Sine and cosine",
        15: "Resizing",
        16: "Gathering and sorting",
        17: "Missing functions",
        18: "Missing ops",
        19: "Ops that fail together",
        20: "Disputed refusals",
        21: "Unknown limits",
        68: "Padded axes",
        69: "Ops probed on four Macs",
        70: "Strides and dilation",
    },
    "Sizes": {
        22: "Static shapes",
        23: "Rank",
        24: "Height and width",
        25: "Channels",
        26: "Kernel size",
        27: "Total weights",
    },
    "Arithmetic": {
        28: "The range of fp16",
        29: "The range of products",
        30: "Exact integers",
        31: "No NaN",
        32: "Subnormals",
        33: "Errors of activations",
        34: "Overflow in exp and squares",
        64: "Fixed-point products",
        65: "Rounding of ties",
        66: "Interpolated functions",
        71: "The order of sums",
        72: "Winograd convolution",
    },
    "Silent faults": {
        35: "Attention's mask",
        36: "Log-sum-exp",
        37: "Softplus",
        38: "SiLU",
        39: "A factor after rounding",
        40: "Rounding to whole numbers",
        41: "Slices inside a row",
        42: "Joined slices",
        43: "Large inputs to int8 weights",
        44: "Hand-built norms",
        67: "Sigmoid gates",
    },
    "Compiling and running": {
        45: "Failed compiles",
        46: "Slow compiles",
        47: "Compiles in one process",
        48: "Waking from idle",
        49: "Keep-alive calls and panics",
        50: "One request at a time",
    },
    "Speed": {
        51: "The cost of a call",
        52: "Convolution in place of matmul",
        53: "On-chip memory",
        54: "Layout",
        55: "Weight traffic",
        56: "Compressed weights",
        57: "int8 products",
        62: "The cost model",
    },
    "Weights that change": {
        58: "Baked constants",
        59: "Weights as inputs",
        60: "Kernels as inputs",
        61: "Gradient underflow",
    },
}
TITLES = {f"R{number}": title for topic in TOPICS.values() for number, title in topic.items()}


def wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def citation(source: str) -> str:
    tag, _, issue = source.partition("#")
    if not issue:
        return f"`{tag}`"
    return f"[{source}](https://github.com/{sources()[tag].repository}/issues/{issue})"


def index() -> str:
    lines = []
    for topic, titles in TOPICS.items():
        links = " · ".join(f"[{title}](#r{number})" for number, title in titles.items())
        lines.append(f"- **{topic}:** {links}")
    return "\n".join(lines)


def entry(number: str, rule: Rule) -> str:
    items = [f"What aneext does: {rule.response}"]
    if rule.advice:
        items.append(f"What you can do: {rule.advice}")
    items.append(f"Evidence: {rule.grade}, from {', '.join(map(citation, rule.sources))}.")
    listed = "\n".join(wrap(f"- {item}", "  ") for item in items)
    return f"### {number}\n\n{wrap(f'**{TITLES[number]}.** {rule.fact}')}\n\n{listed}"


def source_table() -> str:
    lines = ["| Tag | Repository | Part | Hardware |", "|---|---|---|---|"]
    for tag, source in sources().items():
        link = f"[{source.repository}](https://github.com/{source.repository})"
        lines.append(f"| `{tag}` | {link} | {source.parts} | {source.hardware} |")
    return "\n".join(lines)


def page() -> str:
    entries = [entry(number, rule) for number, rule in rules().items()]
    parts = [INTRODUCTION, "## By topic", index(), "## By number", *entries]
    parts += ["## Sources", ABOUT_SOURCES, source_table()]
    return "\n" + "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    sys.exit(rewrite("rules.md", page(), after=MARKER))
