"""`samples=` and `cpu_ops=`: models that strain fp16 come out right, and on the engine."""

import pickle

import numpy as np
import pytest
import torch

import aneext

each_chip = pytest.mark.parametrize("chip", ["M1", "M4"])


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def error_of(got, expected):
    assert got.shape == expected.shape
    return np.linalg.norm(got.astype(np.float64) - expected) / np.linalg.norm(expected)


def cpu_ops_of(program):
    """Under emulation every segment's device is the CPU, so the reason tells them apart."""
    parts = [part for part in program.placement if not part.reason.startswith("emulates")]
    return [op for part in parts for op in part.ops]


def graph_of(build, *shapes, dtype="float32"):
    g = aneext.Graph()
    g.output("y", build(g, *(g.input(f"x{i}", shape, dtype) for i, shape in enumerate(shapes))))
    return g


def rms(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def standard(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-12)


UP, DOWN, TINY = normal(1, 128, 64) * 40, normal(2, 64, 128) * 60, normal(3, 64, 64) * 2e-4


def residual_block(g, x):
    return g.rms_norm(x + g.linear(g.relu(g.linear(g.rms_norm(x, epsilon=1e-6), UP)), DOWN))


def residual_block_in_numpy(x):
    return rms(x + np.maximum(rms(x) @ UP.T, 0) @ DOWN.T)


def norm_from_sums(g, x):
    mean = g.reduce_sum(x, [1], True) * (1 / 64)
    variance = g.maximum(g.reduce_sum(x * x, [1], True) * (1 / 64) - mean * mean, 0.0)
    return (x - mean) * (1 / g.sqrt(variance + 1e-12))


def cosine(g, x):
    norms = g.reduce_l2_norm(x, [1]) * g.reduce_l2_norm(abs(x), [1])
    return g.reduce_sum(x * abs(x), [1]) / g.maximum(norms, 1e-8)


# The size of the input, the model, and the same in NumPy.
STRAINED = {
    "residual": (1, residual_block, residual_block_in_numpy),
    "norm_from_sums": (60, norm_from_sums, standard),
    "cosine": (90, cosine, lambda x: (x * abs(x)).sum(1) / (x * x).sum(1)),
    "log_of_gain": (
        2,
        lambda g, x: g.log(abs(x) * 2.0**20 + 1),
        lambda x: np.log1p(abs(x) * 2**20),
    ),
    "log_of_quiet": (
        5e-5,
        lambda g, x: g.log(g.maximum(x * x, 1e-10)),
        lambda x: np.log(np.maximum(x * x, 1e-10)),
    ),
    "sum_then_scale": (
        3000,
        lambda g, x: g.reduce_sum(abs(x), [1]) * (1 / 64),
        lambda x: abs(x).mean(1),
    ),
    "terms_below_the_grid": (
        0.01,
        lambda g, x: g.layer_norm(g.linear(x, TINY), [-1], epsilon=1e-12),
        lambda x: standard(x @ TINY.T),
    ),
    "product_of_inputs": (
        0.001,
        lambda g, x: g.tanh(g.matmul(x, x, transpose_y=True) * 1e4),
        lambda x: np.tanh(x @ x.T * 1e4),
    ),
    "saturation": (
        300,
        lambda g, x: g.tanh(x * x * x) * g.sigmoid(x * x - 1e5) * (x * x * 1e-5),
        lambda x: np.tanh(x**3) * (1 + np.tanh((x * x - 1e5) / 2)) / 2 * (x * x * 1e-5),
    ),
    "comparison": (
        400,
        lambda g, x: g.select(x * x > x * 300 + 1e5, x, x * 0.25),
        lambda x: np.where(x * x > x * 300 + 1e5, x, x * 0.25),
    ),
}


@each_chip
@pytest.mark.parametrize("name", STRAINED)
def test_rescaling_alone_mends_it_for_other_inputs(name, chip):
    size, build, reference = STRAINED[name]
    g = graph_of(build, (8, 64))
    x = normal(10, 8, 64) * size
    expected = reference(x.astype(np.float64))
    program = aneext.compile(g, emulate=chip, samples=[normal(11, 8, 64) * size])
    assert cpu_ops_of(program) == []
    assert error_of(program(x), expected) < 0.005
    # Without samples, the engine does stray.
    unaided = aneext.check(g, chip, inputs={"x0": x})
    assert unaided.output_errors["y"] > 0.02 or unaided.verdict == "cpu"


def test_a_model_in_fp16_is_rescaled_too():
    g = graph_of(norm_from_sums, (8, 64), dtype="float16")
    x = (normal(0, 8, 64) * 60).astype(np.float16)
    program = aneext.compile(g, emulate="M4", samples=[x])
    assert cpu_ops_of(program) == []
    assert error_of(program(x), standard(x.astype(np.float64))) < 0.005


def test_what_is_well_placed_keeps_its_program():
    def build(g, x):
        h = g.gelu(g.linear(g.layer_norm(x, [-1]), normal(0, 64, 64) / 8, normal(1, 64)))
        return x + g.attention(h, h, h)

    g = graph_of(build, (1, 8, 64))
    assert aneext.check(g, samples=[normal(2, 1, 8, 64)]).mil == aneext.check(g).mil


@pytest.mark.parametrize("hidden", [-np.inf, -3.4e38, -1e9])
def test_a_mask_drives_no_scale(hidden):
    g = graph_of(lambda g, x, mask: g.softmax(g.linear(x, UP / 320) + mask), (8, 64), (8, 128))
    x, mask = normal(0, 8, 64), np.where(normal(1, 8, 128) > 0, hidden, 0).astype(np.float32)
    assert aneext.check(g, samples=[(x, mask)]).mil == aneext.check(g).mil


@pytest.mark.parametrize("hidden", [-np.inf, -3.4e38, -1e9, -1e4])
@pytest.mark.parametrize("spelling", ["select", "product", "constant"])
def test_a_mask_that_the_model_makes_drives_no_scale(spelling, hidden):
    keep = (normal(1, 8, 128) > 0).astype(np.float32)

    def build(g, x, kept):
        scores = g.linear(x, UP / 320)
        if spelling == "select":
            return g.softmax(g.select(kept > 0.5, scores, hidden))
        if spelling == "product":
            return g.softmax(scores + (1 - kept) * max(hidden, -3.4e38))
        return g.softmax(scores + np.where(keep, 0, hidden).astype(np.float32)) * kept

    g = graph_of(build, (8, 64), (8, 128))
    assert aneext.check(g, samples=[(normal(0, 8, 64), keep)]).mil == aneext.check(g).mil


@each_chip
def test_a_long_softmax_is_lifted_by_a_constant_that_suits_a_sharp_one_too(chip):
    g = graph_of(lambda g, s, v: g.matmul(g.softmax(s), v), (4, 2048), (2048, 8))
    scores, values = normal(0, 4, 2048), normal(1, 2048, 8) * 0.02
    samples = [(scores * 0.1, values)]
    assert "exp2" in aneext.check(g, chip).mil
    assert "exp2" not in aneext.check(g, chip, samples=samples).mil
    program = aneext.compile(g, emulate=chip, samples=samples)
    assert cpu_ops_of(program) == []
    for sharpness in (0.1, 8):
        weights = np.exp(scores.astype(np.float64) * sharpness)
        expected = weights / weights.sum(1, keepdims=True) @ values
        assert error_of(program(scores * sharpness, values), expected) < 0.01


@pytest.mark.parametrize(("size", "gain"), [(1e-8, 1e8), (1e8, 1e-8), (1, 1e8), (1, 1e-9)])
def test_only_the_scaling_of_a_port_that_fp16_cannot_hold_is_on_the_cpu(size, gain):
    weight = normal(0, 64, 64) * np.float32(gain)
    g = graph_of(lambda g, x: g.relu(g.linear(x, weight)), (8, 64))
    x = normal(1, 8, 64) * np.float32(size)
    report = aneext.check(g, samples=[x])
    assert report.engine_share == 1
    (reason,) = [part.reason for part in report.segments if part.device == "cpu"]
    assert "which fp16 cannot hold" in reason
    got = aneext.compile(g, emulate="M4", samples=[x])(x)
    assert error_of(got, np.maximum(x.astype(np.float64) @ weight.T, 0)) < 0.005


def cancelling():
    """No scale gives fp16 the bits that the difference needs."""
    g = aneext.Graph()
    h = g.linear(g.input("x", (8, 64)), UP / 320, name="first")
    g.output("y", g.linear(g.sub(g.add(h, 3000.0, name="up"), 3000.0, name="down"), DOWN / 600))
    return g, normal(0, 8, 64), lambda x: x @ (UP / 320).T @ (DOWN / 600).T


def test_the_fewest_ops_go_to_the_cpu_and_the_report_says_why():
    g, x, reference = cancelling()
    program = aneext.compile(g, emulate="M4", samples=[x])
    assert cpu_ops_of(program) == ["add", "sub"]
    assert error_of(program(x), reference(x)) < 0.005
    findings = {finding.name: finding for finding in aneext.check(g, samples=[x]).findings}
    assert findings["down"].verdict == "cpu"
    assert "on the samples it strays from fp32" in findings["down"].message
    assert "on the samples it strays from fp32" in program.placement[1].reason


def test_a_value_that_strays_without_harm_stays_on_the_engine():
    g = graph_of(lambda g, x: x + ((x * 0.001 + 100) - 100), (8, 64))
    x = normal(0, 8, 64)
    assert aneext.check(g, inputs={"x0": x}).divergence is not None
    assert cpu_ops_of(aneext.compile(g, emulate="M4", samples=[x])) == []


def test_the_engine_alone_rescales_or_raises(engine):
    x = normal(0, 8, 64)
    program = aneext.compile(graph_of(residual_block, (8, 64)), device=engine, samples=[x])
    assert [part.device for part in program.placement] == ["ane"]
    assert error_of(program(x), residual_block_in_numpy(x.astype(np.float64))) < 0.005
    with pytest.raises(aneext.CompileError, match=r"(?s)allow_cpu.*on the samples it strays"):
        aneext.compile(cancelling()[0], device=engine, samples=[x])


def test_ranges_hold_for_other_shapes_and_grow_with_a_sum():
    g = graph_of(lambda g, x: g.log(g.reduce_sum(x * x, [1])), (2, "length"))
    program = aneext.compile(g, emulate="M4", samples=[normal(0, 2, 16) * 300])
    for length in (4, 4096):
        x = normal(1, 2, length) * 300
        assert error_of(program(x), np.log((x.astype(np.float64) ** 2).sum(1))) < 0.002
        assert cpu_ops_of(program) == []


def test_every_sample_widens_the_ranges():
    g = graph_of(norm_from_sums, (8, 64))
    samples = [normal(0, 8, 64) * size for size in (60, 600, 100)]
    program = aneext.compile(g, emulate="M4", samples=samples)
    assert cpu_ops_of(program) == []
    for x in samples:
        assert error_of(program(x), standard(x.astype(np.float64))) < 0.005


def test_states_and_parameters_hold_true_values():
    g = aneext.Graph()
    total = g.state("total", (8, 64), "float16")
    weight = g.parameter("w", DOWN[:, :64])
    h = g.matmul(g.input("x", (8, 64)), weight)
    g.output("y", g.coreml_update_state(total, g.read_state(total) + g.cast(h / 512, "fp16")))
    x = normal(0, 8, 64) * 100
    program = aneext.compile(g, emulate="M4", samples=[x])
    assert cpu_ops_of(program) == []
    program.set_parameters({"w": DOWN[:, 64:]})
    request = program.request()
    request.inputs["x"][...] = x
    request.run()
    request.run()
    assert error_of(np.asarray(request.states["total"]), x @ DOWN[:, 64:] / 256) < 0.005


@pytest.mark.parametrize("name", ["sigmoid", "exp", "softplus", "silu", "gelu"])
def test_a_function_that_was_near_zero_in_the_samples_may_rise(name):
    weight = normal(0, 8, 8)
    g = graph_of(lambda g, x: getattr(g, name)(x) @ weight, (1, 8))
    quiet = -4.0 if name == "gelu" else -10.0
    sample, x = (np.linspace(-12, end, 8, dtype=np.float32)[None] for end in (quiet, 3))
    function = getattr(torch.nn.functional, name, torch.exp)
    program = aneext.compile(g, emulate="M4", samples=[sample])
    assert error_of(program(x), function(torch.tensor(x)).numpy() @ weight) < 0.01


def test_confident_samples_leave_room_for_an_undecided_row():
    g = graph_of(lambda g, x: g.log_softmax(x), (1, 4))
    program = aneext.compile(g, emulate="M4", samples=[np.float32([[15, 1, 0, -3]])])
    x = np.float32([[15, 14.5, 0, -3]])
    assert error_of(program(x), torch.tensor(x).log_softmax(-1).numpy()) < 0.002
    assert cpu_ops_of(program) == []


def test_a_sample_is_taken_though_its_overflow_would_hardly_show():
    g = graph_of(lambda g, x: g.softmax(x) + 100.0, (2, 8))
    x = normal(0, 2, 8) * 4e7
    expected = torch.tensor(x).softmax(-1).numpy() + 100
    assert error_of(aneext.compile(g, emulate="M4", samples=[x])(x), expected) < 0.002


def test_what_the_samples_showed_is_saved_and_pickled(tmp_path):
    g = graph_of(residual_block, ("rows", 64))
    sample, x = normal(0, 8, 64), normal(1, 3, 64)
    aneext.compile(g, device="cpu", samples=[sample]).save(tmp_path)
    manifest = (tmp_path / "aneext.manifest").read_text()
    assert "calibration_version = int32(1)" in manifest and "format_version = int32(3)" in manifest
    assert "calibration" not in (tmp_path / "model.mil").read_text()
    pickled = pickle.dumps(aneext.compile(g, emulate="M4", samples=[sample]))
    assert sample.tobytes() not in pickled
    for program in (aneext.compile(tmp_path, emulate="M4"), pickle.loads(pickled)):
        assert error_of(program(x), residual_block_in_numpy(x.astype(np.float64))) < 0.005
        assert cpu_ops_of(program) == []

    (tmp_path / "aneext.manifest").write_text(manifest.replace("calibration_magnitudes", "other"))
    with pytest.raises(aneext.CompileError, match="keeps of its samples is damaged"):
        aneext.compile(tmp_path)
    later = manifest.replace("calibration_version = int32(1)", "calibration_version = int32(2)")
    (tmp_path / "aneext.manifest").write_text(later)
    with pytest.raises(aneext.CompileError, match="upgrade aneext"):
        aneext.compile(tmp_path)


def test_the_ops_on_the_cpu_are_saved_and_pickled(tmp_path):
    g, x, reference = cancelling()
    program = aneext.compile(g, emulate="M4", samples=[x], cpu_ops=["first"])
    program.save(tmp_path)
    for loaded in (aneext.compile(tmp_path, emulate="M4"), pickle.loads(pickle.dumps(program))):
        assert cpu_ops_of(loaded) == ["linear", "add", "sub"]
        assert error_of(loaded(x), reference(x)) < 0.005


ROW = np.ones((2, 4), np.float32)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (ROW, "must be a list"),
        ([], "is empty"),
        ([ROW], r"samples\[0\]: the model takes 2 inputs, not 1"),
        ([(ROW, ROW), {"x0": ROW}], r'samples\[1\]: input "x1" is missing'),
        ([{"x0": ROW, "z": ROW}], r'samples\[0\]: there is no input "z"'),
        ([(ROW, ROW.T)], r'samples\[0\]: input "x1" has the shape \(2, 4\), not \(4, 2\)'),
        ([(ROW, "text")], r'samples\[0\]: input "x1"'),
        ([(ROW, ROW * np.nan)], r'samples\[0\]: input "x1" holds NaN'),
        ([(ROW * 0, ROW * 0)], "all zeros"),
    ],
)
def test_bad_samples_are_named(samples, message):
    g = graph_of(lambda g, a, b: a * b, (2, 4), (2, 4))
    for function in (aneext.compile, aneext.check):
        with pytest.raises(aneext.InputError, match=message):
            function(g, samples=samples)


@pytest.mark.parametrize("option", [{"samples": [ROW]}, {"cpu_ops": ["relu"]}])
def test_neither_goes_with_verbatim(option):
    for function in (aneext.compile, aneext.check):
        with pytest.raises(aneext.InputError, match="verbatim"):
            function(graph_of(lambda g, x: g.relu(x), (2, 4)), verbatim=True, **option)


def layers():
    g = aneext.Graph()
    h = g.add(g.linear(g.input("x", (8, 64)), UP / 320, name="up"), normal(0, 128), name="bias")
    h = g.mul(h, g.sigmoid(h, name="gate[0]"), name="silu")
    g.output("y", g.tanh(g.linear(h, DOWN / 600, name="down"), name="last"))
    return g


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        (["down"], {"down"}),
        (["l?st", "d*"], {"down", "last"}),
        (["tanh"], {"last"}),
        # An op that is merged into another takes that along.
        (["gate[0]"], {"gate[0]", "silu"}),
        (["bias"], {"up", "bias"}),
    ],
)
def test_cpu_ops_moves_what_it_names(patterns, names):
    findings = aneext.check(layers(), cpu_ops=patterns).findings
    assert {finding.name for finding in findings if finding.verdict == "cpu"} == names
    program = aneext.compile(layers(), emulate="M4", cpu_ops=patterns)
    assert cpu_ops_of(program) == [finding.op for finding in findings if finding.name in names]
    assert any("cpu_ops keeps it on the CPU" in part.reason for part in program.placement)


def test_cpu_ops_takes_the_place_that_check_prints():
    last = aneext.check(layers()).findings[-1]
    program = aneext.compile(layers(), emulate="M4", cpu_ops=[f"test_samples.py:{last.line}"])
    assert cpu_ops_of(program) == ["linear", "tanh"]


@pytest.mark.parametrize(
    ("patterns", "message"),
    [(["down", "dwon"], 'no op has .* "dwon"'), ("down", "must be a list"), ([1], "cpu_ops")],
)
def test_wrong_cpu_ops_raise_on_any_device(patterns, message):
    with pytest.raises(aneext.InputError, match=message):
        aneext.compile(layers(), device="cpu", cpu_ops=patterns)
    with pytest.raises(aneext.InputError, match=message):
        aneext.check(layers(), cpu_ops=patterns)


def test_nan_on_one_side_is_an_infinite_error():
    g = graph_of(lambda g, x: g.sqrt(x), (2,))
    report = aneext.check(g, inputs={"x0": np.float32([-1, 4])})
    assert report.output_errors == {"y": np.inf}
    assert report.divergence.finding.rule == "R31"


def test_the_printed_report_leads_with_what_becomes_of_the_outputs():
    def head(g, **inputs):
        return " ".join(str(aneext.check(g, inputs=inputs)).split("\n\n")[0].split())

    x = normal(0, 8, 64)
    harmless = graph_of(lambda g, x: x + ((x * 0.001 + 100) - 100), (8, 64))
    assert head(harmless, x0=x).startswith("Outputs hold")
    rescaled = head(graph_of(norm_from_sums, (8, 64)), x0=x * 60)
    assert rescaled.startswith("Outputs stray")
    assert "Rescaled" in rescaled
    assert "To the CPU" not in rescaled
    moved = head(cancelling()[0], x=x)
    assert "To the CPU add at" in moved
    assert "on the samples it strays" in moved


def test_small_scores_are_not_scaled_past_what_their_mask_allows():
    rng = np.random.default_rng(0)
    g = aneext.Graph()
    x = g.linear(g.input("x", (1, 2, 24, 16)), np.eye(16, dtype=np.float32))
    g.output("y", g.attention(x, x, x, g.input("keep", (24, 24)) > 0, zero_masked_rows=True))
    sample = {"x": rng.normal(0, 0.01, (1, 2, 24, 16)), "keep": np.tri(24)}
    assert aneext.check(g, samples=[sample]).engine_share == 1
    program = aneext.compile(g, samples=[sample], emulate="M4", guard=False)
    means = sample["x"].cumsum(2) / np.arange(1, 25)[:, None]  # The scores are all but equal.
    np.testing.assert_allclose(program(**sample), means, atol=1e-4)


def steps_of_a_running_sum(g, x):
    total = g.cumsum(g.sigmoid(x), 0)
    return total[1:] - total[:-1]


@pytest.mark.parametrize("way", ["called", "specialized", "saved", "saved without sizes"])
def test_samples_do_not_vouch_for_a_far_longer_input(way, tmp_path):
    g, x = graph_of(steps_of_a_running_sum, (None, 16)), normal(0, 2000, 16)
    program = aneext.compile(g, emulate="M4", samples=[normal(1, 8, 16), normal(2, 12, 16)])
    if way == "specialized":
        program = program.specialize({"x0": x.shape})
    elif way != "called":
        program.save(tmp_path)
        if way == "saved without sizes":
            (manifest,) = [f for f in tmp_path.glob("*.*") if "calibration_axes" in f.read_text()]
            manifest.write_text(manifest.read_text().replace("calibration_axes", "unknown"))
        program = aneext.compile(tmp_path, emulate="M4")
    with pytest.warns(aneext.PrecisionWarning):
        assert error_of(program(x), 1 / (1 + np.exp(-x[1:]))) < 0.01
    program.close()  # Planning again would take seconds.


def test_samples_do_not_vouch_for_other_weights(tmp_path):
    weight, x = normal(1, 64, 64) / 8, normal(2, 8, 64)
    for name, offset in [("old", 0), ("new", 2000)]:
        bias = normal(3, 64) / 10 + offset
        g = graph_of(lambda g, x, b=bias: g.layer_norm(g.linear(x, weight, b), [-1]), x.shape)
        aneext.compile(g, emulate="M4", samples=None if offset else [x]).save(tmp_path / name)
    weights = {"weights/weight.bin": (tmp_path / "new/weights/weight.bin").read_bytes()}
    program = aneext.compile(tmp_path / "old", emulate="M4", weights=weights)
    with pytest.warns(aneext.PrecisionWarning):
        assert error_of(program(x), standard(x.astype(np.float64) @ weight.T + bias)) < 0.01
    program.ready()
