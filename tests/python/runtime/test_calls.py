"""Calling a program with arrays: what is converted, what is refused, and who owns the results."""

import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import numpy as np
import pytest

import aneext
from mil_text import program as mil
from small_programs import accumulator, doubling, random, stateful

X = np.arange(-3, 3).reshape(2, 3)
SAME_VALUES = {
    "float64": X.astype(np.float64),
    "int64": X,
    "longlong": X.astype(np.longlong),
    "int8": X.astype(np.int8),
    "big-endian": X.astype(">f4"),
    "column-major": np.asfortranarray(X, np.float16),
    "reversed": X[::-1, ::-1].astype(np.float32)[::-1, ::-1],
    "strided": np.repeat(X.astype(np.float32), 3, axis=1)[:, ::3],
    "unaligned": np.frombuffer(b"\0" + X.astype("f4").tobytes(), "f4", offset=1).reshape(2, 3),
    "list": X.tolist(),
    "memoryview": memoryview(X.astype(np.float32)),
    "Tensor": aneext.Tensor.from_dlpack(X.astype(np.float16)),
}


@pytest.mark.parametrize("port", ["fp16", "fp32"])
def test_any_array_of_the_same_values(device, port):
    program = aneext.compile(doubling((2, 3), port), device=device)
    expected = (2 * X).astype(program.outputs["y"].dtype)
    for form, x in SAME_VALUES.items():
        np.testing.assert_array_equal(program(x), expected, err_msg=form, strict=True)
    np.testing.assert_array_equal(program(np.broadcast_to(1.5, (2, 3))), np.full((2, 3), 3))
    np.testing.assert_array_equal(program.run(MappingProxyType({"x": X}))["y"], expected)


def test_a_scalar_port_takes_a_number(device):
    assert aneext.compile(doubling(()), device=device)(1.25) == 2.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p(X), 'the input "h_in" is missing; the inputs are: "x", "h_in"'),
        (lambda p: p(X, X, X), 'got 3 arrays, but the inputs are: "x", "h_in"'),
        (lambda p: p(X, x=X), 'the input "x" is given twice'),
        (lambda p: p(X, h=X), 'there is no input "h"; the inputs are: "x", "h_in"'),
        (lambda p: p({"x": X}), "program.run() takes the inputs as a dict"),
        (lambda p: p.run([X, X]), "the inputs must be a dict by name, not a list"),
        (lambda p: p.run({0: X}), "the name of an input must be text, not 0"),
        (lambda p: p(X, X.T), 'input "h_in": expected the shape (2, 3), got (3, 2)'),
        (lambda p: p(X[None], X), 'input "x": expected the shape (2, 3), got (1, 2, 3)'),
        (
            lambda p: p(X + 1j, X),
            "expected an array of bool, integers or floats, got numpy.ndarray",
        ),
        (lambda p: p(None, X), 'input "x": expected an array of bool, integers or floats'),
        (lambda p: p("text", X), 'input "x": expected an array of bool, integers or floats'),
        (lambda p: p([[1], [2, 3]], X), "a list that NumPy cannot read"),
        (lambda p: p(X, X * 1e6), "does not fit float16"),
    ],
)
def test_wrong_calls_say_what_was_expected(device, call, message):
    program = aneext.compile(accumulator((2, 3)), device=device)
    with pytest.raises(aneext.InputError, match=re.escape(message)):
        call(program)
    np.testing.assert_array_equal(program(X, X)[0], 4 * X)


@pytest.mark.parametrize("value", [2**31, -(2**31) - 1, 0.5, np.nan])
def test_a_value_that_an_integer_port_cannot_hold(value):
    program = aneext.compile(doubling((2,), "int32"), device="cpu")
    np.testing.assert_array_equal(program(np.array([2**24 + 1, -3])), [2**25 + 2, -6])
    with pytest.raises(aneext.InputError, match=r'input "x": .* does not fit int32'):
        program(np.array([1, value]))


def test_an_fp32_value_too_large_for_the_engine_raises(engine):
    program = aneext.compile(doubling((2, 3), "fp32"), device=engine)
    with pytest.raises(aneext.InputError, match=r'input "x": .* does not fit float16'):
        program(X * 1e6)
    request = program.request()
    request.inputs["x"][...] = 1e6
    with pytest.raises(aneext.InputError, match=r'input "x": .* does not fit float16'):
        request.run()


def test_results_belong_to_the_caller(device):
    with aneext.compile(doubling((2, 3)), device=device) as program:
        first, second = program(X), program(-X)
    assert first.flags.owndata and first.flags.writeable and first.flags.c_contiguous
    np.testing.assert_array_equal(first, 2 * X)
    np.testing.assert_array_equal(second, -2 * X)


def test_every_call_starts_from_zeroed_states(device):
    program = aneext.compile(stateful(), device=device)
    assert list(program.inputs) == ["x"]
    for _ in range(3):
        np.testing.assert_array_equal(program(np.ones((1, 4))), np.full((1, 4), 2))


def test_a_program_without_inputs():
    text = mil("tensor<int32, [2]> y = const()[val = tensor<int32, [2]>([4, 5])];", params="")
    assert aneext.compile(text, device="cpu")().tolist() == [4, 5]


@pytest.mark.parametrize("shape", [(2, 3), (64, 1024)])
def test_many_threads_each_get_their_own_answer(device, shape):
    program = aneext.compile(doubling(shape), device=device)

    def work(seed):
        x = random(shape, seed=seed)
        expected = (x + x).tobytes()
        return all(program(x).tobytes() == expected for _ in range(25))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(12)))
    assert program.stats.runs == 300


def test_an_index_out_of_range_raises_and_is_counted():
    g = aneext.Graph()
    g.output("y", g.gather(np.arange(4, dtype=np.float32), g.input("i", (1,), "int32")))
    program = aneext.compile(g, device="cpu")
    with pytest.raises(aneext.InputError):
        program([4])
    assert program([3]) == 3
    assert (program.stats.runs, program.stats.failures) == (2, 1)


@pytest.mark.parametrize(("shape", "keeps"), [((2, 3), True), ((1024, 1024), False)])
def test_only_a_brief_program_keeps_the_gil(shape, keeps):
    program = aneext.compile(doubling(shape), device="cpu", threads=1)
    request, x = program.request(), random(shape)
    program(x)
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    # The other thread can now run only if this one lets go.
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        for _ in range(20_000):
            if ran:
                break
            program(x)
            request.run()
        kept = not ran
    finally:
        sys.setswitchinterval(interval)
    other.join()
    assert kept == keeps
