"""`buckets=`: calls are padded to a few sizes. Expected values are NumPy's, with no padding."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aneext
from engine_cases import Counts
from engine_checks import normal

BUCKETS = {"length": (16, 4, 9)}


def attention():
    g = aneext.Graph()
    x, keep = g.input("x", ("batch", "length", 8)), g.input("keep", ("batch", 1, "length"), "int32")
    y = g.attention(x, x, x, keep > 0)
    g.output("y", y)
    g.output("first", y[:, 0])
    return g


def feed(length, batch=1):
    return {"x": normal(batch, length, 8), "keep": np.ones((batch, 1, length), np.int32)}


def assert_right(results, x):
    weights = np.exp(x @ x.swapaxes(1, 2) / 8**0.5)
    expected = weights / weights.sum(-1, keepdims=True) @ x
    assert results["y"].shape == x.shape
    np.testing.assert_allclose(results["y"], expected, atol=0.01)
    np.testing.assert_allclose(results["first"], expected[:, 0], atol=0.01)


def over_length(build, *trailing):
    g = aneext.Graph()
    g.output("y", build(g, g.input("x", (*trailing, "length"))))
    return g


def test_every_length_is_right_with_no_further_compile(double):
    program = aneext.compile(attention(), buckets=BUCKETS, cache=False)
    counts = Counts(double)
    feeds = [feed(length) for length in (*range(16, 0, -1), 3, 4, 3)]
    with program.queue() as queue:
        for results in (map(program.run, feeds), queue.map(feeds)):
            for result, inputs in zip(results, feeds, strict=True):
                assert_right(result, inputs["x"])
    assert (counts.compiles, counts.evaluations, program.stats.cpu_runs) == (0, 2 * len(feeds), 0)


def test_check_judges_the_largest_bucket_of_a_source_or_a_program():
    options = {"buckets": BUCKETS, "shapes": {"batch": 1}}
    for source in (attention(), aneext.compile(attention(), device="cpu")):
        work = sum(segment.multiply_adds for segment in aneext.check(source, **options).segments)
        assert work == 2 * 16 * 16 * 8
    with pytest.raises(aneext.InputError, match="cannot pad"):
        aneext.check(over_length(lambda g, x: g.reduce_mean(x), 2), buckets=BUCKETS)


def test_buckets_are_saved_pickled_and_kept_by_specialize(tmp_path):
    program = aneext.compile(attention(), device="cpu", buckets=BUCKETS)
    program.save(tmp_path)
    copies = [aneext.compile(tmp_path, device="cpu"), pickle.loads(pickle.dumps(program))]
    for copy in (*copies, program.specialize({"batch": 2})):
        assert_right(copy.run(feed(5, 2)), feed(5, 2)["x"])
        with pytest.raises(aneext.InputError, match='"length" is 17, past its last bucket of 16'):
            copy.run(feed(17, 2))
    assert_right(program.specialize({"length": 20}).run(feed(20)), feed(20)["x"])


def test_a_mask_of_floats_passes_the_comparison():
    g = aneext.Graph()
    x, keep = g.input("x", ("batch", "length", 8)), g.input("keep", ("batch", 1, "length"))
    y = g.attention(x, x, x, (1 - keep) * -1e4)
    g.output("y", y)
    g.output("first", y[:, 0])
    program = aneext.compile(g, device="cpu", buckets=BUCKETS, shapes={"batch": 2})
    assert_right(program.run(feed(5, 2)), feed(5, 2)["x"])


def test_padding_hides_no_disagreement_between_inputs():
    program = aneext.compile(attention(), device="cpu", buckets=BUCKETS)
    with pytest.raises(aneext.InputError, match='"length" is 5 in input "x", but 6'):
        program(feed(5)["x"], feed(6)["keep"])


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(1, 4), st.integers(1, 3), st.lists(st.integers(4, 24), min_size=1, max_size=4))
def test_outputs_of_other_lengths_are_trimmed(width, stride, lengths):
    kernel = normal(1, 1, width)
    g = over_length(lambda g, x: g.conv(x, kernel, strides=[stride], pad_type="valid"), 1, 1)
    program = aneext.compile(g, device="cpu", buckets={"length": (8, 24)})
    for length in lengths:
        x = normal(1, 1, length)
        expected = np.correlate(x[0, 0], kernel[0, 0])[::stride]
        np.testing.assert_allclose(program(x)[0, 0], expected, atol=1e-5, strict=True)


def summed_into_a_state(g, x):
    g.write_state(g.state("total", (1,), "float32"), g.reduce_sum(x + 1, [0], True))
    return x * 2


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.reduce_mean(x, [0]),
        lambda g, x: g.reduce_min(x, [0]),
        lambda g, x: g.reduce_max(x, [0]),
        lambda g, x: g.softmax(x, 0),
        lambda g, x: g.reverse(x, [0]),
        lambda g, x: g.concat([x, x], 0),
        lambda g, x: g.reduce_mean(x[:3], [0]),
        lambda g, x: g.reduce_argmax(g.reduce_mean(x, [0], True) * np.float32([1, 2]), 0),
        summed_into_a_state,
    ],
    ids=["mean", "min", "max", "softmax", "reverse", "concat", "first three", "choice", "state"],
)
@pytest.mark.parametrize("sizes", [(4,), (512,)], ids=str)
def test_a_model_that_padding_changes_raises(build, sizes):
    with pytest.raises(aneext.InputError, match=r'cannot pad input "x" with zeros.* changes by'):
        aneext.compile(over_length(build), device="cpu", buckets={"length": sizes})


def test_padding_that_lands_in_the_middle_raises():
    with pytest.raises(aneext.InputError, match="changes by"):
        aneext.compile(over_length(lambda g, x: x.reshape(-1), "batch"), buckets={"length": (8,)})


def test_a_real_call_shows_what_made_up_inputs_do_not():
    g = aneext.Graph()
    a, b = (g.input(name, ("length",)) for name in "ab")
    g.output("y", g.reduce_mean((a - b) * g.parameter("gain", np.float32(0)), [0]))
    program = aneext.compile(g, device="cpu", buckets={"length": (8,)})
    assert program(np.ones(5), np.zeros(5)) == 0
    program.set_parameters({"gain": 1})
    assert program(np.ones(8), np.zeros(8)) == 1
    assert program(np.zeros(5), np.zeros(5)) == 0
    for _ in range(2):
        with pytest.raises(aneext.InputError, match=r"from \(5,\) to \(8,\).* changes by"):
            program(np.ones(5), np.zeros(5))


def test_the_guard_judges_only_what_is_no_padding():
    program = aneext.compile(
        over_length(lambda g, x: x - 300), emulate="M1", buckets={"length": (32,)}
    )
    x = 300 + normal(20) * np.float32(0.2)
    with pytest.warns(aneext.PrecisionWarning):
        np.testing.assert_allclose(program(x), x - 300, atol=1e-4)


def test_another_free_dimension_need_not_take_a_size_of_one():
    g = over_length(
        lambda g, x: g.conv(x, np.ones((1, 1, 3, 3), "f4"), pad_type="valid"), 1, 1, "rows"
    )
    program = aneext.compile(g, device="cpu", buckets={"length": (16,)})
    np.testing.assert_array_equal(program(np.ones((1, 1, 4, 5))), np.full((1, 1, 2, 3), 9))


def test_an_output_whose_length_depends_on_values_raises():
    with pytest.raises(aneext.InputError, match='depends on the values of "x"'):
        aneext.compile(over_length(lambda g, x: g.non_zero(x)), buckets={"length": (4,)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"buckets": {"width": (4,)}}, 'no input has a free dimension named "width"'),
        ({"buckets": BUCKETS, "shapes": {"length": 4}}, "no input has a free dimension"),
        ({"buckets": {"length": ()}}, "must be positive sizes"),
        ({"buckets": {"length": (0, 4)}}, "must be positive sizes"),
        ({"buckets": {"length": 4}}, "must be a sequence of integers"),
        ({"buckets": {"length": range(1, 34)}}, "32 combinations"),
        ({"buckets": BUCKETS, "verbatim": True}, "verbatim"),
    ],
)
def test_wrong_buckets(options, message):
    with pytest.raises(aneext.InputError, match=message):
        aneext.compile(attention(), device="cpu", **options)


@pytest.mark.parametrize("fill", [-1e9, -1e4, -1e3, 1e9])
@pytest.mark.parametrize("banned", [1, 5])
@pytest.mark.parametrize("is_added", [False, True])
def test_a_mask_in_the_output_hides_no_change_by_padding(fill, banned, is_added):
    weight, mask = normal(8, 4), np.float32(fill) * (np.arange(8) < banned)

    def pooled(reduce):
        g = aneext.Graph()
        logits = g.linear(getattr(g, reduce)(g.input("x", ("length", 4)), [0], True), weight)
        g.output("y", logits + mask if is_added else g.select(mask != 0, mask, logits))
        return aneext.compile(g, device="cpu", buckets={"length": (4,)})

    with pytest.raises(aneext.InputError, match="changes by"):
        pooled("reduce_mean")
    x = normal(3, 4)
    expected = (x.sum(0) @ weight.T)[banned:]
    np.testing.assert_allclose(pooled("reduce_sum")(x)[0, banned:], expected, atol=1e-5)


def test_padding_hides_no_tiny_output_from_the_guard():
    g = over_length(lambda g, x: g.exp(-x), 16)
    program = aneext.compile(g, emulate="M4", buckets={"length": (16,)})
    program(np.random.default_rng(0).uniform(0, 8, (16, 10)))
    x = 20 + normal(16, 10)
    with pytest.warns(aneext.PrecisionWarning):
        np.testing.assert_allclose(program(x), np.exp(-x), rtol=0.02)
    program.ready()
    np.testing.assert_allclose(program(x), np.exp(-x), rtol=0.02)
    assert program.stats.cpu_runs == 1


def test_padding_hides_no_wrong_choice_from_the_guard():
    g = over_length(lambda g, x: g.reduce_argmax(g.exp(-x), 0), 16)
    program, x = aneext.compile(g, emulate="M4", buckets={"length": (16,)}), 23 + normal(16, 10)
    with pytest.warns(aneext.PrecisionWarning):
        np.testing.assert_array_equal(program(x), x.argmin(0))
    program.ready()


def test_a_short_call_does_not_vouch_for_its_whole_bucket():
    def steps(g, x):
        total = g.cumsum(g.sigmoid(x), 1)
        return total[:, 1:] - total[:, :-1]

    # Too large for a rehearsal, which would show the fault at once.
    program = aneext.compile(over_length(steps, 256), emulate="M4", buckets={"length": (2048,)})
    program(normal(256, 8))
    x = normal(256, 2000)
    with pytest.warns(aneext.PrecisionWarning):
        np.testing.assert_allclose(program(x), 1 / (1 + np.exp(-x[:, 1:])), atol=0.01)
    program.close()  # Planning again would take seconds.
