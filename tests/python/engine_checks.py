"""Builds small models, and runs them as the engine would."""

import re
from collections import Counter

import numpy as np

import aneext


def normal(*shape, scale=1.0, seed=0):
    """Values that fp16 holds exactly."""
    rng = np.random.default_rng([seed, *shape])
    return (rng.normal(size=shape) * scale).astype(np.float16).astype(np.float32)


def model(build, **inputs):
    """The graph of `build(g, *inputs)`, whose results are named y0, y1 and so on."""
    g = aneext.Graph()
    results = build(g, *(g.input(name, x.shape, x.dtype) for name, x in inputs.items()))
    for index, result in enumerate(results if isinstance(results, list | tuple) else [results]):
        g.output(f"y{index}", result)
    return g


def engine_ops(report):
    """How many ops of each kind the legalised program has."""
    kinds = Counter(re.findall(r"(?m)^[^=\n]*= (\w+)\(", report.mil))
    del kinds["const"]
    return kinds


def devices(report):
    return [segment.device for segment in report.segments]


def on_engine(build, chip="M1", **inputs):
    """The result under emulation, and the report, of a model that runs wholly on the engine."""
    g = model(build, **inputs)
    report = aneext.check(g, chip)
    assert devices(report) == ["ane"], report
    return aneext.compile(g, emulate=chip, guard=False, threads=1)(**inputs), report


def rules(report):
    return {rule for finding in report.findings for rule in finding.rules}
