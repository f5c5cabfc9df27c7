"""linear, matmul, einsum and attention on the CPU, against PyTorch and NumPy."""

import numpy as np
import pytest
import torch
from hypothesis import strategies as st

import aneext
from layer_cases import Case, examples, sizes


@examples(150)
def test_matmul(data):
    case = Case(data)
    m, k, n = (data.draw(sizes(40)) for _ in range(3))
    batch = data.draw(st.lists(st.integers(1, 3), max_size=3))

    def operand(rows, columns):
        if data.draw(st.integers(0, 7)) == 7:
            value, array = case.operand((k,))
            return value, array, False
        own = [case.pick(size, 1) for size in batch[data.draw(st.integers(0, len(batch))) :]]
        transposed = case.pick(False, True)
        value, array = case.operand((*own, columns, rows) if transposed else (*own, rows, columns))
        return value, array.mT if transposed else array, transposed

    x, left, transpose_x = operand(m, k)
    y, right, transpose_y = operand(k, n)
    case.check(case.g.matmul(x, y, transpose_x=transpose_x, transpose_y=transpose_y), left @ right)


@examples(60)
def test_linear_with_what_is_fused_into_it(data):
    case = Case(data)
    batch = data.draw(st.lists(sizes(14), max_size=2))
    k, n = case.pick(3, 40, 900), case.pick(1, 17, 300)
    x, weight, bias = case.operand((*batch, k)), case.operand((n, k)), case.operand((n,))
    expected = torch.nn.functional.linear(x.array, weight.array, bias.array)
    case.check(*case.epilogue(case.g.linear(x.value, weight.value, bias.value), expected))


@examples(30)
def test_einsum(data):
    case = Case(data)
    c, h, w, u = (data.draw(sizes(20)) for _ in range(4))
    batch = case.pick((), (2,))
    x = case.operand((*batch, c, case.pick(h, 1), w))
    y = case.operand((*(case.pick(n, 1) for n in batch), w, case.pick(h, 1), u))
    equation = "nchw,nwhu->nchu" if batch else "chw,whu->chu"
    actual = case.g.einsum(values=[x.value, y.value], equation=equation)
    case.check(actual, torch.einsum(equation, x.array, y.array))


@pytest.mark.parametrize("constant", [False, True])
def test_integer_products_are_exact(constant):
    rng = np.random.default_rng(0)
    x, y, bias = (rng.integers(-(2**14), 2**14, s, np.int32) for s in ((2, 3, 7), (5, 7), 5))
    g = aneext.Graph()
    left = g.input("x", x.shape, "int32")
    right = g.constant(y) if constant else g.input("y", y.shape, "int32")
    g.output("product", g.matmul(right, left, transpose_y=True))
    g.output("linear", g.linear(left, right, bias))
    product, linear = aneext.compile(g, device="cpu")(*([x] if constant else [x, y]))
    np.testing.assert_array_equal(product, y @ x.transpose(0, 2, 1))
    np.testing.assert_array_equal(linear, x @ y.T + bias)


def product_of(x, y, bias=None):
    """`linear` on inputs, as fp32, which shows a value that has left the range of its type."""
    feed = {"x": x, "weight": y} | ({} if bias is None else {"bias": bias})
    g = aneext.Graph()
    inputs = {name: g.input(name, array.shape, array.dtype) for name, array in feed.items()}
    g.output("y", g.cast(g.linear(**inputs), "fp32"))
    return aneext.compile(g, device="cpu")(**feed)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.uint32])
def test_integer_products_wrap_in_every_type_but_int32(dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    x, y, bias = (rng.integers(limits.min, limits.max, s, dtype) for s in ((6, 7), (5, 7), 5))
    np.testing.assert_array_equal(product_of(x, y, bias), np.float32(x @ y.T + bias))


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.int32([[2**16]]), np.int32([[2**15]])),
        (np.int32([[-(2**31)] * 4]), np.int32([[-(2**31)] * 4])),
        (np.int32([[1]]), np.uint32([[2**32 - 1]])),
    ],
    ids=["2**31", "2**64", "uint32"],
)
def test_an_int32_product_that_does_not_fit_raises(x, y):
    with pytest.raises(aneext.InputError, match=r"linear.*does not fit in int32"):
        product_of(x, y)


def test_an_int64_product_is_not_cut_to_32_bits():
    text = """program(1.3) { func main<ios18>(tensor<int32, [1, 1]> weight) {
        tensor<int64, [1, 1]> x = const()[val = tensor<int64, [1, 1]>([[1048576]])];
        tensor<int64, [1, 1]> product = linear(x = x, weight = weight);
        tensor<fp32, [1, 1]> y = cast(x = product, dtype = string("fp32"));
    } -> (y); }"""
    with pytest.raises(aneext.InputError, match="does not fit in int32"):
        aneext.compile(text, device="cpu")(np.int32([[2**20]]))


def test_uint32_operands_of_a_float_product_stay_positive():
    large = np.uint32([3 * 2**30])
    assert product_of(np.float32([[2]]), large[None], large) == 9 * 2.0**30


@pytest.mark.parametrize("rows", [2, 9])
@pytest.mark.parametrize("bias", [None, np.arange(20, dtype=np.float32)], ids=["bare", "bias"])
def test_a_product_over_no_depth_is_its_bias(rows, bias):
    g = aneext.Graph()
    g.output("y", g.linear(g.input("x", (rows, 0)), np.zeros((20, 0), np.float32), bias))
    actual = aneext.compile(g, device="cpu")(np.zeros((rows, 0), np.float32))
    np.testing.assert_array_equal(actual, np.full((rows, 20), 0 if bias is None else bias))


@pytest.mark.parametrize("rows", [1, 30])
def test_fp32_weights_are_not_narrowed(rows):
    weight = np.random.default_rng(0).standard_normal((20, 30), np.float32) * 1e6
    g = aneext.Graph()
    g.output("y", g.linear(g.input("x", (rows, 30)), weight))
    actual = aneext.compile(g, device="cpu")(np.eye(rows, 30, dtype=np.float32))
    np.testing.assert_array_equal(actual, weight.T[:rows])


@examples(80)
def test_attention(data):
    case = Case(data)
    batch = data.draw(st.lists(st.integers(1, 3), min_size=1, max_size=3))
    queries, keys = case.pick(1, 3, 13, 110), case.pick(1, 9, 33, 700)
    depth, value_depth = data.draw(sizes(20)), data.draw(sizes(20))
    shapes = (queries, depth), (keys, depth), (keys, value_depth)
    q, k, v = (case.operand((*batch, *shape)) for shape in shapes)
    scores = (*batch, queries, keys)
    shape = [case.pick(size, 1) for size in scores[data.draw(st.integers(0, len(batch))) :]]
    masks, mask = {}, None
    if kind := case.pick(None, "float", "bool"):
        masks["attn_mask"], mask = case.operand(shape)
    if kind == "bool":
        # The first key stays visible: frameworks differ over a query that sees none.
        first = np.arange(shape[-1]) == 0
        masks["attn_mask"] = case.g.logical_or(case.g.greater(masks["attn_mask"], 0.0), first)
        mask = (mask > 0) | torch.from_numpy(first)
    actual = case.g.scaled_dot_product_attention(q.value, k.value, v.value, **masks)
    attention = torch.nn.functional.scaled_dot_product_attention
    case.check(actual, attention(q.array, k.array, v.array, mask))


@pytest.mark.parametrize("queries", [1, 30])
def test_a_nan_score_spoils_its_query_alone(queries):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 70, 8), np.float32)
    mask = np.full((queries, 70), -1e4, np.float32)
    mask[:, :5], mask[0, -1] = 0, np.nan
    feed = {"query": q[:, :queries], "key": k, "value": v, "attn_mask": mask}
    g = aneext.Graph()
    inputs = {name: g.input(name, x.shape) for name, x in feed.items()}
    g.output("y", g.scaled_dot_product_attention(**inputs))
    actual = aneext.compile(g, device="cpu")(**feed)
    weights = torch.softmax(torch.from_numpy(q[:, :queries] @ k.swapaxes(1, 2) / 8**0.5 + mask), -1)
    assert np.isnan(actual[0, 0]).all()
    np.testing.assert_allclose(actual, weights.numpy() @ v, atol=1e-5)


def test_decoding_with_shared_heads_from_an_fp16_state():
    heads, shared, length, depth = 6, 2, 40, 24
    rng = np.random.default_rng(0)
    g = aneext.Graph()
    place = g.input("place", (1, 1, length, 1), "bool")
    caches = []
    for name in "kv":
        state = g.state(f"{name}_cache", (1, shared, length, depth))
        new = g.input(name, (1, shared, 1, depth), "float16")
        g.write_state(state, g.select(place, new, g.read_state(state)))
        cache = g.tile(g.expand_dims(g.read_state(state), [2]), [1, 1, heads // shared, 1, 1])
        caches.append(cache.reshape(1, heads, length, depth))
    query = g.input("q", (1, heads, 1, depth), "float16")
    g.output(
        "y", g.scaled_dot_product_attention(query, *caches, g.input("seen", (1, length), bool))
    )
    request = aneext.compile(g, device="cpu").request()

    q = rng.standard_normal((1, heads, length, depth)).astype(np.float16)
    k, v = rng.standard_normal((2, 1, shared, length, depth)).astype(np.float16)
    expected = torch.nn.functional.scaled_dot_product_attention(
        *(torch.from_numpy(x).double() for x in (q, k, v)), is_causal=True, enable_gqa=True
    )
    for step in range(length):
        for name, x in zip("qkv", (q, k, v), strict=True):
            request.inputs[name][...] = x[:, :, step : step + 1]
        request.inputs["place"][...] = (np.arange(length) == step)[:, None]
        request.inputs["seen"][...] = np.arange(length) <= step
        request.run()
        actual = np.asarray(request.outputs["y"])[:, :, 0]
        np.testing.assert_allclose(actual, expected[:, :, step], atol=2e-3)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_mapped_weight_that_is_packed_in_several_steps(tmp_path, transposed):
    rng = np.random.default_rng(0)
    x, weight = (rng.standard_normal(shape, np.float32) for shape in ((3, 500), (500, 9001)))
    g = aneext.Graph()
    stored = weight.T if transposed else weight
    g.output("y", g.matmul(g.input("x", x.shape), stored, transpose_y=transposed))
    aneext.compile(g, device="cpu").save(tmp_path / "saved")
    actual = aneext.compile(tmp_path / "saved", device="cpu")(x)
    np.testing.assert_allclose(actual, x.astype(float) @ weight, atol=2e-4)
