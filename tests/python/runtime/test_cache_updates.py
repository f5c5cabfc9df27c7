"""A scatter into a cache stays on the engine, means what it does in NumPy, and is made in place."""

import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aneext

FORMS = ["rows", "transposed", "along", "elements", "tuples", "counting"]


def scattered(g, form, cache, at, new, axis):
    """`new` in `cache` at `at`, which has the cache's rank and broadcasts to `new`."""
    rank = len(new.shape)
    if form == "rows":
        return g.scatter(cache, at.reshape(-1), new, axis, "update")
    if form == "transposed":
        perm = [axis, *(other for other in range(rank) if other != axis)]
        moved = g.scatter_nd(
            g.transpose(cache, perm), at.reshape(-1, 1), g.transpose(new, perm), "update"
        )
        return g.transpose(moved, np.argsort(perm))
    if form in ("along", "elements"):
        return g.scatter_along_axis(cache, at + np.zeros(new.shape, np.int32), new, axis, "update")
    leading = new.shape[: axis + 1]
    parts = [g.constant(part) for part in np.indices(leading, np.int32)[:axis]]
    parts.append(at.reshape(at.shape[: axis + 1]) + np.zeros(leading, np.int32))
    tuples = g.stack(parts, -1)
    if form == "tuples":  # Nothing can tell how they were made.
        tuples = g.maximum(tuples, -(2**30))
    return g.scatter_nd(cache, tuples, new, "update")


def cache_model(form, shape, axis, places, *, dtype="float32", state=False, gain=2, reads=True):
    """Writes `gain * new` into a cache, and gives half of that as `y`."""
    g = aneext.Graph()
    new = g.input("new", (*shape[:axis], places[axis], *shape[axis + 1 :]), dtype)
    at = g.input("at", places, "int32")
    held = g.state("cache", shape, dtype) if state else g.input("cache", shape, dtype)
    cache = g.read_state(held) if state else held
    cache = scattered(g, form, cache, at, new if gain == 1 else new * gain, axis)
    g.output("y", (cache if reads else new) * 0.5)
    g.write_state(held, cache) if state else g.output("next", cache)
    return g


def request_of(program, **options):
    carry = {"next": "cache"} if len(program.outputs) > 1 else None
    return program.request(carry=carry, **options)


def put(cache, at, new, axis):
    """A row at a time, so that the last of repeated positions wins."""
    for row in range(new.shape[axis]):
        np.put_along_axis(cache, at.take([row], axis), new.take([row], axis), axis)


@st.composite
def caches(draw):
    shape = draw(st.lists(st.integers(1, 4), min_size=1, max_size=4))
    axis, form = draw(st.integers(0, len(shape) - 1)), draw(st.sampled_from(FORMS))
    shape[axis] = draw(st.integers(1, 7))
    free = {"rows": 0, "transposed": 0, "along": len(shape)}.get(form, axis)
    places = [n if i < free and draw(st.booleans()) else 1 for i, n in enumerate(shape)]
    places = list(shape) if form == "elements" else places
    places[axis] = draw(st.integers(1, 4))
    return form, tuple(shape), axis, tuple(places)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    caches(),
    st.sampled_from(["float16", "float32"]),
    st.booleans(),
    st.sampled_from([{"device": "cpu"}, {"emulate": "M4"}, {"emulate": "M1", "guard": False}]),
)
def test_any_scatter_writes_what_numpy_does(cache, dtype, state, options):
    _, shape, axis, places = cache
    program = aneext.compile(cache_model(*cache, dtype=dtype, state=state), **options)
    if "emulate" in options:
        assert ["the engine takes" in part.reason for part in program.placement] == [False, True]
    rng, request = np.random.default_rng(0), request_of(program)
    request.states["cache"][...] = expected = rng.integers(-999, 999, shape) * 2.0
    for _ in range(3):
        at = rng.integers(-shape[axis], shape[axis], places)
        new = rng.integers(-999, 999, request.inputs["new"].shape) * 1.0
        before = expected.copy()
        put(expected, at, new * 2, axis)
        if not state:
            y, after = program.run({"new": new, "at": at, "cache": before}).values()
            np.testing.assert_array_equal([y * 2, after], [expected, expected])
        request.inputs["at"][...], request.inputs["new"][...] = at, new
        request.run()
        np.testing.assert_array_equal(request.states["cache"], expected)
        np.testing.assert_array_equal(request.outputs["y"], expected / 2)
    assert program.stats.cpu_runs == 0


@pytest.mark.parametrize("at", [[2049], [4098], [2049, 2048, 4097]])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_positions_that_fp16_cannot_hold(device, at, dtype):
    model = cache_model("transposed", (2, 4099, 3), 1, (1, len(at), 1), dtype=dtype)
    program = aneext.compile(model, device=device, allow_cpu=True, guard=False)
    request, expected = request_of(program), np.zeros((2, 4099, 3))
    expected[:, at] = new = np.arange(1, 6 * len(at) + 1).reshape(2, -1, 3)
    request.inputs["at"][...], request.inputs["new"][...] = np.reshape(at, (1, -1, 1)), new
    with program.queue() as queue:
        queue.submit(request).result()
    np.testing.assert_array_equal(request.outputs["y"], expected)
    np.testing.assert_array_equal(request.states["cache"], expected * 2)


@pytest.mark.parametrize("form", ["rows", "along", "tuples"])
@pytest.mark.parametrize("options", [{}, {"state": True}, {"reads": False}])
def test_a_position_out_of_range_raises_and_changes_nothing(device, form, options):
    model = cache_model(form, (2, 5, 3), 1, (1, 2, 1), **options)
    request = request_of(aneext.compile(model, device=device, allow_cpu=True))
    for wrong in (5, -6, 65537):
        request.inputs["at"][...], request.inputs["new"][...] = [[[1], [wrong]]], 1
        with pytest.raises(aneext.InputError, match=f"index {wrong} is out of range"):
            request.run()
        assert not np.any(request.states["cache"])


def test_validated_indices_do_not_count_from_the_end(device):
    g = aneext.Graph()
    at, new, cache = g.input("at", (1,), "int32"), g.input("new", (1, 3)), g.input("cache", (4, 3))
    g.output("y", g.scatter(cache, at, new * 2, 0, "update", validate_indices=True) + 1)
    program = aneext.compile(g, device=device, allow_cpu=True)
    with pytest.raises(aneext.InputError, match="index -1 is out of range"):
        program([-1], np.ones((1, 3)), np.ones((4, 3)))


@pytest.mark.parametrize("at", [[1, -1], [1, 4]])
def test_constant_positions(engine, at):
    g = aneext.Graph()
    new, cache = g.input("new", (2, 3)), g.input("cache", (4, 3))
    g.output("y", g.scatter(cache, at, new * 2, 0, "update") + 1)
    program = aneext.compile(g, device=engine, allow_cpu=True)
    new, expected = np.arange(6.0).reshape(2, 3), np.ones((4, 3))
    if 4 in at:
        with pytest.raises(aneext.InputError, match="index 4 is out of range"):
            program(new, np.zeros((4, 3)))
        return
    expected[at] += new * 2
    np.testing.assert_array_equal(program(new, np.zeros((4, 3))), expected)
    assert [segment.device for segment in program.placement] == ["ane"]


@pytest.mark.filterwarnings("ignore::aneext.PrecisionWarning")
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("options", [{}, {"gain": 1}, {"gain": 1, "reads": False}])
def test_nan_and_infinity_stay_in_their_places(device, dtype, options):
    model = cache_model("rows", (5, 3), 0, (2, 1), dtype=dtype, **options)
    request = request_of(aneext.compile(model, device=device, allow_cpu=True))
    expected = np.ones((5, 3))
    for odd in (1, np.nan, np.inf, -np.inf):
        for old, new in ((odd, 3), (3, odd)):
            expected[...] = 1
            expected[[0, 1], 0] = old  # The second is overwritten.
            request.states["cache"][...] = expected
            request.inputs["at"][...] = [[1], [3]]
            request.inputs["new"][...] = rows = np.array([[2, new, 2], [4, 4, 4]])
            request.run()
            expected[[1, 3]] = rows * options.get("gain", 2)
            np.testing.assert_array_equal(request.states["cache"], expected)
            y = expected if options.get("reads", True) else rows
            np.testing.assert_array_equal(request.outputs["y"], y / 2)


def test_a_run_that_the_cpu_repeats_finds_the_cache_unchanged(engine):
    g = aneext.Graph()
    at, new, cache = g.input("at", (1,), "int32"), g.input("new", (1, 3)), g.input("cache", (4, 3))
    g.output("y", g.reduce_sum(cache, [0]))
    g.output("next", g.scatter(cache, at, new * new, 0, "update"))
    program = aneext.compile(g, device=engine, allow_cpu=True)
    request = request_of(program)
    request.inputs["new"][...] = 2
    request.run()
    request.inputs["new"][...] = 1000
    with pytest.warns(aneext.PrecisionWarning):
        request.run()
    np.testing.assert_array_equal(request.outputs["y"], [4, 4, 4])
    np.testing.assert_array_equal(request.states["cache"], [[1e6] * 3] + [[0] * 3] * 3)


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("old_first", [False, True])
def test_the_old_cache_can_be_read_and_updated_twice(device, old_first, background):
    g = aneext.Graph()
    at, new, cache = g.input("at", (1,), "int32"), g.input("new", (1, 3)), g.input("cache", (4, 3))
    old = cache * 2 if old_first else None
    first = g.scatter(cache, at, new * 2, 0, "update")
    g.output("next", g.scatter(first, at - 1, cache[:1] + 1, 0, "update"))
    g.output("other", g.scatter(cache, at + 1, new * 3, 0, "update"))
    g.output("y", first + (cache * 2 if old is None else old))
    program = aneext.compile(g, device=device, allow_cpu=True, background=background)
    request, cache = request_of(program), np.zeros((4, 3))
    for at in (0, 1, 2, 0):
        request.inputs["at"][...], request.inputs["new"][...] = at, at + 5
        request.run()
        old, other = cache.copy(), cache.copy()
        cache[at], other[at + 1] = 2 * (at + 5), 3 * (at + 5)
        np.testing.assert_array_equal(request.outputs["y"], cache + old * 2)
        cache[at - 1] = old[0] + 1
        np.testing.assert_array_equal(request.outputs["other"], other)
        np.testing.assert_array_equal(request.states["cache"], cache)
        program.ready()


def test_a_cache_that_only_the_cpu_updates_in_place_outlasts_the_change_of_plan(engine):
    g = aneext.Graph()
    new, cache = g.input("new", (1, 3), "float16"), g.input("cache", (4, 3), "float16")
    g.output("y", g.reduce_sum(cache, [0]))
    g.output("next", g.slice_update(cache, new * 2, [1, 0], [2, 3]))
    program = aneext.compile(g, device=engine, allow_cpu=True, background=True)
    request = request_of(program)
    for step in range(3):
        request.inputs["new"][...] = step + 1
        request.run()
        np.testing.assert_array_equal(request.outputs["y"], [2 * step] * 3)
        assert np.asarray(request.states["cache"]).sum() == 6 * (step + 1)
        program.ready()


def test_an_updated_output_can_be_bound_as_the_next_input(device):
    model = cache_model("rows", (4, 3), 0, (1, 1), dtype="float16")
    program = aneext.compile(model, device=device, allow_cpu=True)
    first = program.request()
    second = program.request(bind={"cache": first.outputs["next"]})
    for at, request in enumerate((first, second)):
        request.inputs["at"][...], request.inputs["new"][...] = at, at + 1
        request.run()
    np.testing.assert_array_equal(np.asarray(second.outputs["next"])[:, 0], [2, 4, 0, 0])
    assert not np.any(first.inputs["cache"])


def test_a_carried_cache_can_be_an_array_of_any_strides():
    program = aneext.compile(cache_model("rows", (4, 3), 0, (1, 1)), device="cpu")
    for cache in (np.ones((4, 3), np.float32), np.ones((3, 8), np.float32).T[::2]):
        request = request_of(program, bind={"cache": cache})
        request.inputs["at"][...], request.inputs["new"][...] = 2, [1, 2, 3]
        request.run()
        np.testing.assert_array_equal(cache, [[1, 1, 1], [1, 1, 1], [2, 4, 6], [1, 1, 1]])


def least_time(work):
    times = []
    for _ in range(5):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


@pytest.mark.parametrize("options", [{"device": "cpu"}, {"emulate": "M4", "guard": False}])
@pytest.mark.parametrize(
    ("form", "dtype", "state"),
    [("transposed", "float32", False), ("counting", "float16", False), ("along", "float16", True)],
)
def test_a_token_costs_far_less_than_a_copy_of_the_cache(options, form, dtype, state):
    shape = (4, 16384, 128)
    model = cache_model(form, shape, 1, (1, 1, 1), dtype=dtype, state=state, reads=False)
    request = request_of(aneext.compile(model, **options))
    request.inputs["new"][...] = 1
    cache, spare = np.asarray(request.states["cache"]), np.ones(shape, dtype)
    assert least_time(request.run) < least_time(lambda: np.copyto(spare, cache)) / 5
    assert cache[:, :2].sum() == 2 * 4 * 128


def test_layers_share_the_mask_of_positions_that_each_works_out_again():
    g = aneext.Graph()
    at, x = g.input("at", (1,), "int32"), g.input("x", (1, 8))
    for layer in range(4):
        cache = g.scatter(g.input(f"cache{layer}", (6, 8)), at + 1, x * 2, 0, "update")
        x = g.reduce_max(cache, [0], True)
    g.output("y", x)
    mil = aneext.check(g).mil
    assert "> in05" in mil
    assert "> in06" not in mil


@pytest.mark.parametrize("low", [-1e9, -3e38])
@pytest.mark.parametrize("is_fed", [False, True])
def test_a_carried_attention_mask_may_lie_past_fp16(engine, is_fed, low):
    g = aneext.Graph()
    at, new, x = g.input("at", (1,), "int32"), g.input("new", (1,)), g.input("x", (4,))
    mask = g.scatter(g.input("cache", (4,)), at, new if is_fed else np.float32([0]), 0, "update")
    g.output("y", g.softmax(g.linear(x, np.eye(4, dtype=np.float32)) + mask, -1))
    g.output("next", mask)
    request = request_of(aneext.compile(g, device=engine, allow_cpu=True, guard=False))
    request.states["cache"][...] = low
    for at in range(3):
        request.inputs["at"][...] = at
        request.run()
        shown = np.arange(4) <= at
        np.testing.assert_allclose(request.outputs["y"], shown / (at + 1), atol=0.001)
        np.testing.assert_array_equal(request.states["cache"], np.float32(low) * ~shown)


def test_an_infinity_in_one_new_row_spoils_no_other_after_rescaling():
    g = aneext.Graph()
    cache, x = g.input("cache", (7, 3000)), g.input("x", (7, 3000))
    g.output("y", g.scatter(cache, g.input("at", (7,), "int32"), x * 2, 0, "update") + 1)
    old, new = np.random.default_rng(0).uniform(-9, 9, (2, 7, 3000))
    program = aneext.compile(g, samples=[(old, new, np.arange(7))], emulate="M4", guard=False)
    new[:4, 0] = [-np.inf, 9, -8, 3]
    assert program(old, new, np.arange(7))[:4, 0].tolist() == [-np.inf, 19, -15, 7]


def test_the_old_rows_of_a_cache_do_not_hide_the_error_of_a_new_one():
    g = aneext.Graph()
    row = g.linear(g.input("x", (1, 64)), np.eye(64, dtype="f4"), np.full(64, 3000, "f4"))
    cache, at = g.input("cache", (1024, 64)), g.input("at", (1,), "int32")
    g.output("next", g.scatter(cache, at, row - g.input("offset", (1, 64)), 0, "update"))
    old = np.random.default_rng(0).standard_normal((1024, 64))
    with pytest.warns(aneext.PrecisionWarning):
        new = aneext.compile(g, emulate="M4")(old[:1], old, [5], np.full((1, 64), 3000))
    np.testing.assert_allclose(new[5], old[0], atol=1e-3)
