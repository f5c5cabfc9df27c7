"""A call on the CPU reads large inputs where they are, and hands over its outputs' memory."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import aneext

WIDTH = 4096


def growing_cache():
    g = aneext.Graph()
    past, row = g.input("past", (None, WIDTH)), g.input("row", (1, WIDTH))
    present = g.concat([past, row * g.parameter("gain", np.float32([2]))], 0)
    g.output("present", present)
    g.output("twice", g.relu(present + present))
    return aneext.compile(g, device="cpu")


def arrays(rows, seed=0):
    values = np.random.default_rng(seed).standard_normal((rows + 1, WIDTH), np.float32)
    return values[:-1], values[-1:]


def check(outputs, past, row, gain=2):
    present = np.concatenate([past, row * gain])
    np.testing.assert_array_equal(outputs[0], present)
    np.testing.assert_array_equal(outputs[1], np.maximum(2 * present, 0))


def test_outputs_that_are_kept_outlive_later_calls_and_the_program():
    program, kept = growing_cache(), []
    for seed, rows in enumerate([8, 8, 9, 8, 30, 9, 7] * 2):
        given = arrays(rows, seed)
        outputs = program(*given)
        if seed % 3:
            kept.append((outputs, *given))
    program.close()
    del program, outputs
    gc.collect()
    for call in kept:
        check(*call)
        assert call[0][0].flags.writeable and call[0][0].flags.c_contiguous


def test_an_output_is_the_next_input_while_a_parameter_changes():
    program = growing_cache()
    past, row = arrays(2)
    for gain in range(1, 50):
        program.set_parameters({"gain": np.float32([gain])})
        before = past.copy()
        outputs = program(past, row)
        check(outputs, before, row, gain)
        np.testing.assert_array_equal(past, before)
        past = outputs[0]


def misaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        misaligned,
        lambda x: x.astype(np.float64),
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.repeat(x, 2, 0)[::2],
    ],
    ids=["transposed", "misaligned", "wider", "reversed", "strided"],
)
def test_an_array_that_must_be_copied_follows_one_that_was_not(form):
    program = growing_cache()
    first, (past, row) = arrays(8), arrays(8, 1)
    check(program(*first), *first)
    check(program(form(past), row), past, row)


def test_the_queue_copies_after_a_call_that_did_not():
    program = growing_cache()
    first, (past, row) = arrays(8), arrays(8, 1)
    outputs = program(*first)
    with program.queue() as queue:
        given = past.copy()
        future = queue.submit((given, row))
        given[:] = 0
        check(future.result(), past, row)
    check(outputs, *first)


def test_a_call_that_raises_leaves_nothing_borrowed():
    g = aneext.Graph()
    g.output("y", g.gather(g.input("table", (8, WIDTH)), g.input("ids", (8,), "int32")))
    program = aneext.compile(g, device="cpu")
    ids, table = np.arange(8)[::-1], arrays(8, 1)[0]
    with pytest.raises(aneext.InputError, match="out of range"):
        program(arrays(8)[0], ids + 1)
    np.testing.assert_array_equal(program(np.asfortranarray(table), ids), table[ids])


def test_threads_that_share_and_replace_shapes():
    program = growing_cache()

    def call(seed):
        given = arrays(5 + seed * 7 % 41, seed)
        for _ in range(2):
            check(program(*given), *given)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, range(120)))
