"""States are read and updated where they lie, and values read earlier stay as they were."""

import ctypes
import mmap

import numpy as np
import pytest

import aneext
from cpu_programs import assert_close, assert_same, normal


def stateful(function, shape=(4, 4), dtype="float16"):
    """A request for `function(g, state)`, whose state starts as 0, 1, 2..., and that content."""
    g = aneext.Graph()
    for index, result in enumerate(function(g, g.state("s", shape, dtype))):
        g.output(f"y{index}", result)
    request = aneext.compile(g, device="cpu").request()
    start = np.arange(np.prod(shape), dtype=dtype).reshape(shape)
    request.states["s"][...] = start
    request.run()
    return [np.asarray(t) for t in (request.states["s"], *request.outputs.values())], start


def assert_all_same(actual, expected):
    for one, wanted in zip(actual, expected, strict=True):
        assert_same(one, wanted)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_values_read_before_a_write_keep_the_old_content(dtype):
    def function(g, state):
        old = g.read_state(state)
        row = old[1]
        g.write_state(state, old + 1)
        return old, row * 2, g.read_state(state)

    actual, s = stateful(function, dtype=dtype)
    assert_all_same(actual, [s + 1, s, s[1] * 2, s + 1])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_state_can_become_a_view_of_itself(dtype):
    actual, s = stateful(
        lambda g, state: [g.coreml_update_state(state, g.read_state(state).T)], (9, 9), dtype
    )
    assert_all_same(actual, [s.T, s.T])


def test_an_update_from_the_state_itself_and_a_reader_of_the_old_content():
    def function(g, state):
        old = g.read_state(state)
        shifted = g.slice_update(old, old[:3], [1, 0], [4, 4])
        g.write_state(state, shifted)
        return old[3], shifted

    actual, s = stateful(function)
    assert_all_same(actual, [s[[0, 0, 1, 2]], s[3], s[[0, 0, 1, 2]]])


def test_a_read_between_an_update_and_its_write_sees_the_old_content():
    def function(g, state):
        updated = g.slice_update(g.read_state(state), np.ones((1, 4), "f2"), [0, 0], [1, 4])
        between = g.read_state(state) + 0.5
        g.write_state(state, updated)
        return [between]

    actual, s = stateful(function)
    assert_all_same(actual, [np.vstack([np.ones((1, 4), "f2"), s[1:]]), s + 0.5])


def test_an_update_that_is_not_written_leaves_the_state():
    actual, s = stateful(
        lambda g, state: [g.slice_update(g.read_state(state), np.ones(4, "f2"), [0], [4])], (4,)
    )
    assert_all_same(actual, [s, np.ones(4, "f2")])


def test_a_wider_update_is_not_rounded_for_its_other_readers():
    def function(g, state):
        wide = g.read_state(state).astype("float32")
        updated = g.slice_update(wide, np.array([0.1], "f4"), [0], [1])
        g.write_state(state, updated.astype("float16"))
        return [updated]

    actual, _ = stateful(function, (2,))
    assert_all_same(actual, [np.array([0.1, 1], "f2"), np.array([0.1, 1], "f4")])


def test_writes_in_a_loop():
    def function(g, state):
        first = g.read_state(state)

        def body(i):
            g.write_state(state, g.read_state(state) + first)
            return [i + 1]

        g.while_loop(lambda i: i < 3, body, [0])
        return [first]

    actual, s = stateful(function)
    assert_all_same(actual, [s * 4, s])


def resident_pages(array):
    """How many pages of an array's memory have been read or written."""
    pages = (ctypes.c_ubyte * (array.nbytes // mmap.PAGESIZE))()
    start, size = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
    assert ctypes.CDLL(None).mincore(start, size, pages) == 0
    return sum(page & 1 for page in pages), len(pages)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_kv_cache_step_touches_only_its_own_rows(dtype):
    g = aneext.Graph()
    cache = g.state("cache", (2, 1 << 19, 32), "float16")
    row, at = g.input("row", (1, 1, 32), dtype), g.input("at", (1,), "int32")
    content = g.read_state(cache).astype(dtype)
    for layer in range(2):
        begin, end = g.concat([[layer], at, [0]], 0), g.concat([[layer + 1], at + 1, [32]], 0)
        content = g.slice_update(content, row * (layer + 1), begin, end)
    g.write_state(cache, content.astype("float16"))
    recent = g.read_state(cache).astype(dtype)[:, :4]
    g.output("y", g.scaled_dot_product_attention(row, recent[:1], recent[1:]))

    request = aneext.compile(g, device="cpu").request()
    rows = normal(4, 32, dtype=np.float16)
    for step in range(4):
        request.inputs["row"][...] = rows[step]
        request.inputs["at"][...] = step
        request.run()
    stored = np.asarray(request.states["cache"])
    touched, pages = resident_pages(stored)
    assert touched < pages / 4
    assert_same(stored[:, :4], np.stack([rows, rows * 2]))
    rows = rows.astype(float)
    weights = np.exp(rows @ rows[3] / 32**0.5)
    assert_close(np.asarray(request.outputs["y"])[0, 0], weights @ rows * 2 / weights.sum(), 2e-3)


def test_a_state_in_a_surface_with_padded_rows(engine):
    g = aneext.Graph()
    state = g.state("s", (1, 3, 4, 5), "float16")
    part = g.input("part", (1, 3, 1, 5), "float16")
    g.write_state(state, g.slice_update(g.read_state(state), part, [0, 0, 2, 0], [1, 3, 3, 5]))
    g.output("y", g.read_state(state).reshape(12, 5) * 2)
    surface = aneext.Tensor((1, 3, 4, 5), "float16", device=engine)
    assert not np.asarray(surface).flags.c_contiguous
    surface[...] = expected = normal(1, 3, 4, 5, dtype=np.float16)
    request = aneext.compile(g, device="cpu").request(bind={"s": surface})
    request.inputs["part"][...] = expected[:, :, 2:3] = normal(1, 3, 1, 5, dtype=np.float16)
    request.run()
    assert_same(np.asarray(surface), expected)
    assert_same(np.asarray(request.outputs["y"]), expected.reshape(12, 5) * 2)
