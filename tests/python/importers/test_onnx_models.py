"""Small models as exporters write them, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import aneext
from onnx_models import check, normal, parse, save

F = np.float32
X = {"x": normal(2, 5, 8)}
examples = settings(max_examples=40, deadline=None, derandomize=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("onnx")


def unary(body, opset=21, shape="2, 5, 8", **weights):
    return parse(f"(float[{shape}] x) => (y) {{ {body} }}", opset, **weights)


NORM = """m = ReduceMean <axes = [-1]> (x)
    d = Sub(x, m)
    s = Pow(d, two)
    v = ReduceMean <axes = [-1]> (s)
    e = Add(v, epsilon)
    r = Sqrt(e)
    n = Div(d, r)
    t = Mul(n, gamma)
    y = Add(t, beta)"""
NORM_WEIGHTS = {"two": F(2), "epsilon": F(1e-3), "gamma": normal(8), "beta": normal(8, seed=1)}
GELU = "a = Div(x, root)\ne = Erf(a)\np = Add(e, one)\nm = Mul(x, p)\ny = Mul(m, half)"
GELU_WEIGHTS = {"root": F(2**0.5), "one": F(1), "half": F(0.5)}
LINEAR = "p = MatMul(x, w)\ny = Add(b, p)"


@pytest.mark.parametrize(
    ("body", "weights", "kind"),
    [
        (NORM, NORM_WEIGHTS, "layer_norm"),
        (GELU, GELU_WEIGHTS, "gelu"),
        (LINEAR, {"w": normal(8, 3), "b": normal(3)}, "linear"),
        ("t = Transpose(w)\ny = MatMul(x, t)", {"w": normal(9000, 8)}, "linear"),
        ("s = Sigmoid(x)\ny = Mul(s, x)", {}, "silu"),
    ],
)
def test_pieces_become_one_op(folder, body, weights, kind):
    assert check(unary(body, 11, **weights), folder, X) == [kind]


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        (NORM.replace("[-1]> (s)", "[1]> (s)"), NORM_WEIGHTS),
        (NORM, {**NORM_WEIGHTS, "two": F(4)}),
        (NORM, {**NORM_WEIGHTS, "gamma": normal(5, 1)}),
        (NORM, {**NORM_WEIGHTS, "epsilon": F([[[[1e-3]]]])}),
        (GELU, {**GELU_WEIGHTS, "root": F(1.42)}),
        (GELU, {**GELU_WEIGHTS, "half": F(0.4)}),
        (LINEAR, {"w": normal(8, 5), "b": normal(5, 1)}),
        (LINEAR.replace("y =", "q =") + "\ny = Add(q, b)", {"w": normal(8, 3), "b": normal(3)}),
        ("y = Add(x, zero)", {"zero": np.zeros((3, 1, 1, 1), F)}),
    ],
)
def test_near_misses_keep_their_meaning(folder, body, weights):
    check(unary(body, 11, **weights), folder, X)


@pytest.mark.parametrize(("hidden", "guarded"), [(-1e30, False), (-np.inf, True)])
def test_the_guard_after_softmax_stays_where_a_row_can_be_all_infinite(folder, hidden, guarded):
    body = """p = MatMul(x, w)
        s = Add(p, mask)
        a = Softmax(s)
        n = IsNaN(a)
        y = Where(n, zero, a)"""
    mask = F([[0], [0], [hidden], [0], [0]])
    check(unary(body, w=normal(8, 8), mask=mask, zero=F(0)), folder, X)
    program = aneext.compile(folder / "model.onnx", emulate="M4", guard=False)
    assert [segment.device for segment in aneext.check(folder / "model.onnx").segments] == ["ane"]
    # A finite mask this low rounds the scores away.
    assert (program.run(X)["y"][..., 2, :] == (0 if guarded else 1 / 8)).all()


HEADS = """s = Shape(x)
    b = Gather(s, zero)
    n = Gather(s, one)
    b1 = Unsqueeze <axes = [0]> (b)
    n1 = Unsqueeze <axes = [0]> (n)
    target = Concat <axis = 0> (b1, n1, heads)
    r = Reshape(x, target)
    places = Slice(table, start, n1)
    y = Add(r, places)"""
HEAD_WEIGHTS = {"zero": 0, "one": 1, "heads": [2, 4], "start": [0], "table": normal(16, 2, 4)}


def test_shape_arithmetic_folds_away(folder):
    assert check(unary(HEADS, 11, **HEAD_WEIGHTS), folder, X) == ["reshape", "add"]


def test_symbolic_dimensions_are_fixed_at_the_call(folder):
    model = unary(HEADS, 11, "batch, length, 8", **HEAD_WEIGHTS)
    check(model, folder, X, {"x": normal(1, 16, 8)}, {"x": normal(3, 1, 8)})
    program = aneext.compile(save(model, folder), device="cpu")
    assert program.outputs["y"].shape == (None, None, 2, 4)
    (segment,) = program.specialize({"x": (2, 5, 8)}).placement
    assert set(segment.ops) <= {"reshape", "add"}


def test_shapes_settle_a_branch_that_changes_the_rank(folder):
    body = """s = Shape <start = -1> (x)
        c = Equal(s, one)
        y = If(c) <then_branch = t () => (a) { a = Squeeze(x, one) },
                   else_branch = e () => (b) { b = Identity(x) }>"""
    path = save(unary(body, shape="n, m", one=[1]), folder)
    program = aneext.compile(path, device="cpu")
    np.testing.assert_array_equal(program(normal(3, 1)), normal(3, 1)[:, 0])
    with pytest.raises(aneext.Error, match="y took a branch that changes the rank; give shapes="):
        program(normal(3, 2))
    assert aneext.compile(path, device="cpu", shapes={"x": (3, 2)})(normal(3, 2)).shape == (3, 2)


def test_a_branch_that_does_not_suit_the_shapes_raises_only_when_taken(folder):
    graph = """(float[2, 3] x, bool c) => (y) {
        y = If(c) <then_branch = t () => (a) { a = MatMul(x, x) },
                   else_branch = e () => (b) { b = Neg(x) }> }"""
    program = aneext.compile(save(parse(graph), folder), device="cpu")
    np.testing.assert_array_equal(program(normal(2, 3), False), -normal(2, 3))
    with pytest.raises(aneext.InputError, match=r"cannot run: MatMul 'a'.*inner dimensions"):
        program(normal(2, 3), True)


@pytest.mark.parametrize("other", ["MatMul(x, x)", "ReduceSum <keepdims = 0> (x)"])
def test_each_of_many_nested_branches_is_lowered_once(folder, other):
    body = "y25 = Neg(x)"
    for level in reversed(range(25)):
        body = f"""y{level} = If(c) <then_branch = t () => (y{level + 1}) {{ {body} }},
                                     else_branch = e () => (z) {{ z = {other} }}>"""
    model = parse(f"(float[2, 3] x, bool c) => (y0) {{ {body} }}")
    program = aneext.compile(save(model, folder), device="cpu")
    np.testing.assert_array_equal(program(normal(2, 3), True), -normal(2, 3))
    with pytest.raises(aneext.InputError, match="y0 took a branch"):
        program(normal(2, 3), False)


def test_the_only_branch_that_can_run_still_checks_what_it_squeezes(folder):
    graph = """(float[n, 3] x, bool c) => (y) {
        y = If(c) <then_branch = t () => (a) { a = Squeeze(x, zero) },
                   else_branch = e () => (b) { b = Identity(x) }> }"""
    with pytest.raises(aneext.InputError, match="cannot take the shape"):
        aneext.compile(save(parse(graph, zero=[0]), folder), device="cpu")(normal(2, 3), True)


def test_a_large_weight_is_not_turned(folder):
    model = unary(LINEAR, w=normal(8, 9000), b=normal(9000))
    assert check(model, folder, X) == ["matmul", "add"]


def test_a_branch_on_data(folder):
    body = """t = ReduceSum <keepdims = 0> (x)
        c = Greater(t, zero)
        y = If(c) <then_branch = t () => (float[3] a) { a = Exp(x) },
                   else_branch = e () => (float[3] b) { b = Mul(x, t) }>"""
    feeds = [{"x": F([1, 2, 3]) * sign} for sign in (1, -1)]
    assert "cond" in check(unary(body, shape="3", zero=F(0)), folder, *feeds)


@pytest.mark.parametrize("trips", [-1, 3, 100])
def test_a_loop_with_scan_outputs(folder, trips):
    graph = """(float[2] x) => (y, rows) {
        y, rows = Loop(trips, yes, x) <body = b (int64 i, bool go, float[2] h)
            => (bool more, float[2] next, float[2] row) {
            more = Identity(go)
            f = Cast <to = 1> (i)
            next = Add(h, f)
            row = Sin(next) }> }"""
    kinds = check(parse(graph, trips=trips, yes=True), folder, {"x": normal(2)}, tolerance=1e-4)
    assert ("while_loop" in kinds) == (trips != 3)


def test_a_loop_that_stops_on_data(folder):
    body = """y = Loop(, yes, x) <body = b (int64 i, bool go, float[1] h)
        => (bool more, float[1] next) {
        next = Add(h, h)
        top = ReduceMax <keepdims = 0> (next)
        more = Less(top, limit) }>"""
    check(unary(body, shape="1", yes=True, limit=F(100)), folder, {"x": F([1])}, {"x": F([70])})


def loop(nodes, **weights):
    """With no condition as input. What follows it reuses a name of its body."""
    body = f"""t = Loop(n, , x) <body = b (int64 i, bool go, float[3] h)
        => (bool more, float[3] next) {{ {nodes} }}>
        h = Abs(t)
        y = Neg(h)"""
    return unary(body, shape="3", n=3, **weights)


def test_a_loop_with_no_condition_stops_when_its_body_says(folder):
    check(loop("more = Less(i, one)\nnext = Add(h, h)", one=1), folder, {"x": normal(3)})


def test_a_loop_whose_condition_reads_only_the_count_is_unrolled(folder):
    kinds = check(loop("more = Less(i, n)\nnext = Tanh(h)"), folder, {"x": normal(3)})
    assert kinds.count("tanh") == 3 and "while_loop" not in kinds


@pytest.mark.parametrize(
    ("opset", "attributes", "more"), [(6, "<is_test = 1>", list("abcd")), (9, "", [""] * 4)]
)
def test_old_batch_norms_with_spare_outputs_use_their_statistics(opset, attributes, more, folder):
    node = f"y = BatchNormalization {attributes} (x, one, one, one, one)"
    model = parse(f"(float[3, 2] x) => (float[3, 2] y) {{ {node} }}", opset, one=F([1, 1]))
    model.graph.node[0].output.extend(more)
    x = normal(3, 2)
    actual = aneext.compile(save(model, folder), device="cpu")(x)
    np.testing.assert_allclose(actual, (x - 1) / np.sqrt(1 + 1e-5) + 1, atol=1e-6)


def test_a_body_that_can_only_be_unrolled(folder):
    nodes = """more = Identity(go)
        start = Unsqueeze(i, zero)
        end = Add(start, one)
        piece = Slice(x, start, end)
        item = Squeeze(piece)
        next = Add(h, item)"""
    check(loop(nodes, zero=[0], one=[1]), folder, {"x": normal(3)})
    stops = loop(nodes.replace("Identity(go)", "Not(go)"), zero=[0], one=[1])
    with pytest.raises(aneext.CompileError, match="cannot stop the loop"):
        aneext.compile(save(stops, folder), device="cpu")


def test_local_functions_with_attributes(folder):
    model = unary("t = local.Leak <slope = 0.5> (x)\ny = local.Leak <slope = 0.25> (t)")
    function = """<domain: "local", opset_import: ["": 21]>
        Leak <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"""
    model.functions.append(onnx.parser.parse_function(function))
    assert check(model, folder, X) == ["leaky_relu"] * 2


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_softmax_before_opset_13_joins_the_later_axes(folder, axis):
    check(unary(f"y = Softmax <axis = {axis}> (x)", 11), folder, X)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", ["", "lengths"])
@pytest.mark.parametrize(
    ("op", "gates", "options"),
    [("RNN", 1, ""), ("GRU", 3, ""), ("GRU", 3, ", linear_before_reset = 1"), ("LSTM", 4, "")],
)
def test_recurrent_layers(folder, op, gates, options, direction, lengths):
    sides = 2 if direction == "bidirectional" else 1
    graph = f"""(float[steps, 2, 3] x) => (y, last) {{
        y, last = {op} <hidden_size = 4, direction = "{direction}"{options}>
            (x, w, r, b, {lengths}, h) }}"""
    shapes = {"w": (4 * gates, 3), "r": (4 * gates, 4), "b": (8 * gates,), "h": (2, 4)}
    weights = {name: normal(sides, *shape) / 2 for name, shape in shapes.items()}
    model = parse(graph, lengths=np.int32([5, 2]), **weights)
    check(model, folder, {"x": normal(5, 2, 3)}, tolerance=1e-4)


def test_an_lstm_with_a_clip_and_any_lengths(folder):
    graph = """(float[9, 2, 3] x, int32[2] n) => (y, last, cell) {
        y, last, cell = LSTM <hidden_size = 2, clip = 0.8> (x, w, r, , n, h, h) }"""
    model = parse(graph, w=abs(normal(1, 8, 3)), r=abs(normal(1, 8, 2)), h=normal(1, 2, 2))
    x = abs(normal(9, 2, 3))
    check(model, folder, {"x": x, "n": np.int32([9, 0])}, tolerance=1e-4)
    for wrong in (10, -1):
        with pytest.raises(aneext.InputError, match="out of range"):
            aneext.compile(save(model, folder), device="cpu")(x, [wrong, 1])


def integers(shape, dtype, top):
    low = 0 if dtype == np.uint8 else -top
    return np.random.default_rng(1).integers(low, top, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    ("options", "shape"),
    [("", ()), ("<axis = 1>", (6,)), ("<axis = 0>", (8,)), ("<axis = 0, block_size = 4>", (2, 6))],
)
def test_qdq_weights_stay_compressed(folder, dtype, options, shape):
    body = f"w = DequantizeLinear {options} (q, scale, zero)\ny = MatMul(x, w)"
    weights = {"q": integers((8, 6), dtype, 127), "zero": integers(shape, dtype, 9)}
    model = unary(body, scale=abs(normal(*shape)) / 100, **weights)
    assert check(model, folder, X) == ["constexpr_blockwise_shift_scale", "linear"]


def test_int4_weights(folder):
    body = "w = DequantizeLinear <axis = 0, block_size = 4> (q, scale)\ny = MatMul(x, w)"
    model = unary(body, scale=abs(normal(2, 3)))
    values = integers(24, np.int8, 8).tolist()
    model.graph.initializer.append(onnx.helper.make_tensor("q", 22, [8, 3], values))
    assert check(model, folder, X) == ["constexpr_blockwise_shift_scale", "linear"]


def test_quantisation_aware_weights_and_activations(folder):
    body = """q = QuantizeLinear(v, scale, zero)
        w = DequantizeLinear(q, scale, zero)
        a = QuantizeLinear(x, scale, zero)
        b = DequantizeLinear(a, scale, zero)
        y = MatMul(b, w)"""
    kinds = check(unary(body, v=normal(8, 6), scale=F(0.01), zero=np.int8(3)), folder, X)
    assert sorted(kinds) == ["constexpr_blockwise_shift_scale", "dequantize", "linear", "quantize"]


def test_dynamic_quantisation_never_forms_the_large_integer_sums(folder):
    body = """q, step, zero = DynamicQuantizeLinear(x)
        p = MatMulInteger(q, w, zero, shift)
        f = Cast <to = 1> (p)
        both = Mul(step, scale)
        y = Mul(f, both)"""
    weights = {"w": integers((8, 6), np.uint8, 255), "shift": np.uint8(120), "scale": F(0.01)}
    assert check(unary(body, **weights), folder, X, tolerance=1e-4)[-1] == "linear"


def test_an_integer_product_with_a_row_of_zero_points(folder):
    weights = {"w": integers((3, 3), np.uint8, 255), "zeros": np.uint8([[1, 5, 9]])}
    model = parse("(uint8[2, 3] x) => (y) { y = MatMulInteger(x, w, , zeros) }", **weights)
    check(model, folder, {"x": integers((2, 3), np.uint8, 255)}, tolerance=0)


@pytest.mark.parametrize("zeros", ["", ", zeros"])
def test_matmul_nbits(folder, zeros):
    node = "com.microsoft.MatMulNBits <K = 40, N = 4, bits = 4, block_size = 16>"
    weights = {"w": integers((4, 3, 8), np.uint8, 255), "zeros": integers(8, np.uint8, 255)}
    model = unary(f"y = {node} (x, w, scales{zeros})", shape="2, 40", scales=normal(12), **weights)
    check(model, folder, {"x": normal(2, 40)}, tolerance=1e-4)


@pytest.mark.parametrize(
    "node",
    [
        "com.microsoft.Gelu(x)",
        "com.microsoft.BiasGelu(x, a)",
        "com.microsoft.FastGelu(x, a)",
        "com.microsoft.QuickGelu(x)",
        "com.microsoft.SkipLayerNormalization(x, x, a, b, a)",
        "com.microsoft.SkipSimplifiedLayerNormalization(x, x, a)",
        "SimplifiedLayerNormalization <epsilon = 0.001> (x, a)",
    ],
)
def test_onnx_runtimes_own_ops(folder, node):
    model = parse(f"(float[2, 5, 8] x) => (float[2, 5, 8] y) {{ y = {node} }}")
    for seed, name in enumerate("ab"):
        model.graph.initializer.append(onnx.numpy_helper.from_array(normal(8, seed=seed), name))
    check(model, folder, X, tolerance=1e-4)


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        ("RandomNormalLike <mean = 3.0, scale = 2.0> (x)", 3, 2),
        ("RandomUniform <low = 1.0, high = 7.0, shape = [20000]> ()", 4, 3**0.5),
    ],
)
def test_random_ops(folder, node, mean, deviation):
    program = aneext.compile(save(unary(f"y = {node}", shape="20000"), folder), device="cpu")
    y = program(np.zeros(20000))
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=0.1)


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("Gather(x, i)", (1,)),
        ("GatherElements(x, i)", (1,)),
        ("GatherND(x, i)", (1, 1)),
        ("ScatterElements(x, i, one)", (1,)),
        ("ScatterND(x, i, one)", (1, 1)),
    ],
)
@pytest.mark.parametrize("index", [4, -5, 2**31 - 1, -(2**31), 2**32])
def test_an_index_out_of_range_raises(folder, node, shape, index):
    model = parse(f"(float[4] x, int64{list(shape)} i) => (y) {{ y = {node} }}", one=F([1]))
    program = aneext.compile(save(model, folder), device="cpu")
    with pytest.raises(aneext.InputError):
        program(normal(4), np.full(shape, index))
    assert np.isfinite(program(normal(4), np.full(shape, -4))).all()


def test_the_ends_of_int64_mean_no_limit(folder):
    graph = "(int64[2] x) => (y) { t = Clip(x, low, high)\ny = Min(t, high) }"
    check(parse(graph, low=-(2**63), high=2**63 - 1), folder, {"x": np.array([-7, 2**31 - 1])})


bounds = st.one_of(st.integers(-5, 7), st.sampled_from([2**63 - 1, 10**10]))


@examples
@given(bounds, bounds | st.just(-(2**63)), st.sampled_from([1, 2, -1, -3]), st.integers(-2, 2))
def test_slices(folder, start, end, step, axis):
    assume(step > 0 or end < 100)  # ONNX Runtime reads that end as the other one.
    assume(step > 0 or axis != 0 or start >= -2)
    operands = {"start": [start], "end": [end], "axis": [axis], "step": [step]}
    check(unary("y = Slice(x, start, end, axis, step)", shape="a, b, 8", **operands), folder, X)


@examples
@given(
    st.sampled_from(["MaxPool", "AveragePool", "AveragePool+", "LpPool"]),
    *(st.integers(*limits) for limits in [(2, 4), (1, 3), (1, 2), (0, 1), (0, 1), (0, 1), (8, 11)]),
)
def test_pools(folder, op, kernel, stride, dilation, before, after, ceil, length):
    options = f"kernel_shape = [{kernel}], strides = [{stride}], dilations = [{dilation}], "
    options += f"pads = [{before}, {after}], ceil_mode = {ceil}"
    options += ", count_include_pad = 1" * op.endswith("+")
    model = unary(f"y = {op.rstrip('+')} <{options}> (x)", shape="1, 2, n")
    check(model, folder, {"x": normal(1, 2, length)})


@examples
@given(*(st.integers(*limits) for limits in [(1, 4), (1, 3), (0, 1), (0, 2), (1, 2)]))
def test_transposed_convolutions(folder, kernel, stride, pad, extra, group):
    options = f"strides = [{stride}], pads = [{pad}, 0], output_padding = [{extra % stride}]"
    weights = {"w": normal(4, 3, kernel), "b": normal(3 * group)}
    body = f"y = ConvTranspose <{options}, group = {group}> (x, w, b)"
    check(unary(body, shape="1, 4, n", **weights), folder, {"x": normal(1, 4, 5)})


@examples
@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]),
    st.sampled_from(["floor", "round_prefer_floor"]),
    st.sampled_from([(2, 2), (3, 1), (0.5, 1.25), (1.5, 4)]),
)
def test_resizes(folder, mode, transformation, rounding, scales):
    options = f'mode = "{mode}", nearest_mode = "{rounding}", '
    options += f'coordinate_transformation_mode = "{transformation}"'
    body = f"y = Resize <{options}> (x, , scales)"
    model = unary(body, shape="n, 2, h, w", scales=F([1, 1, *scales]))
    check(model, folder, {"x": normal(1, 2, 4, 8)}, tolerance=1e-4)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,jk", [(2, 3, 4), (4, 5)]),
        ("i,j->ji", [(3,), (4,)]),
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
        ("iij,k->k", [(3, 3, 2), (4,)]),
        ("ij,ij->", [(1, 3), (3, 1)]),
        ("ij,ij->i", [(2, 3), (2, 1)]),
    ],
)
def test_einsum(folder, equation, shapes):
    feed = {f"x{i}": normal(*shape) for i, shape in enumerate(shapes)}
    ports = ", ".join(f"float{list(x.shape)} {name}" for name, x in feed.items())
    node = f'Einsum <equation = "{equation}"> ({", ".join(feed)})'
    check(parse(f"({ports}) => (y) {{ y = {node} }}"), folder, feed)


@pytest.mark.parametrize(("node", "size"), [("Squeeze(x, zero)", 1), ("Expand(x, wanted)", 3)])
def test_a_free_dimension_that_does_not_suit_an_op_raises(folder, node, size):
    model = unary(f"y = {node}", shape="n, 4", zero=[0], wanted=[3, 4])
    check(model, folder, {"x": normal(size, 4)})
    with pytest.raises(aneext.InputError, match="does not take inputs of these shapes"):
        aneext.compile(save(model, folder), device="cpu")(normal(2, 4))


@pytest.mark.parametrize("step", ["back", "step"])
def test_a_backward_slice_from_before_the_start_takes_the_first_element(folder, step):
    graph = f"(float[n] x, int64[1] step) => (y) {{ y = Slice(x, far, far, zero, {step}) }}"
    model = parse(graph, far=[-9], zero=[0], back=[-1])
    check(model, folder, {"x": normal(3), "step": np.array([-1])})


def test_a_range_whose_end_is_a_rounding_away_from_a_step(folder):
    check(unary("y = Range(a, b, c)", a=F(0), b=F(0.3), c=F(0.1)), folder, X)


def test_two_small_scales_are_not_joined_into_one_that_underflows(folder):
    graph = "(float16[2, 2] x) => (y) { a = Mul(x, s)\ny = MatMul(a, a) }"
    x = np.float16(normal(2, 2) * 1e4)
    check(parse(graph, s=np.float16(1e-4)), folder, {"x": x}, tolerance=1e-2)


def test_the_nearest_resize_of_opset_10_rounds_up_where_it_shrinks(folder):
    check(unary("y = Resize(x, scales)", 10, scales=F([1, 1.5, 0.6])), folder, X)


def test_batch_norm_before_opset_14_trains_when_it_has_more_outputs(folder):
    body = "y, m, v, seen_m, seen_v = BatchNormalization(x, a, a, mean, b)"
    check(unary(body, 11, a=normal(5), mean=normal(5), b=abs(normal(5))), folder, X)


def test_softmax_before_opset_13_of_no_rows(folder):
    check(unary("y = Softmax(x)", 11, "0, 2, 3"), folder, {"x": normal(0, 2, 3)})


@pytest.mark.parametrize("shape", ["2, 3", "n, m"])
@pytest.mark.parametrize(
    "body",
    [
        "y = Reshape(x, none)",
        'y = Einsum <equation = "ij,ji->"> (x, x)',
        't = Slice(x, zero, one)\ny = Einsum <equation = "ii->i"> (t)',
        """y = Scan <num_scan_inputs = 2, scan_input_axes = [0, 1],
            body = b (a, b) => (c) { c = Identity(b) }> (x, x)""",
        "s = SplitToSequence(x, one)\ny = SequenceAt(s, zero)",
        "t = Unsqueeze(x, zero)\ny = Conv <kernel_shape = [2]> (t, w)",
        "t = DequantizeLinear(q, scales)\ny = MatMul(x, t)",
    ],
)
def test_sizes_that_disagree_raise(folder, body, shape):
    weights = {"w": normal(1, 2, 3), "q": integers((3, 4), np.int8, 9), "scales": F([1, 2])}
    model = unary(body, shape=shape, none=np.zeros(0, np.int64), zero=[0], one=[1], **weights)
    with pytest.raises(aneext.Error, match=r"shape|size|broadcast|scale|reps"):
        aneext.compile(save(model, folder), device="cpu")(normal(2, 3))
