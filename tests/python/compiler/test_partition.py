"""Which ops go where, and how values and states pass between segments."""

import itertools

import numpy as np
import pytest

import aneext
from aneext import train
from engine_checks import devices, model, normal
from random_graphs import assert_close
from unproven_forms import assert_proven

WEIGHT = normal(320, 320, scale=0.05)
X = normal(64, 320)
ORDER = np.arange(64, dtype=np.int32)[::-1].copy()


def placed(program):
    return [(segment.device, list(segment.ops)) for segment in program.placement]


def test_lookups_and_choices_flank_one_engine_segment(engine):
    def build(g, ids):
        logits = g.linear(g.relu(g.gather(X, ids)), WEIGHT)
        return [logits, g.reduce_argmax(logits)]

    program = aneext.compile(model(build, ids=ORDER), device=engine, allow_cpu=True)
    expected = [("cpu", ["gather"]), ("ane", ["relu", "linear"]), ("cpu", ["reduce_argmax"])]
    assert placed(program) == expected
    with program.queue() as queue:
        for logits, choices in (program(ORDER), queue.submit(ORDER).result()):
            assert_close(logits, X[::-1].clip(0) @ WEIGHT.T)
            assert choices.tolist() == logits.argmax(-1).tolist()


def test_the_device_ane_names_what_it_cannot_run(engine):
    g = model(lambda g, x: g.reduce_argmax(g.relu(x), name="choice"), x=X)
    with pytest.raises(aneext.CompileError, match=r'reduce_argmax "choice".*R16'):
        aneext.compile(g, device=engine)


@pytest.mark.parametrize(("size", "segments"), [(320, ["ane", "cpu", "ane"]), (8, ["ane", "cpu"])])
def test_a_segment_must_pay_for_its_dispatch(size, segments):
    def build(g, x, order):
        return g.linear(g.gather(g.linear(x, WEIGHT), order), WEIGHT[:size])

    g = model(build, x=X, order=ORDER)
    report = aneext.check(g, "M4")
    assert devices(report) == segments
    assert report.findings[-1].rule == ("R52" if size == 320 else "R51")
    y = aneext.compile(g, emulate="M4", guard=False)(X, ORDER)
    assert_close(y, (X @ WEIGHT.T)[::-1] @ WEIGHT[:size].T)


def test_independent_branches_share_their_segments():
    def build(g, x, order):
        return [g.linear(g.gather(g.linear(x, WEIGHT * k), order), WEIGHT) for k in (1, 2, 3)]

    assert devices(aneext.check(model(build, x=X, order=ORDER))) == ["ane", "cpu", "ane"]


def test_work_that_can_wait_joins_a_later_segment():
    def build(g, x, order):
        return g.linear(x, WEIGHT) + g.linear(g.gather(g.relu(x), order), WEIGHT)

    assert devices(aneext.check(model(build, x=X, order=ORDER))) == ["cpu", "ane"]


def test_a_value_keeps_fp32_between_cpu_segments():
    table = np.float32([[1e6 + 1], [2e6 + 1]])

    def build(g, x, ids):
        found = g.gather(table, ids)
        return g.gather(found, g.reduce_argmax(g.linear(x, WEIGHT[:2])))

    ids = np.int32([1, 1])
    y = aneext.compile(model(build, x=X, ids=ids), emulate="M1", guard=False)(X, ids)
    assert set(y.ravel()) == {2e6 + 1}


def test_control_flow_reads_and_feeds_the_engine(engine):
    def build(g, x, count):
        step = g.linear(x, WEIGHT)
        _, total = g.while_loop(
            lambda i, total: g.less(i, count), lambda i, total: (i + 1, total + step), (0, x)
        )
        return g.linear(total, WEIGHT)

    count = np.int32(3)
    program = aneext.compile(model(build, x=X, count=count), device=engine, allow_cpu=True)
    assert [segment.device for segment in program.placement] == ["ane", "cpu", "ane"]
    assert_close(program(X, count), (X + 3 * X @ WEIGHT.T) @ WEIGHT.T)


def test_a_list_never_crosses_a_port(engine):
    def build(g, x):
        items = g.list_write(g.make_list(init_length=2, elem_shape=[64, 320]), 0, x)
        items = g.list_write(items, 1, g.linear(g.list_read(items, 0), WEIGHT))
        return g.linear(g.list_read(items, 1), WEIGHT)

    program = aneext.compile(model(build, x=X), device=engine, allow_cpu=True)
    assert [segment.device for segment in program.placement] == ["cpu", "ane"]
    assert_close(program(X), X @ WEIGHT.T @ WEIGHT.T)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_states_that_swap_and_are_also_outputs(engine, dtype):
    g = aneext.Graph()
    x = g.input("x", (4,), dtype)
    first, second = g.state("first", (4,), dtype), g.state("second", (4,), dtype)
    older, newer = g.read_state(first), g.read_state(second)
    g.write_state(first, newer)
    g.write_state(second, older + newer + x)
    g.output("older", older)
    g.output("newest", g.read_state(second))
    request = aneext.compile(g, device=engine).request()
    request.inputs["x"][...] = 1
    seen = []
    for _ in range(5):
        request.run()
        seen.append((request.outputs["older"][0], request.outputs["newest"][0]))
    assert seen == [(0, 1), (0, 2), (1, 4), (2, 7), (4, 12)]


def test_a_cache_updated_at_a_run_time_position_needs_one_engine_segment(engine):
    g = aneext.Graph()
    x, position = g.input("x", (1, 1, 8), "float16"), g.input("position", (1,), "int32")
    zero, one = np.int32([0]), np.int32([1])
    begin = g.concat([zero, position, zero], axis=0)
    end = g.concat([one, position + 1, one * 8], axis=0)
    for layer in range(3):
        state = g.state(f"cache{layer}", (1, 5, 8))
        cache = g.slice_update(g.read_state(state), x, begin, end)
        g.write_state(state, cache)
        x = g.reduce_sum(cache, axes=[1], keep_dims=True)
    g.output("y", x)
    program = aneext.compile(g, device=engine, allow_cpu=True)
    assert [segment.device for segment in program.placement] == ["cpu", "ane"]

    request, caches = program.request(), np.zeros((3, 5))
    for step in (0, 3, 1, 3):
        request.inputs["x"][...] = value = step + 1
        request.inputs["position"][...] = step
        request.run()
        for cache in caches:
            cache[step] = value
            value = cache.sum()
        assert np.asarray(request.outputs["y"]).ravel().tolist() == [value] * 8


def test_outputs_that_are_inputs_repeats_or_constants(engine):
    x = normal(4)
    g = model(lambda g, a: [a, y := g.relu(a), y, g.constant(x * 2)], x=x)
    outputs = aneext.compile(g, device=engine, allow_cpu=True)(x)
    np.testing.assert_array_equal(outputs, [x, x.clip(0), x.clip(0), x * 2])


def test_over_a_hundred_ports_keep_their_order(engine):
    feed = {f"x{index}": np.float16([index]) for index in range(120)}
    g = model(lambda g, *values: [value + 1.0 for value in values], **feed)
    assert np.ravel(aneext.compile(g, device=engine)(**feed)).tolist() == list(range(1, 121))


def test_a_segment_with_too_many_ports_is_split(engine):
    feed = {f"x{index}": np.float16([index % 5]) for index in range(300)}
    total = aneext.compile(model(lambda g, *xs: sum(xs[1:], xs[0]), **feed), device=engine)
    assert [segment.device for segment in total.placement] == ["ane", "ane"]
    assert "255" in total.placement[1].reason
    assert total(**feed) == 600
    each = aneext.compile(model(lambda g, *xs: [x + 1.0 for x in xs], **feed), device=engine)
    assert np.ravel(each(**feed)).tolist() == [index % 5 + 1 for index in range(300)]
    joined = model(lambda g, *xs: g.concat(list(xs), axis=0), **feed)
    assert devices(aneext.check(joined)) == ["cpu"]


@pytest.mark.parametrize(("pairs", "segments"), [(127, 1), (128, 2), (254, 2), (255, 3)])
def test_inputs_and_outputs_share_255_ports(engine, pairs, segments):
    feed = {f"x{index}": np.float16([index]) for index in range(pairs)}
    g = model(lambda g, *values: [value + 1.0 for value in values], **feed)
    assert devices(assert_proven(g)) == ["ane"] * segments
    program = aneext.compile(g, device=engine)
    assert np.ravel(program(**feed)).tolist() == list(range(1, pairs + 1))


def test_a_gradient_of_many_parameters_is_split_at_the_ports():
    """Two programs cannot do: the activations between them take ports too."""
    g = aneext.Graph()
    signs = np.random.default_rng(0).choice(np.float32([-1, 1]), (150, 4))
    h = g.input("x", (4,))
    for index, sign in enumerate(signs):
        h = h * g.parameter(f"s{index}", sign)
    gradients = train.grad(g.reduce_sum(h))
    assert devices(assert_proven(gradients, "M4")) == ["ane"] * 3
    x = normal(4)
    _, *found = aneext.compile(gradients, emulate="M4", guard=False).run({"x": x}).values()
    np.testing.assert_array_equal(found, x * signs.prod(0) / signs)


def test_a_test_for_nan_finds_it_or_is_doubted():
    x = np.float32([-1, 1])
    g = model(lambda g, x: g.not_equal(y := g.log(x), y), x=x)
    assert aneext.compile(g, emulate="M4", guard=False)(x).tolist() == [True, False]
    late = model(lambda g, x: g.not_equal(y := g.log(g.linear(x, WEIGHT)), y), x=X)
    last = aneext.check(late).findings[-1]
    assert (last.verdict, last.rule) == ("uncertain", "R31")


def test_a_cache_takes_bounds_of_any_integer_type(engine):
    g = aneext.Graph()
    state, row = g.state("cache", (3, 2), "float16"), g.input("row", (1, 2), "float16")
    begin, end = g.input("begin", (2,), "int16"), g.input("end", (2,), "int16")
    g.write_state(state, g.slice_update(g.read_state(state), g.relu(row), begin, end))
    g.output("y", g.tanh(row))
    request = aneext.compile(g, device=engine, allow_cpu=True).request()
    for name, value in {"row": 1, "begin": [1, 0], "end": [2, 2]}.items():
        request.inputs[name][...] = value
    request.run()
    assert np.asarray(request.states["cache"]).tolist() == [[0, 0], [1, 1], [0, 0]]


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("options", [{"emulate": "M1"}, {"device": "ane"}], ids=str)
def test_rows_as_short_as_a_pixel_are_not_padded(dtype, options, engine):
    frame = np.random.default_rng(0).integers(0, 256, (240, 320, 3)).astype(dtype)
    weights = np.float32([0.25, 0.5, 2])
    g = model(lambda g, x: x.astype("float32") * weights, x=frame)
    assert "[1, 3, 240, 320]> in00" in aneext.check(g).mil
    np.testing.assert_array_equal(aneext.compile(g, **options)(frame), frame * weights)
    assert aneext.check(g, inputs={"x": frame}).output_errors == {"y0": 0}


@pytest.mark.parametrize("rows", [1, 2])
def test_bounds_are_checked_along_the_axes_that_an_update_fills(rows):
    g = aneext.Graph()
    x, new = g.input("x", (6, 4), "float16"), g.input("new", (rows, 4), "float16")
    begin, end = (g.input(name, (2,), "int32") for name in ("begin", "end"))
    g.output("y", g.relu(g.slice_update(x, new, begin, end)))
    program = aneext.compile(g, emulate="M4", guard=False)
    zeros, ones = np.zeros((6, 4), "float16"), np.ones((rows, 4), "float16")
    expected = zeros.copy()
    expected[3 : 3 + rows] = 1
    for first, last in itertools.product(range(-5, 6), repeat=2):
        bounds = [3, first], [3 + rows, last]
        if len(range(4)[first:last]) == 4:
            np.testing.assert_array_equal(program(zeros, ones, *bounds), expected)
        else:
            with pytest.raises(aneext.InputError, match=r"of axis 1 .* does not hold"):
                program(zeros, ones, *bounds)
