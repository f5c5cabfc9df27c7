"""The forms that are not known to run are rewritten, and the rewrites against NumPy and PyTorch."""

import numpy as np
import pytest
import torch
import train_digits
import train_language_model
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from torch.nn import functional

import aneext
from aneext import train
from engine_cases import run_python
from engine_checks import devices, engine_ops, model, normal, rules
from random_graphs import assert_close
from unproven_forms import assert_proven, forms_in

seeded = settings(derandomize=True, deadline=None, max_examples=30)
chips = st.sampled_from(["M1", "M5"])
shapes = st.lists(st.integers(1, 4), min_size=1, max_size=5)


def run(build, chip="M1", **inputs):
    """The emulated result and the report of a model that is wholly on the engine, and scanned."""
    g = model(build, **inputs)
    report = assert_proven(g, chip)
    assert devices(report) == ["ane"], report
    with aneext.compile(g, emulate=chip, guard=False, threads=1) as program:
        return program(**inputs), report


def with_infinities(*shape):
    x = normal(*shape)
    x.flat[::5] = -np.inf
    x.flat[2::7] = np.inf
    return x


def half(*shape):
    return normal(*shape).astype(np.float16)


def pad(g, x):
    return g.pad(x, [0, 0, 1, 2, 0, 0, 0, 0], "constant", np.float16(0))


def gated(g, x):
    return [(gate := g.sigmoid(x)) * x, gate + x]


# By the scanner's name for it: a model, the shape of its input, its rule, and the double's word.
FORMS = {
    "pad on channels or batch": (pad, (1, 2, 3, 4), "R68", "pads the batch or the channels"),
    "pixel_unshuffle": (lambda g, x: g.pixel_unshuffle(x, 2), (1, 2, 4, 4), "R69", "not supported"),
    "select between numbers": (
        lambda g, x: g.select(x > 0, np.float16(1), np.float16(0)),
        (1, 2, 3, 4),
        "R69",
        "stands for a cast",
    ),
    "conv_transpose with a long stride or a dilation": (
        lambda g, x: g.conv_transpose(x, half(2, 2, 3, 3), strides=[3, 3]),
        (1, 2, 3, 4),
        "R70",
        "stride is above 2",
    ),
    "max_pool with a long stride": (
        lambda g, x: g.max_pool(x, [3, 3], [3, 3]),
        (1, 2, 6, 6),
        "R70",
        "stride is 3",
    ),
    "convolution past 16,384 channels": (
        lambda g, x: g.conv(x, half(16385, 2, 1, 1)),
        (1, 2, 1, 2),
        "R25",
        "too many channels",
    ),
    "transpose past 16,384": (
        lambda g, x: g.transpose(x, [0, 1, 3, 2]),
        (1, 16385, 2, 3),
        "R25",
        None,  # The double is an M4, which takes it.
    ),
    "x * sigmoid(x)": (gated, (1, 2, 3, 4), "R67", None),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_scanner_finds_a_form_as_written_and_not_once_it_is_rewritten(form, tmp_path):
    build, shape, rule, _ = FORMS[form]
    g = model(build, x=half(*shape))
    aneext.compile(g, device="cpu").save(tmp_path / "saved")
    assert forms_in((tmp_path / "saved/model.mil").read_text(), "M1") == {form}
    report = assert_proven(g, "M1")
    assert (devices(report), report.verdict) == (["ane"], "rewritten")
    assert rule in rules(report)


@pytest.mark.parametrize("form", [form for form, (*_, word) in FORMS.items() if word])
def test_the_double_refuses_a_form_as_written_and_takes_its_rewrite(form, double):
    build, shape, _, word = FORMS[form]
    g = model(build, x=half(*shape))
    with pytest.raises(aneext.DeviceError, match=word):
        aneext.compile(g, device="ane", verbatim=True)
    x = half(*shape)
    assert_close(aneext.compile(g, device="ane")(x), aneext.compile(g, device="cpu")(x))


def test_the_double_of_an_older_chip_refuses_a_long_transpose(double):
    code = """
g = aneext.Graph()
g.output("y", g.transpose(g.input("x", (1, 16385, 2, 3), "float16"), [0, 1, 3, 2]))
try:
    aneext.compile(g, device="ane", verbatim=True)
except aneext.DeviceError as error:
    say("too long to transpose" in str(error), len(aneext.compile(g, device="ane").placement))
"""
    assert run_python(code, ANEEXT_DOUBLE_CHIP="M1") == [True, 1]


def test_the_training_examples_have_only_proven_forms(monkeypatch):
    reports = []

    def scan_and_compile(graph, **options):
        reports.append(assert_proven(graph))
        return aneext.compile(graph, **options)

    monkeypatch.setattr(train._passes, "compile", scan_and_compile)
    size = train_language_model.Size(layers=1, width=64, hidden=176, context=32)
    with train.Trainer(*train_language_model.build(size), device="cpu") as trainer:
        trainer.step(**next(train_language_model.batches(size)))
    images, _, labels, _ = train_digits.digits()
    with train_digits.make_trainer(1, "cpu") as trainer:
        trainer.step(**next(train_digits.batches(images, labels)))
    assert [report.engine_share > 0.9 for report in reports] == [True, True]


@seeded
@given(st.data(), shapes, st.sampled_from([0, -1.5, -np.inf]), chips)
def test_padding_of_any_axis_in_any_layout(data, shape, value, chip):
    order = data.draw(st.permutations(range(len(shape))))
    amounts = [data.draw(st.tuples(st.integers(0, 2), st.integers(0, 2))) for _ in shape]
    x = with_infinities(*shape)
    y, _ = run(
        lambda g, x: g.pad(g.transpose(x, order), np.ravel(amounts), "constant", float(value)),
        chip,
        x=x,
    )
    np.testing.assert_array_equal(y, np.pad(x.transpose(order), amounts, constant_values=value))


def test_padding_the_last_axis_where_a_convolution_has_made_it_the_channels():
    x, weight = normal(1, 5, 4), normal(3, 4)
    y, report = run(lambda g, x: g.pad(g.linear(x, weight), [1, 2]), x=x)
    assert "R68" in rules(report)
    assert_close(y, np.pad(x @ weight.T, [(0, 0), (0, 0), (1, 2)]), 0.002)


@seeded
@given(st.lists(st.slices(5), min_size=2, max_size=4), chips)
@example([slice(None, None, 2), slice(None, None, -3), slice(None), slice(None)], "M1")
def test_strided_slices(parts, chip):
    x = with_infinities(*[5] * len(parts))
    assume(x[tuple(parts)].size)
    y, _ = run(lambda g, x: x[tuple(parts)], chip, x=x)
    np.testing.assert_array_equal(y, x[tuple(parts)])


@pytest.mark.parametrize(("batch", "channels", "factor"), [(1, 1, 2), (2, 3, 2), (1, 2, 3)])
def test_pixel_unshuffle(batch, channels, factor):
    x = with_infinities(batch, channels, 2 * factor, 3 * factor)
    y, report = run(lambda g, x: g.pixel_unshuffle(x, factor), x=x)
    assert engine_ops(report)["space_to_depth"] == 1
    np.testing.assert_array_equal(y, functional.pixel_unshuffle(torch.tensor(x), factor))


@pytest.mark.parametrize(
    "kind", ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
)
def test_a_comparison_is_cast(kind):
    x = np.float32([-np.inf, -1, 0, 1, np.inf])
    found, report = run(lambda g, x, y: getattr(g, kind)(x, y), x=x[:, None], y=x)
    assert engine_ops(report) == {kind: 1, "cast": 1}
    np.testing.assert_array_equal(found, getattr(np, kind)(x[:, None], x))


@seeded
@given(st.lists(st.sampled_from([0, 1, -2.5, 65504, 2**-20, -np.inf]), min_size=2, max_size=2))
def test_a_choice_between_numbers(numbers):
    x, (a, b) = with_infinities(3, 4), np.float32(numbers)
    y, report = run(lambda g, x: g.select(x > 0, a.reshape(1, 1, 1), b), x=x)
    assert ("select" in engine_ops(report)) == bool(np.isinf(numbers).any())
    np.testing.assert_array_equal(y, np.where(x > 0, a, b)[None], strict=True)


def test_a_choice_between_tensors_keeps_infinities_and_reuses_its_comparison():
    x, y = with_infinities(3, 4), with_infinities(4)
    found, report = run(lambda g, x, y: g.select(x < y, x, y), x=x, y=y)
    assert engine_ops(report) == {"less": 1, "select": 1}
    np.testing.assert_array_equal(found, np.minimum(x, y))


def transposed_axes():
    """The input's size, kernel, stride, dilation, padding, and the padding of the output."""
    small = st.integers(1, 4)
    return st.tuples(small, small, st.integers(1, 5), st.integers(1, 3), *[st.integers(0, 3)] * 2)


@settings(seeded, max_examples=50)
@given(st.lists(transposed_axes(), min_size=1, max_size=2), *[st.integers(1, 2)] * 2, st.booleans())
@example([(3, 16, 8, 1, 4, 0)], 1, 1, False)
def test_transposed_convolutions(axes, batch, groups, fed):
    size, kernel, strides, dilations, padding, extra = map(np.array, zip(*axes, strict=True))
    extra = extra % strides
    assume(((size - 1) * strides + (kernel - 1) * dilations >= 2 * padding).all())
    x, weight = normal(batch, 2 * groups, *size), normal(2 * groups, 3, *kernel)
    bias = normal(3 * groups)
    expected = getattr(functional, f"conv_transpose{len(axes)}d")(
        *map(torch.tensor, (x, weight, bias)),
        *(option.tolist() for option in (strides, padding, extra)),
        groups,
        dilations.tolist(),
    )

    def build(g, x, given):
        options = (np.repeat(padding, 2), list(expected.shape), "custom", strides, dilations)
        return g.conv_transpose(x, given if fed else weight, bias, *options, groups)

    y, _ = run(build, x=x, given=weight)
    assert_close(y, expected, 0.003)


@pytest.mark.parametrize(("stride", "kind"), [(2, "conv_transpose"), (4, "conv")])
def test_a_transposed_convolution_multiplies_no_inserted_zeros(stride, kind):
    weight = normal(2, 3, 4, 4)
    _, report = run(
        lambda g, x: g.conv_transpose(x, weight, strides=[stride] * 2), x=normal(1, 2, 5, 5)
    )
    assert (engine_ops(report)[kind], engine_ops(report)["pad"]) == (1, 0)


@seeded
@given(
    st.lists(
        st.tuples(st.integers(5, 13), st.integers(1, 4), st.integers(1, 6), st.integers(0, 2)),
        min_size=1,
        max_size=2,
    ),
    st.booleans(),
)
@example([(7, 3, 3, 1), (8, 2, 2, 0)], True)
def test_max_pools(axes, ceil_mode):
    size, kernel, strides, padding = map(list, zip(*axes, strict=True))
    padding = np.minimum(padding, np.floor_divide(kernel, 2)).tolist()
    x = with_infinities(2, 2, *size) - 4  # Padding with zeros would show.
    x = x.astype(np.float16).astype(np.float32)
    y, _ = run(
        lambda g, x: g.max_pool(x, kernel, strides, "custom", np.repeat(padding, 2), ceil_mode), x=x
    )
    pool = getattr(functional, f"max_pool{len(axes)}d")
    np.testing.assert_array_equal(y, pool(torch.tensor(x), kernel, strides, padding, 1, ceil_mode))


@pytest.mark.parametrize(
    ("inputs", "outputs", "groups", "parts"),
    [(2, 33000, 1, 3), (17000, 2, 1, 2), (18000, 9000, 3000, 2), (2, 34000, 2, 4)],
)
@pytest.mark.parametrize("chip", ["M1", "M5"])
def test_channels_are_tiled(inputs, outputs, groups, parts, chip):
    x, weight = normal(1, inputs, 1, 3), normal(outputs, inputs // groups, 1, 2, scale=0.1)
    bias = normal(outputs)
    y, report = run(lambda g, x: g.conv(x, weight, bias, groups=groups), chip, x=x)
    assert engine_ops(report)["conv"] == parts
    assert_close(y, torch.conv2d(*map(torch.tensor, (x, weight, bias)), groups=groups), 0.003)


def test_channels_are_tiled_in_a_transposed_convolution_and_a_transpose():
    x, weight = normal(1, 2, 2, 3), normal(2, 17000, 1, 1)
    y, _ = run(lambda g, x: g.transpose(g.conv_transpose(x, weight), [0, 1, 3, 2]), x=x)
    assert_close(y, torch.conv_transpose2d(torch.tensor(x), torch.tensor(weight)).mT, 0.003)


@pytest.mark.parametrize("groups", [1, 3])
def test_a_transposed_convolution_with_more_phases_than_channels_hold(groups):
    x, weight, bias = normal(1, 3, 2, 2), normal(3, 21 // groups, 32, 32), normal(21)
    y, _ = run(lambda g, x: g.conv_transpose(x, weight, bias, strides=[32, 32], groups=groups), x=x)
    expected = torch.conv_transpose2d(*map(torch.tensor, (x, weight, bias)), 32, groups=groups)
    assert_close(y, expected, 0.003)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


# Each takes the function that gives a sigmoid, so that NumPy can compute it too.
GATINGS = {
    "shared": lambda s, x, y: (gate := s(x)) * x + gate * y,
    "with a third factor first": lambda s, x, y: (y * s(x)) * x,
    "with a third factor between": lambda s, x, y: (x * y) * s(x),
    "reshaped": lambda s, x, y: s(x).reshape(-1) * x.reshape(-1),
    "transposed": lambda s, x, y: s(x.transpose(1, 0)).transpose(1, 0) * x,
    "sliced twice": lambda s, x, y: x[:4] * s(x[:4]),
    "computed twice": lambda s, x, y: (x - y) * s(x - y),
    "of a product": lambda s, x, y: (x * s(x * y)) * y,
    "steeper": lambda s, x, y: x * s(x * 2),
}


@pytest.mark.parametrize("name", GATINGS)
def test_a_sigmoid_times_its_operand_is_written_with_tanh(name):
    x, y = normal(8, 16), normal(8, 16, seed=1)
    found, report = run(lambda g, x, y: GATINGS[name](g.sigmoid, x, y), x=x, y=y)
    assert engine_ops(report)["tanh"] == 1
    assert engine_ops(report)["sigmoid"] == 0
    assert_close(found, GATINGS[name](sigmoid, x, y), 0.004)


def test_a_gate_of_another_value_stays_a_sigmoid():
    _, report = run(lambda g, x: x[:4] * g.sigmoid(x[4:]), x=normal(8, 16))
    assert (engine_ops(report)["sigmoid"], report.verdict) == (1, "rewritten")
    assert "R67" not in rules(report)


def test_a_gate_keeps_its_factor_after_rounding():
    """M5 drops a scalar factor there, and the tanh form brings one."""
    x = normal(8, 16, scale=2)
    (found, _), _ = run(lambda g, x: gated(g, g.floor(x)), "M5", x=x)
    assert_close(found, np.floor(x) * sigmoid(np.floor(x)), 0.004)


def test_the_logarithm_of_a_gate_reads_the_sigmoid_itself():
    def build(g, x):
        gate = g.sigmoid(x).reshape(-1)
        return [gate * x.reshape(-1), g.log(gate, 0.0)]

    x = np.float32([[-9, -8], [-7, 1]])
    (product, logarithm), _ = run(build, x=x)
    assert_close(product, (x * sigmoid(x)).ravel(), 0.005)
    np.testing.assert_allclose(logarithm, np.log(sigmoid(x)).ravel(), atol=0.3)
