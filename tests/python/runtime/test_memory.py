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

MANY_EMULATED_SHAPES = """
g.output("y", g.linear(g.input("x", (None, 1024)), weight=np.ones((1024, 1024), np.float32)))
program = aneext.compile(g, emulate="M4", guard=False, threads=1)
for rows in range(1, 33):
    assert (program(np.ones((rows, 1024))) == 1024).all()
    if rows == 10:
        before = megabytes()
"""

RECOMPILING = """
x = g.input("x", (None, 8))
positions = g.range_1d(end=g.shape(x)[0], start=0, step=1)
g.output("y", x + g.gather(np.ones((400, 8), "f4"), positions))
program = aneext.compile(g, device="cpu", threads=1)
for call in range(4000):
    assert program(np.ones((300 + call % 40, 8), "f4"))[-1, -1] == 2
    if call == 100:
        before = megabytes()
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

MANY_SHAPES_OF_A_NORMALISED_CONV = """
ones = np.ones(1024, np.float32)
y = g.conv(g.input("x", (1, 1024, 1, None)), weight=np.ones((1024, 1024, 1, 1), np.float32))
g.output("y", g.batch_norm(y, mean=0 * ones, variance=4 * ones, epsilon=0.0))
program = aneext.compile(g, device="cpu")
for width in range(1, 33):
    assert (program(np.ones((1, 1024, 1, width))) == 512).all()
    if width == 1:
        before = megabytes()
"""

GROWING_CACHE = """
past = g.input("past", (None, 1024))
g.output("present", g.concat([g.softmax(past) * 1024, np.ones((1, 1024), np.float32)], 0))
program = aneext.compile(g, device="cpu")
cache = np.ones((1024, 1024), np.float32)
for call in range(40):
    cache = program(cache if call % 2 else cache.astype(np.float16))
    assert cache[::100, 0].tolist() == [1] * 11
    if call == 3:
        before = megabytes()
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


def growth_of(work):
    script = START + work + "print(megabytes() - before)"
    done = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True)
    return float(done.stdout)


@pytest.mark.parametrize(
    "work",
    [
        MANY_REQUESTS,
        MANY_SHAPES,
        MANY_LAYERS,
        MANY_EMULATED_SHAPES,
        MANY_SHAPES_OF_A_NORMALISED_CONV,
        GROWING_CACHE,
    ],
    ids=["scratch", "weights", "layers", "emulated weights", "scaled weights", "ports"],
)
def test_forty_users_of_four_megabytes_do_not_take_forty_times_that(work):
    assert growth_of(work) < 24


def test_compiling_the_same_shapes_again_takes_no_more_memory():
    assert growth_of(RECOMPILING) < 4
