"""The CPU's products through BLAS, which on a Mac is Accelerate, against its own kernels."""

from __future__ import annotations

import os
import subprocess
import sys
from functools import partial

from ... import _core
from ..._errors import Error
from .._synthetic import matmul
from .experiment import Bench, Case, Cases, Experiment, Reading, Skipped
from .timing import latency


def _rate(bench: Bench, isa: str, rows: int, size: int) -> Reading:
    """In a process of its own, since `ANEEXT_ISA` is read once."""
    code = f"from {__name__} import print_milliseconds as p; p({rows}, {size}, {bench.seconds}, "
    command = [sys.executable, "-c", f"{code}{bench.threads})"]
    environment = os.environ | {"ANEEXT_ISA": isa}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Error(f"it failed with ANEEXT_ISA={isa}: {done.stderr.strip()[-200:]}")
    milliseconds = float(done.stdout)
    return Reading(2 * rows * size**2 / milliseconds / 1e9, {"ms": milliseconds})


def print_milliseconds(rows: int, size: int, seconds: float, threads: int | None) -> None:
    print(latency(Bench("cpu", seconds, threads=threads), matmul(size, rows)).value)


def _cases(bench: Bench) -> Cases:
    if bench.device != "cpu":
        raise Skipped("it is of the CPU, so give --device cpu")
    isa, has_blas = _core.cpu_kernels()
    if not has_blas:
        raise Skipped("this build has no BLAS")
    size = bench.size(1024)
    for name in ("blas", isa):
        for rows in (64,) if bench.quick else (32, 64, 128, 512, 2048):
            yield Case(f"{name}, by {size}x{size}", rows, partial(_rate, bench, name, rows, size))


BLAS = Experiment("blas", "Does BLAS beat the CPU's own kernels?", "rows", "TFLOP/s", _cases)
