"""Writes docs/benchmarks.md from bench/results and the benchmarks' docstrings.

With --check, only compares.
"""

import ast
import json
import sys
import textwrap
from pathlib import Path
from typing import Any

from generated_docs import rewrite

BENCH = Path(__file__).resolve().parents[1] / "bench"
sys.path.append(str(BENCH))
from report import RESULTS, VERSION, markdown  # noqa: E402

MARKER = "<!-- scripts/bench_docs.py writes everything below. -->\n"

INTRODUCTION = """
These are the recorded results of the scripts in `bench/`. No figure is from a Neural Engine or a
Mac: [`aneext bench`](cli.md#bench) measures yours. [Performance](performance.md) explains where the
CPU backend's speed comes from.

Contenders take turns, so that a slow spell of the machine falls on them all. Times are medians
unless a section says otherwise, and "times as fast" is against the fastest peer. On a virtual
machine with a shared host, a ratio can move by 5% or more between runs, and by much more for short
runs on two threads.

`make bench` installs the peers, runs everything, and writes `bench/results/` and this page. A
script that you run yourself only prints, unless you pass `--record`, which allows no other option,
or `--output FILE`. Its `--help` lists the options for a shorter run.
"""

HEADINGS = {
    "families": "Architectures",
    "models": "Trained models",
    "llm": "Language models",
    "shapes": "New shapes",
    "staged": "Shapes that depend on values",
    "matmul": "Single products",
    "overhead": "Call overhead",
    "training": "Training",
    "from_pytorch": "From a PyTorch module",
    "compiler": "Compile time",
    "emulation": "Emulation",
    "engine_bytes": "Bytes written",
    "limits": "Refusing oversized input",
}

# The work, the peer, and where its ratio is: the benchmark, the table and the row's first cell.
BOTH = "ONNX Runtime and OpenVINO"
SUMMARY = [
    ("Architectures in fp32", BOTH, "families", "Latency on 2 threads", "Geometric mean in fp32"),
    ("MiniLM in int8", BOTH, "families", "Latency on 2 threads", "MiniLM, int8"),
    ("SmolLM2 in Q4_0, prefill", "llama.cpp", "llm", "Prefill on 2 threads", "Q4_0"),
    ("SmolLM2 in Q4_0, decoding", "llama.cpp", "llm", "Decoding on 2 threads", "Q4_0"),
    ("Calling a tiny program", "ONNX Runtime", "overhead", "One call", "`program(x)`"),
    ("The same, with bound arrays", "ONNX Runtime", "overhead", "One call", "`request.run()`"),
]


def load(name: str) -> Any:
    path = RESULTS / f"{name}.json"
    results = json.loads(path.read_text(encoding="utf-8"))
    if results["version"] != VERSION:
        sys.exit(f"{path} has version {results['version']}, not {VERSION}: record it again")
    return results


def times_as_fast(name: str, title: str, label: str) -> float:
    for table in load(name)["tables"]:
        for row in table["rows"]:
            if table["title"] == title and row.get(next(iter(table["units"]))) == label:
                return float(row["Times as fast"])
    sys.exit(f'{name}.json has no row "{label}" in a table "{title}"')


def summary() -> str:
    text = "## Summary\n\nThe models run on two threads, with the same weights as the peer.\n\n"
    text += "| Work | Against | Times as fast |\n|---|---|--:|\n"
    for work, peer, *place in SUMMARY:
        ratio = times_as_fast(*place)
        text += f"| {work} | {peer} | {ratio:.{2 if ratio < 10 else 0}f} |\n"
    return text


def section(name: str) -> str:
    method = ast.get_docstring(ast.parse((BENCH / f"{name}.py").read_text(encoding="utf-8")))
    text = f"## {HEADINGS[name]}\n\n{method}\n\n"
    if not (RESULTS / f"{name}.json").exists():
        return f"{text}No run of `bench/{name}.py` has been recorded.\n"
    results = load(name)
    software = ", ".join(f"{package} {version}" for package, version in results["software"].items())
    setting = textwrap.fill(f"Machine: {results['machine']}. Software: {software}.", 100)
    text += f"```sh\n{results['command']}\n```\n\n{setting}\n\n"
    return text + "\n".join(map(markdown, results["tables"]))


if __name__ == "__main__":
    if unlisted := {path.stem for path in RESULTS.glob("*.json")} - set(HEADINGS):
        sys.exit(f"HEADINGS lacks {', '.join(sorted(unlisted))}")
    page = "\n".join([INTRODUCTION, summary(), *map(section, HEADINGS)])
    sys.exit(rewrite("benchmarks.md", page, after=MARKER))
