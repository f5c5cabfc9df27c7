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
        ("src/transforms/a.cpp", '"mil/ir.hpp"', True),
        ("src/transforms/a.cpp", '"backends/backend.hpp"', False),
        ("src/backends/cpu/fusion/a.cpp", '"transforms/rewriter.hpp"', True),
        ("src/backends/cpu/kernels/image/a.cpp", '"backends/cpu/plan/planner.hpp"', True),
        ("src/backends/cpu/plan/a.cpp", '"backends/cpu/kernels/registry.hpp"', False),
        ("src/backends/cpu/microkernels/a.cpp", '"backends/cpu/plan/planner.hpp"', False),
        ("src/backends/cpu/plan/a.cpp", '"backends/cpu/backend.hpp"', False),
        ("src/backends/cpu/backend.cpp", '"backends/emulator/passes.hpp"', False),
        ("src/backends/emulator/a.cpp", '"backends/cpu/backend.hpp"', True),
        ("src/backends/ane/a.cpp", '"backends/emulator/backend.hpp"', True),
        ("src/backends/ane/driver/a.cpp", '"backends/ane/cache/settings.hpp"', False),
        ("src/backends/ane/a.cpp", '"backends/registry.hpp"', False),
        ("src/backends/registry.cpp", '"backends/ane/backend.hpp"', True),
        ("src/runtime/a.cpp", '"backends/registry.hpp"', True),
        ("src/runtime/a.cpp", '"backends/ane/backend.hpp"', False),
        ("src/compiler/a.cpp", '"backends/cpu/backend.hpp"', False),
        ("src/bindings/diagnostics.cpp", '"backends/ane/backend.hpp"', True),
    ],
)
def test_an_include_is_judged_by_its_layer(source, header, allowed, tmp_path):
    assert_verdict(source, f"#include {header}", allowed, tmp_path)


@pytest.mark.parametrize(
    ("source", "line", "allowed"),
    [
        ("src/runtime/a.cpp", "backends::cpu::load(function);", False),
        ("src/runtime/a.cpp", "namespace engine = backends::ane;", False),
        ("src/backends/layout.cpp", "cpu::active_isa();", False),
        ("src/backends/registry.hpp", "using cpu::evaluate;", False),
        ("src/runtime/a.cpp", "Plane::load(Device::Cpu);  // As cpu::load does.", True),
        ("src/backends/ane/a.cpp", "cpu::backend();", True),
        ("src/bindings/diagnostics.cpp", "backends::ane::status();", True),
    ],
)
def test_only_the_list_and_the_diagnostics_name_a_backend(source, line, allowed, tmp_path):
    assert_verdict(source, line, allowed, tmp_path)


def assert_verdict(source, line, allowed, tmp_path):
    (tmp_path / source).parent.mkdir(parents=True)
    (tmp_path / source).write_text(f"{line}\n")
    done = subprocess.run([sys.executable, SCRIPT, tmp_path], capture_output=True, text=True)
    assert (done.returncode == 0) == allowed
    assert (f"{source}:1:" in done.stderr) != allowed
