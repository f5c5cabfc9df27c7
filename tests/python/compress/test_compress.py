"""`aneext.compress` on small models, against NumPy on the original weights."""

import io
import json
import re
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aneext
from aneext.cli import main
from engine_checks import devices, engine_ops, model
from unproven_forms import assert_proven

# What rounding normal weights to each form costs, with some room, and the bits that each takes.
ERRORS = {"float16": 0.0005, "int8": 0.012, "palette4": 0.13, "int4": 0.13}
BITS = {"float16": 16, "int8": 8, "palette4": 4, "int4": 4.5}
STREAMED = {"int8": "constexpr_affine_dequantize", "palette4": "constexpr_lut_to_dense"}
each_method = pytest.mark.parametrize("method", ERRORS)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


W, X = normal(96, 128) / 8, normal(24, 128)


def error(found, expected):
    assert found.shape == expected.shape
    return np.linalg.norm(found.astype("f8") - expected) / np.linalg.norm(expected.astype("f8"))


def on_cpu(source, **options):
    return aneext.compile(source, device="cpu", threads=1, **options)


def emulated(graph, chip, x, samples):
    """The answer of the emulated engine, with no help from the CPU."""
    program = aneext.compile(graph, emulate=chip, samples=samples)
    y = program(x)
    assert [part.reason.startswith(f"emulates the {chip}") for part in program.placement] == [True]
    assert program.stats.cpu_runs == 0
    return y


def layer(weight=W, x=X):
    return model(lambda g, x: g.linear(x, g.constant(weight, name="w")), x=x)


def saved_bits(source, folder, count):
    on_cpu(source).save(folder)
    return 8 * (folder / "weights/weight.bin").stat().st_size / count


IDS = np.arange(96, dtype=np.int32)[::-1]
IMAGE = X.T.reshape(1, 128, 4, 6)
# How each reads W, its input, and its result.
READERS = {
    "linear": (lambda g, x: g.linear(x, W), X, X @ W.T),
    "linear of fp16": (lambda g, x: g.linear(x, W), X.astype("f2"), X @ W.T),
    "matmul": (lambda g, x: g.matmul(x, W.T), X, X @ W.T),
    "transposed": (lambda g, x: g.matmul(x, W, transpose_y=True), X, X @ W.T),
    "transpose op": (lambda g, x: g.matmul(x, g.constant(W).T), X, X @ W.T),
    "linear of a transpose": (lambda g, x: g.linear(x, g.constant(W.T).T), X, X @ W.T),
    "on the left": (lambda g, x: g.matmul(W, x), X.T, W @ X.T),
    "left, transposed": (lambda g, x: g.matmul(W.T, x, transpose_x=True), X.T, W @ X.T),
    "batched": (lambda g, x: g.matmul(x, W.T[None]), X[None], (X @ W.T)[None]),
    "computed": (
        lambda g, x: g.linear(x, g.constant(W.ravel()).reshape(96, 128) * 2),
        X,
        X @ W.T * 2,
    ),
    "conv": (lambda g, x: g.conv(x, W[..., None, None]), IMAGE, (W @ X.T).reshape(1, 96, 4, 6)),
    "conv with taps": (
        lambda g, x: g.conv(x, W.reshape(96, 32, 2, 2)),
        X.reshape(24, 32, 2, 2),
        (X @ W.T)[..., None, None],
    ),
    "conv_transpose": (
        lambda g, x: g.conv_transpose(x, W.T[..., None, None]),
        IMAGE,
        (W @ X.T).reshape(1, 96, 4, 6),
    ),
    "table": (lambda g, x: g.gather(W, x), IDS, W[::-1]),
    "tied": (lambda g, x: g.matmul(g.gather(w := g.constant(W), x), w.T), IDS, W[::-1] @ W.T),
    "in a branch": (
        lambda g, x: g.cond(g.reduce_max(x) > 0, lambda: g.linear(x, W), lambda: x[:, :96]),
        X,
        X @ W.T,
    ),
    "recurrent": (
        lambda g, x: g.rnn(x, np.zeros((2, 8), "f4"), W.reshape(8, -1), np.eye(8))[1],
        X.reshape(1, 2, -1) / 8,
        np.tanh(X.reshape(2, -1) / 8 @ W.reshape(8, -1).T),
    ),
}


@each_method
@pytest.mark.parametrize("reader", READERS)
def test_each_reader_gets_one_small_copy_of_its_weight(reader, method, tmp_path):
    build, x, expected = READERS[reader]
    graph = aneext.compress(model(build, x=x), method)
    assert saved_bits(graph, tmp_path, W.size) < BITS[method] + 0.7
    y = on_cpu(tmp_path)(x)
    assert y.dtype == (x.dtype if x.dtype.kind == "f" else np.float32)
    assert error(y, expected) < ERRORS[method]


@pytest.mark.parametrize("samples", [None, [X]], ids=["guarded", "sampled"])
@pytest.mark.parametrize(("method", "chip"), [("int8", "M4"), ("int8", "M5"), ("palette4", "M1")])
def test_the_engine_streams_both_layers(method, chip, samples):
    second = normal(96, 64) / 8
    source = model(lambda g, x: g.matmul(g.relu(g.linear(x, W)), second), x=X)
    graph = aneext.compress(source, method)
    report = assert_proven(graph, chip, samples=samples)
    assert devices(report) == ["ane"]
    assert engine_ops(report)[STREAMED[method]] == 2
    y = emulated(graph, chip, X, samples)
    assert error(y, np.maximum(X @ W.T, 0) @ second) < 1.5 * ERRORS[method]
    assert error(y, on_cpu(graph)(X)) < 0.002


@pytest.mark.parametrize("reader", ["linear", "matmul", "turned", "also added", "both ways"])
def test_a_few_large_columns_do_not_coarsen_int8(reader):
    weight = W * np.float32([12 if column == 7 else 1 for column in range(128)])
    x = X * (np.arange(128) != 7)

    def build(g, x):
        w = g.constant(weight.T if reader == "matmul" else weight)
        y = g.matmul(x, w) if reader == "matmul" else g.linear(x, w)
        if reader == "also added":
            return [y, x[:1] + w]
        return g.matmul(x, w.T) if reader == "turned" else y

    def both_ways(g, x):
        return [g.linear(x, w := g.constant(weight)), g.matmul(x[:, :96], w)]

    graph = aneext.compress(model(both_ways if reader == "both ways" else build, x=x), "int8")
    y, *others = on_cpu(graph).run({"x": x}).values()
    if reader == "both ways":
        assert error(others[0], x[:, :96] @ weight) < 2 * ERRORS["int8"]
        return
    assert error(y, x @ weight.T) < ERRORS["int8"]
    assert error(on_cpu(graph).run({"x": X})["y0"], X @ weight.T) < ERRORS["int8"]
    if others:
        assert error(others[0] - x[:1], weight) < ERRORS["int8"]
    else:
        assert engine_ops(aneext.check(graph, "M5"))[STREAMED["int8"]] == 1
        assert error(emulated(graph, "M5", x, None), x @ weight.T) < ERRORS["int8"]


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(list(ERRORS)), st.integers(1, 70), st.integers(0, 40), st.integers(-12, 12))
@pytest.mark.filterwarnings("ignore:not compressed")
def test_any_shape_and_magnitude_gives_a_close_result(method, rows, extra, exponent):
    weight = normal(rows, 2048 // rows + 1 + extra) * np.float32(10.0**exponent)
    x = normal(64, weight.shape[1])
    y = on_cpu(aneext.compress(layer(weight, x), method))(x)
    # A row that has no blocks shares one scale.
    assert error(y, x.astype("f8") @ weight.T) < 1.4 * ERRORS[method]


@each_method
def test_names_parameters_and_states_stay(method):
    g = aneext.Graph()
    x, gain = g.input("x", ("rows", 128)), g.input("gain", ("rows", 1))
    state = g.state("total", (1, 96), "float32")
    g.output("before", g.read_state(state))
    g.output("exact", g.linear(x, g.parameter("p", W)))
    g.write_state(state, g.reduce_sum(g.linear(x * gain, W), [0], keep_dims=True))
    ones = np.ones((24, 1), "f4")
    samples = [(X, ones), {"x": X[:2], "gain": ones[:2], "total": np.ones((1, 96))}]
    program = on_cpu(aneext.compress(g, method, samples))
    with pytest.raises(aneext.InputError, match='"rows"'):
        program(X, ones[:1])
    program.set_parameters({"p": 2 * W})
    request = program.request(bind={"x": X, "gain": ones})
    request.run()
    assert error(np.asarray(request.outputs["exact"]), X @ W.T * 2) < 1e-6
    total = np.asarray(request.states["total"])
    assert 1e-5 < error(total, (X @ W.T).sum(0, keepdims=True)) < ERRORS[method]


def test_a_pytorch_module_is_exported_on_the_samples(tmp_path):
    import torch

    module = torch.nn.Linear(128, 96, bias=False).eval()
    module.weight.data = torch.from_numpy(W)
    graph = aneext.compress(module, "int8", [(torch.from_numpy(X),)])
    assert saved_bits(graph, tmp_path, W.size) < 8.5
    assert error(on_cpu(graph)(X), X @ W.T) < ERRORS["int8"]


def test_the_options_that_a_graph_cannot_keep_are_named():
    g = aneext.Graph()
    g.output("y", g.linear(g.input("x", ("rows", 128)), W))
    program = on_cpu(g, buckets={"rows": (8, 32)}, cpu_ops=["linear"])
    with pytest.warns(RuntimeWarning, match=r"buckets=\{'rows': \[8, 32\]\}, cpu_ops"):
        graph = aneext.compress(program, "int8")
    assert error(on_cpu(graph, buckets={"rows": (8, 32)})(X), X @ W.T) < ERRORS["int8"]


@each_method
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_a_weight_that_is_not_finite_is_left_and_named(method, bad):
    weight = W.copy()
    weight[3, 5] = bad
    with pytest.warns(RuntimeWarning, match="NaN or infinity: w"):
        graph = aneext.compress(layer(weight), method)
    np.testing.assert_allclose(on_cpu(graph)(X), X @ weight.T, atol=1e-5)


@pytest.mark.parametrize("gain", [1e6, 1e-7])
def test_float16_leaves_what_it_cannot_hold(gain):
    with pytest.warns(RuntimeWarning, match="outside the range of fp16: w"):
        graph = aneext.compress(layer(W * gain), "float16")
    assert error(on_cpu(graph)(X), X @ W.T * gain) < 1e-6


@pytest.mark.parametrize("method", ["int8", "palette4"])
@pytest.mark.parametrize(("weights", "inputs"), [(1e6, 1e-4), (1e-7, 1e4)])
def test_weights_outside_fp16_are_rescaled_and_still_stream(method, weights, inputs):
    graph, x = aneext.compress(layer(W * weights), method), X * inputs
    assert engine_ops(aneext.check(graph, "M5", samples=[x]))[STREAMED[method]] == 1
    assert error(emulated(graph, "M5", x, [x]), x @ W.T * weights) < ERRORS[method]


@each_method
@pytest.mark.parametrize("table", [np.tri(64), np.tri(64) * -1e9, np.arange(4096).reshape(64, 64)])
@pytest.mark.filterwarnings("ignore:not compressed")
def test_masks_and_indices_stay_exact(method, table):
    ids = np.arange(64, dtype=np.int32)
    graph = aneext.compress(model(lambda g, x: g.gather(table.astype("f4"), x), x=ids), method)
    np.testing.assert_array_equal(on_cpu(graph)(ids), table)


@pytest.mark.parametrize(
    ("first", "second", "bits"),
    [
        *((method, method, bits) for method, bits in BITS.items()),
        ("palette4", "int8", 4),
        ("int8", "float16", 8),
        ("int8", "palette4", 4),
        ("float16", "int4", 4.5),
        ("int4", "int8", 8),  # The engine would expand blocks.
    ],
)
def test_a_compressed_weight_changes_only_to_shrink_or_to_stream(first, second, bits, tmp_path):
    once = aneext.compress(layer(), first)
    twice = aneext.compress(once, second)
    assert bits <= saved_bits(twice, tmp_path, W.size) < bits + 0.5
    change = error(on_cpu(twice)(X), on_cpu(once)(X))
    assert change == 0 if bits == BITS[first] else 0 < change < ERRORS[second]


@pytest.mark.parametrize("method", ["int8", "palette4", "int4"])
def test_samples_spare_the_sensitive_layer_and_report_the_error(method, capsys):
    gains = [1, 1, 30, 1, 1]
    weights = [normal(96, 128, seed=seed) for seed in range(5)]

    def build(g, x):
        parts = [g.linear(x, g.constant(w, name=f"w{i}")) * gains[i] for i, w in enumerate(weights)]
        return sum(parts[1:], parts[0])

    expected = X @ sum(gain * w for gain, w in zip(gains, weights, strict=True)).T
    found = error(on_cpu(aneext.compress(model(build, x=X), method, [X]))(X), expected)
    assert found < ERRORS[method] / 8
    line = capsys.readouterr().err
    sizes = re.search(
        r"4 of 5 weights, 0.246 MB to (\S+) MB; .* (\S+)% off .*precision: w2\n", line
    )
    assert float(sizes[2]) == pytest.approx(100 * found, abs=0.006)
    assert float(sizes[1]) == pytest.approx(W.size * BITS[method] * 6 / 8e6, rel=0.06)


@pytest.mark.parametrize(
    ("method", "samples", "message"),
    [
        ("int3", None, "one of 'float16', 'int8', 'int4', 'palette4', not 'int3'"),
        (["int8"], None, "method must be"),
        ("int8", [], "at least one input"),
        ("int8", X, "must be a list"),
        ("int8", [X, X.T], r"samples\[1\]: .*\(128, 24\)"),
        ("int8", [(X, X)], "takes 1 inputs, not 2"),
        ("int8", [X * 0], "only zeros or NaN"),
    ],
)
def test_a_mistake_is_explained(method, samples, message):
    with pytest.raises(aneext.InputError, match=message):
        aneext.compress(layer(), method, samples)


def test_a_terminal_shows_progress(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    aneext.compress(layer(), "int4", [X])
    assert "Compressing" in terminal.getvalue()
    assert "Measuring each layer" in terminal.getvalue()


def test_convert_compresses_and_keeps_buckets(tmp_path, capsys):
    g = aneext.Graph()
    g.output("y", g.linear(g.input("x", ("rows", 128)), W))
    on_cpu(g, buckets={"rows": (32,)}).save(tmp_path / "big")
    np.save(tmp_path / "x.npy", X)
    paths = [str(tmp_path / name) for name in ("big", "small", "x.npy")]
    words = ["--compress", "int8", "--io-dtype", "float16", "--json", "--samples", paths[2]]
    assert main(["convert", *paths[:2], *words]) == 0
    said = json.loads(capsys.readouterr().out)
    assert said["bytes"] < W.nbytes / 3
    program = on_cpu(paths[1])
    assert program(X).dtype == np.float16
    assert said["compression"]["error"] == pytest.approx(error(program(X), X @ W.T), rel=0.02)
    with pytest.raises(aneext.InputError, match="bucket"):
        program(normal(33, 128))


def test_a_table_of_angles_is_no_embedding():
    angles = np.outer(np.arange(512), 1e4 ** (-np.arange(32) / 32)).astype(np.float32)
    g = aneext.Graph()
    turned = g.cos(g.gather(angles, g.input("at", (3,), "int32"), axis=0))
    g.output("y", g.linear(turned, np.eye(64, 32, dtype=np.float32)))
    small = aneext.compile(aneext.compress(g, "int8"), device="cpu")
    np.testing.assert_allclose(small([5, 99, 400])[:, :32], np.cos(angles[[5, 99, 400]]), atol=0.01)
