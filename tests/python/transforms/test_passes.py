"""One pass at a time, and the dumps that show them."""

import re
from pathlib import Path

import numpy as np
import pytest

import aneext
from aneext import _core
from engine_checks import model, normal

X, W, B = normal(2, 3, 8), normal(8, 8), normal(8)


def kinds_in(ir):
    return re.findall(r"(?m)^[^=\n]*= (\w+)\(", ir)


def after(passes, build, x=X):
    """The kinds of the ops that these passes alone leave."""
    module = _core.parse_without_weights(str(model(build, x=x)), "test")
    return kinds_in(_core.run_passes(module, passes.split(), "M4"))


def rotate_half(g, x, first=slice(4), second=slice(4, 8), sign=-1.0):
    return x * B + g.concat([x[..., second] * sign, x[..., first]], -1) * W[0]


def guarded(g, p, filler=0.0):
    return g.select(p != p, filler, p)


@pytest.mark.parametrize(
    ("passes", "build", "kinds"),
    [
        ("canonicalize", lambda g, x: g.relu(g.identity(g.cast(x, "fp32"))), ["relu"]),
        ("canonicalize", lambda g, x: g.linear(x, W) + B, ["linear"]),
        ("canonicalize", lambda g, x: g.linear(x, W, B) + B, ["linear", "add"]),
        ("canonicalize", lambda g, x: g.linear(x, W) + B * 1e9, ["linear", "add"]),
        ("canonicalize", lambda g, x: g.sigmoid(x) * x, ["sigmoid", "mul"]),
        ("raise", lambda g, x: g.sigmoid(x) * x, ["silu"]),
        ("raise", lambda g, x: g.cast(g.sigmoid(g.cast(x, "fp16")), "fp32") * x, ["silu"]),
        ("raise", lambda g, x: g.log(g.softmax(x), 0.0), ["log_softmax"]),
        ("raise", lambda g, x: g.log(g.softmax(x)), ["log_softmax", "maximum"]),
        ("raise", lambda g, x: g.log(g.softmax(x), 1e-6), ["softmax", "log"]),
        ("raise", lambda g, x: x - g.reduce_log_sum_exp(x, [1], True), ["log_softmax"]),
        ("raise", lambda g, x: g.softmax(g.select(B > 0, x, -np.inf)), ["masked_softmax"]),
        ("raise", lambda g, x: guarded(g, g.softmax(x @ W + B)), ["matmul", "masked_softmax"]),
        ("raise", lambda g, x: guarded(g, g.softmax(x), 1.0), ["softmax", "not_equal", "select"]),
        ("raise", rotate_half, ["rotary_embedding"]),
        (
            "hoist_scales",
            lambda g, x: g.softmax(g.linear(x, W) / 4.0),
            ["mul", "linear", "softmax"],
        ),
        ("hoist_scales", lambda g, x: g.linear(x, W / 16) / 4.0, ["linear", "real_div"]),
    ],
)
def test_a_pass_alone(passes, build, kinds):
    assert after(passes, build) == kinds


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: rotate_half(g, x, sign=1.0),
        lambda g, x: rotate_half(g, x, slice(4, 8), slice(4)),
        lambda g, x: rotate_half(g, x, slice(0, 8, 2), slice(1, 8, 2)),
        lambda g, x: g.exp(x) / g.reduce_sum(g.exp(x * 2.0), [-1], True),
        lambda g, x: (e := g.exp(x)) / g.reduce_sum(e, [-1]),
        lambda g, x: g.softmax(x - g.reduce_max(x, [0], True)),
        lambda g, x: x / g.sqrt(g.reduce_sum(x * x, [-1], True)),
        lambda g, x: x / (2.0 + g.exp(-x)),
    ],
)
def test_raise_leaves_a_near_miss_alone(build):
    assert after("raise", build, W) == after("", build, W)


def test_an_unknown_pass_is_named():
    with pytest.raises(aneext.InputError, match='there is no pass "lift"'):
        after("lift", lambda g, x: g.relu(x))


@pytest.mark.parametrize(
    ("options", "last", "kinds"),
    [
        ({"device": "cpu"}, "chain_elementwise", ["linear"]),
        ({"emulate": "M4", "guard": False}, "check_limits", ["transpose", "conv", "mul", "tanh"]),
    ],
)
def test_the_ir_is_dumped_after_each_pass(tmp_path, monkeypatch, options, last, kinds):
    g = model(lambda g, x: (y := g.linear(x, W) + B) * g.sigmoid(y), x=X)
    monkeypatch.setenv("ANEEXT_DUMP_IR", str(tmp_path / "ir"))
    aneext.compile(g, **options)
    dumps = {p.stem.partition("-")[2]: p.read_text() for p in sorted(tmp_path.glob("ir/*"))}
    assert next(iter(dumps)) == "specialize"
    assert kinds_in(dumps["specialize"]) == ["linear", "add", "sigmoid", "mul"]
    assert kinds_in(dumps["raise"]) == ["linear", "silu"]
    assert "weight = fp32(8, 8)" in dumps["raise"]
    assert set(kinds) <= set(kinds_in(dumps[last]))


def test_the_manual_shows_the_ir_as_it_is(tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs" / "architecture.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANEEXT_DUMP_IR", "")  # So that the example's own setting is undone.
    exec(re.search(r"(?s)```python\n(.*?)```", page)[1], {})
    dumps = {
        path.stem.partition("-")[2]: path.read_text() for path in sorted(tmp_path.glob("ir/*"))
    }
    assert [name for name in dumps if f"`{name}`" not in page] == []
    listings = re.findall(r"(?s)```text\n(.*?)```", page)
    assert len(listings) == 4
    every_dump = [path.read_text() for path in tmp_path.glob("ir/*")]
    for listing in listings:
        pattern = re.escape(listing).replace("…", ".*")
        assert any(re.fullmatch(pattern, dump) for dump in every_dump), listing
