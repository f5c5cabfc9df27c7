"""Small fp16 graphs, run as a chip would run them."""

import numpy as np

import aneext

CHIPS = ["M1", "M2", "M3", "M4", "M5"]


def half(values):
    return np.array(values, np.float16)


def emulate(build, chip, *inputs, verbatim):
    """`build(g, *values)` on the chip: as written, or after aneext's rewrites."""
    arrays = [half(values) for values in inputs]
    g = aneext.Graph()
    g.output("y", build(g, *(g.input(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays))))
    program = aneext.compile(g, emulate=chip, guard=False, verbatim=verbatim)
    # A cure must work on the engine, and not by leaving it.
    assert [segment.reason.startswith(f"emulates the {chip}") for segment in program.placement] == [
        True
    ]
    return program(*arrays).astype(np.float64)
