"""A run that replaces slices of a state writes only those, in place, on the engine too."""

import re

import numpy as np
import pytest

import aneext


def cache_model(shape, part, dtype="float16", *, wide=None, write="write_state"):
    """Puts `new` at `at` in each of two caches, and gives their sum."""
    g = aneext.Graph()
    wide = wide or dtype
    new, at = g.input("new", part, wide), g.input("at", (len(shape),), "int32")
    end = at + np.int32(part)
    caches = []
    for name, sign in (("keys", 1), ("values", -0.5)):
        state = g.state(name, shape, dtype)
        updated = g.slice_update(g.read_state(state).astype(wide), new * sign, at, end)
        getattr(g, write)(state, updated.astype(dtype))
        caches.append(g.read_state(state))
    g.output("y", caches[0] + caches[1])
    return g


def engine_outputs(model):
    """The number of elements of each output of the model's engine segments."""
    mil = aneext.check(model).mil
    shapes = re.findall(r"tensor<fp16, \[([\d, ]+)\]> out\d+ =", mil)
    return sorted(int(np.prod([int(n) for n in shape.split(",")])) for shape in shapes)


CACHES = [
    ((2, 9, 5), (2, 1, 5)),
    ((2, 9, 5), (2, 4, 5)),
    ((2, 5, 40), (2, 5, 3)),
    ((9, 2, 5), (4, 2, 5)),
    ((3, 1, 2, 9, 5), (1, 1, 2, 4, 5)),
    ((7,), (2,)),
]


@pytest.mark.parametrize(("shape", "part"), CACHES)
@pytest.mark.parametrize(
    "options", [{}, {"wide": "float32"}, {"dtype": "float32"}, {"write": "coreml_update_state"}]
)
def test_the_engine_gives_only_the_new_rows(engine, shape, part, options):
    model = cache_model(shape, part, **options)
    assert engine_outputs(model) == [np.prod(part), np.prod(part), np.prod(shape)]
    program = aneext.compile(model, device=engine, allow_cpu=True)
    assert [segment.device for segment in program.placement] == ["cpu", "ane"]

    rng, request = np.random.default_rng(0), program.request()
    keys, values = (np.asarray(state) for state in request.states.values())
    expected = np.zeros(shape)
    with program.queue() as queue:
        for step in range(4):
            at = rng.integers(np.subtract(shape, part) + 1)
            # Up to 64,000: past what one of the engine's products can give.
            new = rng.integers(-1000, 1000, part) * 64
            request.inputs["at"][...], request.inputs["new"][...] = at, new
            request.run() if step % 2 else queue.submit(request).result()
            expected[tuple(map(slice, at, at + part))] = new
            np.testing.assert_array_equal(keys, expected)
            np.testing.assert_array_equal(values, expected * -0.5)
            np.testing.assert_array_equal(request.outputs["y"], expected * 0.5)


def test_a_carried_position_moves_only_after_the_rows_are_written(device):
    g = aneext.Graph()
    new, at = g.input("new", (1, 5), "float16"), g.input("at", (2,), "int32")
    state = g.state("keys", (4, 5), "float16")
    g.write_state(state, g.slice_update(g.read_state(state), new * 2, at, at + np.int32([1, 5])))
    g.output("y", g.read_state(state) + 1)
    g.output("next", at + np.int32([1, 0]))
    request = aneext.compile(g, device=device, allow_cpu=True).request(carry={"next": "at"})
    expected = np.zeros((4, 5))
    for row in range(3):
        request.inputs["new"][...] = row + 1
        request.run()
        expected[row] = 2 * (row + 1)
        np.testing.assert_array_equal(request.states["keys"], expected)


def test_the_rest_of_the_state_is_not_written(device):
    program = aneext.compile(
        cache_model((2, 9, 5), (2, 4, 5)), device=device, allow_cpu=True, guard=False
    )
    request = program.request()
    # A pass through the engine, which has no NaN, would make it infinite.
    request.states["keys"][:, 8] = np.nan
    request.run()
    assert np.isnan(request.states["keys"][:, 8]).all()


@pytest.mark.parametrize("at", [(0, 6, 0), (0, 9, 0), (1, 0, 0), (0, 0, -1)])
def test_a_position_outside_the_state_raises_and_changes_nothing(device, at):
    program = aneext.compile(cache_model((2, 9, 5), (2, 4, 5)), device=device, allow_cpu=True)
    request = program.request()
    request.inputs["new"][...], request.inputs["at"][...] = 1, at
    with pytest.raises(aneext.InputError, match="does not hold"):
        request.run()
    assert not any(np.any(state) for state in request.states.values())


def test_bounds_that_the_mask_cannot_check_are_checked_before_any_write(engine):
    g = aneext.Graph()
    new, end = g.input("new", (1, 5), "float16"), g.input("end", (2,), "int32")
    for name, bound in (("first", [1, 5]), ("second", end)):
        state = g.state(name, (3, 5))
        g.write_state(state, g.slice_update(g.read_state(state), new * 2, [0, 0], bound))
    g.output("y", g.relu(new))
    request = aneext.compile(g, device=engine, allow_cpu=True).request()
    request.inputs["new"][...], request.inputs["end"][...] = 1, [1, 3]
    with pytest.raises(aneext.InputError, match=r'state "second".* does not hold 5'):
        request.run()
    assert not any(np.any(state) for state in request.states.values())


@pytest.mark.parametrize("constant", [False, True])
def test_fixed_slices_need_no_cpu_segment(device, constant):
    g = aneext.Graph()
    x, state = g.input("x", (6,), "float16"), g.state("s", (4, 6))
    old = g.read_state(state)
    content = g.slice_update(old, old[:3], [1, 0], [4, 6])
    content = g.slice_update(content, x, [0, 0], [0, 6], squeeze_mask=[True, False])
    if constant:
        content = g.slice_update(content, np.float16([[8, 7]]), [0, 2], [1, 4])
    else:
        pair = (x[:2] * 0 + np.float16([7, 8])).reshape(1, 2)
        content = g.slice_update(content, pair, [0, 3], [1, 1], stride=[1, -1])
    g.write_state(state, content)
    g.output("y", old * 2)
    request, expected = aneext.compile(g, device=device).request(), np.zeros((4, 6))
    for step in range(5):
        request.inputs["x"][...] = row = np.arange(6) + step
        request.run()
        np.testing.assert_array_equal(request.outputs["y"], expected * 2)
        expected = np.vstack([row, expected[:3]])
        expected[0, 2:4] = 8, 7
        np.testing.assert_array_equal(request.states["s"], expected)


def test_a_state_that_passes_through_a_narrower_type_is_replaced_whole():
    g = aneext.Graph()
    x, state = g.input("x", (1,), "float16"), g.state("s", (2,), "float32")
    narrow = g.slice_update(g.read_state(state).astype("float16"), x, [0], [1])
    g.write_state(state, narrow.astype("float32"))
    g.output("y", x * 2)
    assert engine_outputs(g) == [1, 2]
