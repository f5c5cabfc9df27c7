"""The manual's figures are the recorded ones, and only a full run replaces a record."""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import report

ROOT = Path(__file__).parents[2]


def test_the_page_is_what_the_records_give():
    command = [sys.executable, ROOT / "scripts" / "bench_docs.py", "--check"]
    assert subprocess.run(command, check=False).returncode == 0, "run scripts/bench_docs.py"


def headline_figures(page):
    """The numbers in the last column of the first table that ends in "Times as fast"."""
    rows = re.search(r"Times as fast *\|\n((?:\|.*\n)+)", (ROOT / page).read_text("utf-8"))[1]
    cells = (row.split("|")[-2] for row in rows.splitlines())
    return [number for cell in cells for number in re.findall(r"\d+(?:\.\d+)?", cell)]


def test_the_readme_has_the_figures_of_the_summary():
    assert headline_figures("README.md") == headline_figures("docs/benchmarks.md") != []


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "RESULTS", tmp_path)
    monkeypatch.delenv("ANEEXT_DOUBLE", raising=False)

    def benchmark(*options):
        monkeypatch.setattr(sys, "argv", ["bench/tiny.py", *options])
        parser = argparse.ArgumentParser()
        parser.add_argument("--rounds")
        results = report.Report(report.parse_args(parser), ["numpy"])
        units = {"Model": "text", "Time": "s", "Peak": "B"}
        results.table("Tiny", units, [["a", np.float32(0.0125), np.int64(3e6)], ["b", 2, None]])
        results.save()

    return benchmark


def test_a_record_has_numbers_and_says_how_they_were_made(run, tmp_path, capsys):
    run("--record")
    record = json.loads((tmp_path / "tiny.json").read_text())
    assert record["command"] == "python bench/tiny.py"
    assert record["software"]["numpy"] == np.__version__
    assert record["tables"][0]["rows"] == [
        {"Model": "a", "Time": 0.0125, "Peak": 3_000_000},
        {"Model": "b", "Time": 2},
    ]
    assert "| a     | 12.5 ms | 3 MB |\n| b     |     2 s |      |\n" in capsys.readouterr().out


def test_a_partial_run_is_saved_only_where_it_is_asked_to_be(run, tmp_path):
    run()
    with pytest.raises(SystemExit):
        run("--record", "--rounds", "1")
    run("--rounds", "1", "--output", str(tmp_path / "mine.json"))
    assert [path.name for path in tmp_path.iterdir()] == ["mine.json"]
    assert "--rounds 1" in json.loads((tmp_path / "mine.json").read_text())["command"]
