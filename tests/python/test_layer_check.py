"""The check of the layer order finds what it is meant to find."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/check_layers.py"


@pytest.mark.parametrize(
    ("source", "header", "allowed"),
    [
        ("src/compiler/a.cpp", '"mil/ir.hpp"', True),
        ("src/mil/a.cpp", '"compiler/plan.hpp"', False),
        ("src/mil/a.cpp", '"../compiler/plan.hpp"', False),
        ("include/aneext/a.hpp", '"core/text.hpp"', False),
        ("src/bindings/a.cpp", "<pybind11/stl.h>", True),
        ("src/runtime/a.cpp", "<pybind11/stl.h>", False),
        ("src/backends/ane/a.mm", "<objc/runtime.h>", True),
        ("src/backends/cpu/a.cpp", "<objc/runtime.h>", False),
    ],
)
def test_an_include_is_judged_by_its_layer(source, header, allowed, tmp_path):
    (tmp_path / source).parent.mkdir(parents=True)
    (tmp_path / source).write_text(f"#include {header}\n")
    done = subprocess.run([sys.executable, SCRIPT, tmp_path], capture_output=True, text=True)
    assert (done.returncode == 0) == allowed
    assert (f"{source}:1:" in done.stderr) != allowed
