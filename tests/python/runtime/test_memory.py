"""Requests and specialisations share what is large."""

import subprocess
import sys

import pytest

# Peak memory belongs to a process, so each measurement gets its own.
START = """
import resource, sys
import numpy as np
import aneext

def megabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if sys.platform == "darwin":
        return peak / 2**20
    # Linux's ru_maxrss starts from the parent's.
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024

g = aneext.Graph()
"""

MANY_REQUESTS = """
x = g.input("x", (1024, 1))
g.output("y", g.reduce_max(g.softmax(x * g.transpose(x, perm=[1, 0])), axes=[0]))
program = aneext.compile(g, device="cpu")
requests = [program.request() for _ in range(40)]
program.warm_up()
before = megabytes()
for request in requests:
    request.run()
    assert request.outputs["y"][0] == 1 / 1024
"""

MANY_SHAPES = """
g.output("y", g.linear(g.input("x", (None, 1024)), weight=np.ones((1024, 1024), np.float32)))
program = aneext.compile(g, device="cpu")
program(np.ones((1, 1024)))
before = megabytes()
fixed = [program.specialize({"x": (rows, 1024)}) for rows in range(2, 22)]
for rows in range(2, 22):
    assert (program(np.ones((rows, 1024))) == 1024).all()
"""

MANY_LAYERS = """
x = g.input("x", (1024, 1))
y = x * x.T
for _ in range(40):
    y = g.softmax(y) + y
g.output("y", g.reduce_max(y))
program = aneext.compile(g, device="cpu")
before = megabytes()
assert program(np.zeros((1024, 1))) == 40 / 1024
"""


@pytest.mark.parametrize(
    "work", [MANY_REQUESTS, MANY_SHAPES, MANY_LAYERS], ids=["scratch", "weights", "layers"]
)
def test_forty_users_of_four_megabytes_do_not_take_forty_times_that(work):
    script = START + work + "print(megabytes() - before)"
    grown = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True)
    assert float(grown.stdout) < 24
