"""Building programs with `Graph`."""

import inspect
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import aneext
from aneext.graph._builder import Builder
from aneext.graph._graph import to_builder, to_graph

X = np.array([[-2.5, 0.5, 3.0], [1.0, -0.25, 7.0]], np.float32)


def evaluate(build, *inputs):
    g = aneext.Graph()
    g.output("y", build(g, *(g.input(f"x{i}", x.shape, x.dtype) for i, x in enumerate(inputs))))
    return aneext.compile(g, device="cpu", threads=1)(*inputs)


def test_every_op_of_the_table_is_a_method():
    g = aneext.Graph()
    table = aneext._core.op_table()
    assert len(table) > 150
    assert all(callable(getattr(g, kind)) and kind in dir(g) for kind in table)
    assert g.conv.__doc__.startswith("conv(x, weight, bias=None")
    with pytest.raises(AttributeError, match="did you mean 'softmax'"):
        g.sofmax  # noqa: B018


def test_arrays_take_the_type_of_the_other_operands(device):
    kernel = np.random.default_rng(0).standard_normal((4, 8, 1, 1))
    g = aneext.Graph()
    x = g.input("x", (1, 8, 1, 32), "float16")
    g.output("y", g.relu(g.conv(x, weight=kernel, bias=[1, 2, 3, 4])) * 2)
    data = np.random.default_rng(1).standard_normal((1, 8, 1, 32))
    y = aneext.compile(g, device=device)(data)
    sums = np.einsum("oi,nihw->nohw", kernel[..., 0, 0], data) + np.arange(1, 5)[:, None, None]
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, np.maximum(sums, 0) * 2, atol=0.03)


BINARY = "add sub mul truediv floordiv mod lt le gt ge eq ne"


@pytest.mark.parametrize("name", BINARY.split())
@pytest.mark.parametrize("x", [X, np.int32([[-7, 2, 3], [1, -1, 8]])], ids=["float", "int"])
def test_operators_agree_with_numpy(name, x):
    apply = getattr(operator, name)

    def cases(x):
        return [apply(x, 3), apply(2, x), apply(x, x[0]), apply(np.array([1, -2, 3]), x)]

    np.testing.assert_allclose(evaluate(lambda g, x: g.stack(cases(x), 0), x), cases(x), rtol=1e-6)


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: -x + abs(x) ** 1.5 + 2**x,
        lambda x: x @ x.T + X @ x.T,
        lambda x: ((x > 0) & ~(x > 2)) | ((x < -1) ^ True),
        lambda x: x.reshape(3, -1).transpose(1, 0).astype(np.int32),
        lambda x: x.transpose().astype("int64"),
        lambda x: sum(x),
        lambda x: x[:, [2, 0]] + x[np.array([1])][..., :2],
        lambda x: x[None, :, :, None][0, :, [1, 2]],
    ],
)
def test_expressions_agree_with_numpy(expression):
    np.testing.assert_allclose(evaluate(lambda g, x: expression(x), X), expression(X), rtol=1e-5)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(arrays.basic_indices((2, 3, 4), allow_newaxis=True))
def test_indexing_agrees_with_numpy(key):
    data = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    np.testing.assert_array_equal(evaluate(lambda g, x: x[key], data), data[key], strict=True)


def test_a_value_as_an_index_is_checked_when_it_runs():
    assert evaluate(lambda g, x, i: x[:, i], X, np.int32([2, -3])).tolist() == X[:, [2, 0]].tolist()
    with pytest.raises(aneext.InputError):
        evaluate(lambda g, x, i: x[:, i], X, np.int32([3]))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x: x @ x, "inner dimensions"),
        (lambda g, x: x + np.ones(5), r"\(2, 3\).*\(5,\)"),
        (lambda g, x: x + x.astype("float32"), "cast one of them"),
        (lambda g, x: x * 1e6, "does not fit in float16"),
        (lambda g, x: x[2], "index 2 is out of range"),
        (lambda g, x: x[0, 0, 0], "too many indices"),
        (lambda g, x: x[[0], [0]], "only one array"),
        (lambda g, x: x[0.5:], "must be integers"),
        (lambda g, x: g.softmax(x, axes=1), "no argument 'axes'; it takes x, axis"),
        (lambda g, x: g.softmax(x, 0, 1), "at most 2 arguments"),
        (lambda g, x: g.linear(x), "weight"),
        (lambda g, x: g.add(x, [[1], [2, 3]]), "cannot make a constant"),
        (lambda g, x: g.add(x, object()), "object"),
        (lambda g, x: g.reshape(x, [2**40]), "does not fit in int32"),
        (lambda g, x: g.constant([16], "uint4"), "does not fit in uint4"),
        (lambda g, x: g.constant([0.5], "int4"), "does not fit in int4"),
        (lambda g, x: g.constant(1, name=3), "must be text"),
        (lambda g, x: g.relu(x, name="\ud800"), "must be text"),
        (lambda g, x: g.rsqrt(x, [0.1, 0.1]), "single value"),
        (lambda g, x: g.input("z", (None, 2**40)), "limit"),
        (lambda g, x: g.relu(aneext.Graph().input("x", ())), "another graph"),
        (lambda g, x: g.input("x", (1,)), "'x' is taken"),
        (lambda g, x: g.input("z", (1.5,)), "no shape"),
        (lambda g, x: g.input("z", (2**40, 2**40)), "overflow|limit|large"),
        (lambda g, x: g.input("z", (1,), "complex64"), "no element type"),
        (lambda g, x: g.output(3, x), "must be text"),
        (lambda g, x: g.cond(x[0, 0] > 0, lambda: x, lambda: (x, x)), "differ in number"),
        (lambda g, x: g.cond(True, lambda: g.input("z", ()), lambda: x), "inside a branch"),
    ],
)
def test_a_mistake_raises_at_its_line_and_leaves_the_graph_usable(mistake, message):
    g = aneext.Graph()
    x = g.input("x", (2, 3), "float16")
    with pytest.raises(aneext.CompileError, match=message) as raised:
        mistake(g, x)
    assert f"{__file__}:{mistake.__code__.co_firstlineno}" in str(raised.value)
    g.output("y", -x)
    np.testing.assert_array_equal(aneext.compile(g, device="cpu")(X), -X)


def test_an_error_at_specialisation_names_the_line_too():
    g = aneext.Graph()
    y, line = g.input("x", (None,)).reshape(2, -1), inspect.currentframe().f_lineno
    g.output("y", y)
    with pytest.raises(aneext.Error, match=f"test_graph.py:{line}"):
        aneext.compile(g, device="cpu")(np.zeros(3))


def test_a_value_has_no_elements_yet():
    g = aneext.Graph()
    x = g.input("x", (None, 3))
    assert (x.shape, x.ndim, x.dtype) == ((None, 3), 2, np.float32)
    for use in (bool, list, np.asarray):
        with pytest.raises(TypeError):
            use(x)
    with pytest.raises(aneext.CompileError, match="no output"):
        aneext.compile(g)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(
        st.text() | st.sampled_from(['x") ; evil(', "tensor", "a b", "a_b", "0", "", "\0"]),
        min_size=4,
        max_size=4,
        unique=True,
    )
)
def test_any_text_is_a_name_and_survives_saving(tmp_path_factory, names):
    a, b, weight, out = names
    g = aneext.Graph()
    first = g.input(a, ())
    g.output(out, g.sub(first, g.input(b, ()), name=a) * g.parameter(weight, 2.0))
    g.output(a, first)
    folder = tmp_path_factory.mktemp("saved")
    aneext.compile(g, device="cpu").save(folder)
    program = aneext.compile(folder, device="cpu")
    program.set_parameters({weight: 10.0})
    assert program.run({a: 5.0, b: 3.0}) == {out: 20, a: 5}
    assert len(aneext.compile(str(g), device="cpu").inputs) == 3


def test_constants_are_copies_and_parameters_can_change(device):
    scale, shift = np.ones((1, 3), np.float16), np.ones(3, np.float16)
    g = aneext.Graph()
    g.output("y", g.input("x", (2, 3), "float16") * g.parameter("w", scale) + shift)
    scale[...] = shift[...] = 100
    program = aneext.compile(g, device=device)
    assert list(program.inputs) == ["x"]
    np.testing.assert_array_equal(program(X), X + 1)
    program.set_parameters({"w": [[2, 0, -1]]})
    np.testing.assert_array_equal(program(X), X * [2, 0, -1] + 1)


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("int4", -8, 8), ("uint3", 0, 8), ("int8", -9, 9)]
)
@pytest.mark.parametrize("given_as", ["int64", "int8", "float32", "float64"])
def test_packed_weights(dtype, low, high, given_as):
    levels = np.random.default_rng(0).integers(low, high, (5, 3)).astype(given_as)

    def build(g, x):
        return g.linear(x, g.constexpr_blockwise_shift_scale(g.constant(levels, dtype), [[0.5]]))

    np.testing.assert_allclose(evaluate(build, X), X @ levels.T / 2)


def test_several_results_are_a_tuple():
    g = aneext.Graph()
    values, indices = g.topk(g.input("x", (2, 3)), k=1)
    g.output("values", values)
    g.output("indices", indices)
    g.output("again", values)
    g.output("fixed", [1, 2])
    results = [y.tolist() for y in aneext.compile(g, device="cpu")(X)]
    assert results == [[[3], [7]], [[2], [2]], [[3], [7]], [1, 2]]


def test_a_state_lasts_between_runs(device):
    g = aneext.Graph()
    total = g.state("total", (2, 3))
    before = g.read_state(total)
    assert g.write_state(total, before + g.input("x", (2, 3), "float16")) is None
    g.output("before", before)
    request = aneext.compile(g, device=device, allow_cpu=True).request()
    request.inputs["x"][...] = X
    for count in range(3):
        request.run()
        np.testing.assert_array_equal(request.outputs["before"], X * count)


@pytest.mark.parametrize(("start", "steps"), [(1, 0), (6, 8), (27, 111)])
def test_a_branch_inside_a_loop(start, steps):
    def collatz(g, n):
        def step(n, count):
            return g.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

        return g.while_loop(lambda n, count: n > 1, step, (n, 0))[1]

    assert evaluate(collatz, np.array(start, np.int32)) == steps


def test_a_value_cannot_leave_its_branch_by_the_side():
    g, leaked = aneext.Graph(), []
    x = g.input("x", ())
    g.cond(x > 0, lambda: leaked.append(-x) or x, lambda: x)
    with pytest.raises(aneext.CompileError, match="return it from there"):
        g.relu(leaked[0])


def test_a_graph_from_a_module_can_be_extended_and_have_its_constants_replaced():
    g = aneext.Graph()
    g.output("y", g.input("x", (2, 3)) * g.constant(X, name="w") + g.parameter("b", X[0]))
    model = Builder.from_module(to_builder(g).to_module())
    copy = to_graph(model)
    copy.output("z", -model.outputs["y"])
    np.testing.assert_array_equal(aneext.compile(copy, device="cpu")(X)[1], -(X * X + X[0]))

    body, _, _ = to_builder(g).to_module().function()
    (weight,) = dict(body.ops[0].arguments)["y"]
    other = aneext.Graph()
    x = other.input("x", (2, 3))
    known = {body.params[0]: x, body.params[1]: x, weight: other.constant(2.0)}
    other.output("y", to_builder(other).inline(to_builder(g), known)["y"])
    assert weight.name == "w"
    np.testing.assert_array_equal(aneext.compile(other, device="cpu")(X), X * 3)


@pytest.mark.parametrize("narrow", ["int16", "uint16"])
def test_a_cast_to_16_bits_cannot_wrap_an_index_into_range(narrow):
    def look_up(g, x, ids):  # As coremltools converts an embedding.
        ids = ids.astype(narrow).astype("int32")
        return g.gather(x, g.select(ids >= 0, ids, ids + 2).astype(narrow))

    np.testing.assert_array_equal(evaluate(look_up, X, np.int32([1, 0])), X[::-1])
    with pytest.raises(aneext.InputError):
        evaluate(look_up, X, np.int32([2**16 + 1]))


@pytest.mark.parametrize("folded", ["x", "y"])
def test_folding_an_operand_does_not_change_a_products_dtype(folded):
    g = aneext.Graph()
    left = g.constant(X, "float16")
    product = (left + 0) @ g.parameter("w", X.T) if folded == "x" else left @ (g.constant(X.T) + 0)
    g.output("y", product)
    expected = (X @ X.T).astype(product.dtype)
    np.testing.assert_array_equal(aneext.compile(g, device="cpu")(), expected, strict=True)
