"""Programs with NumPy answers, and other processes, for the tests of the engine backend."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import aneext

SHAPE = (1, 4, 3, 5)
X = np.random.default_rng(0).integers(-8, 9, SHAPE).astype(np.float16)


def weight(seed=0, shape=SHAPE):
    """Small integers, so that every result is exact in fp16."""
    return np.random.default_rng(seed + 1).integers(1, 9, shape).astype(np.float16)


def affine(seed=0, scale=None):
    g = aneext.Graph()
    x = g.input("x", SHAPE, "float16")
    g.output("y", x * (weight(seed) if scale is None else scale) + weight(seed + 1))
    return g


def compile_affine(seed=0, **options):
    return aneext.compile(affine(seed), **{"device": "ane", **options})


def is_right(program, seed=0):
    return np.array_equal(program(X), X * weight(seed) + weight(seed + 1))


class Layers:
    """Linear layers and additions in turn, named "op0" and on, whose results are exact in fp16.

    `marks` gives ops a first constant by which the double can tell them from their twins.
    """

    def __init__(self, ops, marks=None):
        rng = np.random.default_rng(ops)
        self.marks = marks or {}
        self.weights = [rng.permutation(np.diag(rng.choice([-1, 1], 32))) for _ in range(ops)]
        self.shifts = [rng.integers(-1, 2, (4, 32)[1 - i % 2 :]).astype(float) for i in range(ops)]
        for index, mark in self.marks.items():
            self.shifts[index].flat[0] = mark

    def kind(self, index):
        return "add" if index % 2 else "linear"

    def pattern(self, index):
        """For `Double.plant`."""
        return f"{'add' if index % 2 else 'conv'}={self.marks[index]}"

    def graph(self, batch=1):
        g = aneext.Graph()
        x = g.input("x", (batch, 4, 32), "float16")
        for i, (matrix, shift) in enumerate(zip(self.weights, self.shifts, strict=True)):
            if i % 2:
                x = g.add(x, shift, name=f"op{i}")
            else:
                x = g.linear(x, weight=matrix.astype(np.float16), bias=shift, name=f"op{i}")
        g.output("y", x)
        return g

    def is_right(self, program, batch=1):
        x = expected = np.random.default_rng(0).integers(-8, 9, (batch, 4, 32)).astype(np.float16)
        for i, (matrix, shift) in enumerate(zip(self.weights, self.shifts, strict=True)):
            expected = (expected if i % 2 else expected @ matrix.T) + shift
        return np.array_equal(program(x), expected)


def entries():
    return sorted(Path(os.environ["ANEEXT_CACHE_DIR"]).glob("programs/*"))


def age(note):
    two_days_ago = time.time() - 2 * 86400
    os.utime(note, (two_days_ago, two_days_ago))


class Counts:
    """The double's counters, since this object was made."""

    def __init__(self, double):
        self._double = double
        names = "compiles refusals loads unloads purges evaluations faults surface_locks"
        self._start = {name: double.count(name) for name in names.split()}

    def __getattr__(self, name):
        return self._double.count(name) - self._start[name]


_PRELUDE = """
import json, os, sys
import aneext
from double.control import Double
from engine_cases import *
double = Double() if os.environ.get("ANEEXT_DOUBLE") else None
def say(*values): print(json.dumps(values), flush=True)
"""


def start_python(code, **environment):
    """Runs `code` with this module's names, `double` and `say`."""
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(
        [sys.executable, "-c", _PRELUDE + code], env=variables, text=True, **pipes
    )


def finish(process):
    """The values of the process's last `say`."""
    output, errors = process.communicate(timeout=60)
    assert process.returncode == 0, errors
    return json.loads(output.splitlines()[-1])


def run_python(code, **environment):
    return finish(start_python(code, **environment))
