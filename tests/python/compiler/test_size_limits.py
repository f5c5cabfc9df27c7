"""Axes that are too long for the engine, and weights that are too large."""

import re

import numpy as np
import pytest
import torch

import aneext
from engine_checks import devices, engine_ops, model, normal, on_engine
from mil_text import blob, program
from random_graphs import assert_close


def longest_side(report):
    shapes = re.findall(r"tensor<fp16, \[\d+, \d+, (\d+), (\d+)\]>", report.mil)
    return max(int(side) for shape in shapes for side in shape)


@pytest.mark.parametrize("chip", ["M1", "M4", "M5"])
def test_a_vocabulary_is_tiled(chip):
    x, weight, bias = normal(1, 3, 8), normal(32000, 8), normal(32000)
    y, report = on_engine(lambda g, x: g.softmax(g.linear(x, weight, bias)), chip, x=x)
    assert engine_ops(report)["conv"] == 2
    assert (longest_side(report) <= 16384) == (chip != "M5")
    assert_close(y, torch.tensor(x @ weight.T + bias).softmax(-1))


@pytest.mark.parametrize("sides", [(20000, 3, 2), (3, 20000, 2), (3, 2, 20000)])
@pytest.mark.parametrize("flipped", [False, True])
def test_each_side_of_a_product_is_tiled(sides, flipped):
    rows, depth, columns = sides
    x, y = normal(rows, depth), normal(depth, columns, scale=depth**-0.5)
    feed = {"x": x.T, "y": y.T} if flipped else {"x": x, "y": y}
    product, report = on_engine(lambda g, x, y: g.matmul(x, y, flipped, flipped), **feed)
    assert engine_ops(report)["matmul"] == 2
    assert longest_side(report) <= 16384
    assert_close(product, x @ y, 0.003)


def test_long_audio_is_convolved_in_pieces():
    x, weight = normal(1, 2, 40000), normal(3, 2, 5)
    y, report = on_engine(lambda g, x: g.conv(x, weight, pad_type="custom", pad=[2, 2]), x=x)
    assert longest_side(report) <= 16384
    assert_close(y, torch.conv1d(torch.tensor(x), torch.tensor(weight), padding=2), 0.002)


def test_only_the_join_of_a_vocabulary_past_the_channels_is_on_the_cpu(engine):
    x, weight = normal(2, 8), normal(70000, 8)
    g = model(lambda g, x: g.linear(x, weight), x=x)
    report = aneext.check(g, "M1")
    assert (devices(report), report.engine_share) == (["ane", "cpu"], 1)
    assert_close(aneext.compile(g, device=engine, allow_cpu=True)(x), x @ weight.T, 0.002)


def test_an_axis_held_as_channels_is_still_a_port_without_a_copy(engine):
    x = normal(2, 3, 20000).astype(np.float16)
    compiled = aneext.compile(model(lambda g, x: g.relu(x), x=x), device=engine)
    assert compiled.inputs["x"].zero_copy
    np.testing.assert_array_equal(compiled(x), x.clip(0))


@pytest.mark.parametrize(
    ("shape", "chip", "verdict"),
    [
        ((1, 20000, 1, 20000), "M1", "cpu"),
        ((1, 20000, 1, 20000), "M4", "uncertain"),
        ((1, 20000, 1, 20000), "M5", "accepted"),
        ((2, 1, 2, 2, 2, 2), "M5", "rewritten"),
        ((2, 2, 2, 2, 2, 2), "M5", "cpu"),
        ((0, 3), "M5", "cpu"),
    ],
)
def test_the_verdict_on_a_shape(shape, chip, verdict):
    g = aneext.Graph()
    g.output("y", g.relu(g.input("x", shape)))
    assert aneext.check(g, chip).verdict == verdict


def test_a_program_is_split_at_the_weight_limit():
    row, matrix = "tensor<fp16, [1, 16384]>", "tensor<fp16, [16384, 16384]>"
    body = "".join(
        f"{matrix} w{i} = const()[val = {matrix}({blob(64 + i)})];\n"
        f"{row} x{i + 1} = linear(x = x{i}, weight = w{i});\n"
        for i in range(7)
    )
    report = aneext.check(program(body, f"{row} x0", "x7"))
    assert [segment.multiply_adds // 16384**2 for segment in report.segments] == [3, 3, 1]
    assert devices(report) == ["ane"] * 3
    assert "R27" in report.segments[1].reason
