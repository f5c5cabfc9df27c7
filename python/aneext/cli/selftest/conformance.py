"""What aneext promises, on the engine against the CPU. Any miss here is a fault."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from ..._core import Event
from ..._program import compile
from ...graph import Graph
from .._synthetic import SHAPE, graph, kernel, values
from .check import Observation, Observations, check
from .trials import compare, on_engine, trial

ODD_SHAPE = (1, 3, 5, 7)


def _affine() -> Graph:
    return graph(lambda g, x: x * 2 + 1, ODD_SHAPE)


def _unordered_ports() -> Graph:
    g = Graph()
    z, a, m = (g.input(name, ODD_SHAPE, "float16") for name in "zam")
    g.output("y2", z - a)
    g.output("y", a * m)
    g.output("b", g.reduce_sum(m, axes=[1], keep_dims=True))
    return g


def _attention(g: Graph, q: Any, k: Any, v: Any) -> Any:
    return g.matmul(g.softmax(g.matmul(q, k, transpose_y=True) * 0.25, axis=-1), v)


@check("evaluation", "Does one small program give the right answer?", required=True)
def evaluation() -> Observations:
    yield trial("x * 2 + 1", _affine(), verbatim=False)


@check("conformance", "Do common layers match the CPU?", required=True)
def conformance() -> Observations:
    programs = {
        "1x1 conv": graph(lambda g, x: g.conv(x, weight=kernel(8, 16, 1, 1), bias=values(8))),
        "3x3 conv": graph(
            lambda g, x: g.conv(x, weight=kernel(4, 3, 3, 3), pad_type="same"), ODD_SHAPE
        ),
        "linear, fp32 ports": graph(
            lambda g, x: g.linear(x, weight=kernel(10, 33)), (5, 33), dtype="float32"
        ),
        "matmul": graph(lambda g, a, b: g.matmul(a, b), (2, 6, 20), (2, 20, 9)),
        "attention": graph(_attention, *[(1, 2, 12, 16)] * 3),
        "layer norm": graph(lambda g, x: g.layer_norm(x, axes=[-1]), (1, 9, 48)),
        "activations": graph(lambda g, x: g.gelu(x) + g.sigmoid(x) + g.silu(x) + g.tanh(x)),
        "pooling": graph(
            lambda g, x: g.max_pool(x, kernel_sizes=[2, 2], strides=[2, 2], pad_type="valid")
        ),
        "reduction": graph(lambda g, x: g.reduce_mean(x * x, axes=[2, 3]), ODD_SHAPE),
        "slice and concat": graph(lambda g, x: g.concat([x[..., 19:], x[..., 3:9]], axis=3)),
        "transpose": graph(lambda g, x: g.transpose(g.relu(x), perm=[0, 3, 1, 2]), ODD_SHAPE),
        "ports out of order": _unordered_ports(),
    }
    for subject, program in programs.items():
        yield trial(subject, program, verbatim=False)


@check("requests", "Do carried tensors, parameters, the queue and events work?", required=True)
def requests() -> Observations:
    x, w = values(*ODD_SHAPE), values(*ODD_SHAPE)
    with on_engine(graph(lambda g, x, h: x + h, ODD_SHAPE, ODD_SHAPE)) as program:
        request = program.request(carry={"y": "x1"})
        request.inputs["x"][...] = x
        for _ in range(3):
            request.run()
        yield compare("carry", list(request.states.values()), [x * 3])

    with on_engine(graph(lambda g, x: x * g.parameter("w", -w), ODD_SHAPE)) as program:
        program.set_parameters({"w": w})
        yield compare("parameter", [program(x)], [x * w])

    with on_engine(_affine()) as program, program.queue(depth=8) as queue:
        batches = [values(*ODD_SHAPE) for _ in range(32)]
        yield compare("queue", list(queue.map(batches)), [batch * 2 + 1 for batch in batches])

        start, done = Event(), Event()
        future = queue.submit(x, wait=(start, 1), signal=(done, 1))
        early = done.wait(1, timeout=0.05)
        start.signal(1)
        if early or not done.wait(1, timeout=10):
            yield Observation("events", "wrong", "it ran too early" if early else "it never ran")
        else:
            yield compare("events", [future.result()], [x * 2 + 1])


@check("cache", "Does a second compile come from Apple's cache?", required=True)
def cache() -> Observations:
    source = graph(lambda g, x: g.conv(x, weight=kernel(8, 16, 1, 1)))
    x = values(*SHAPE)
    with compile(source, device="ane", guard=False) as program:
        first = program(x)
    with compile(source, device="ane", guard=False) as program:
        same = np.array_equal(program(x), first)
        yield Observation("same result", "correct" if same else "wrong")
        yield Observation("no compile", "correct" if program.stats.cache_hit else "wrong")


@check("in-memory", "Does the in-memory route work?")
def in_memory() -> Observations:
    os.environ["ANEEXT_ROUTE"] = "memory"
    yield trial("conv", graph(lambda g, x: g.conv(x, weight=kernel(8, 16, 1, 1))))
