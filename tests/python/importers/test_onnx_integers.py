"""int64 runs as int32: each result is right, or raises."""

import numpy as np
import pytest

import aneext
from onnx_models import check, parse, save

MOST = 2**31 - 1
CONSTANTS = {"zero": 0, "three": 3, "minus": -1, "twice": [0, 0]}


# Each with the last operand whose result fits, and the first whose result does not.
@pytest.mark.parametrize(
    ("body", "fits", "overflows"),
    [
        ("y = Add(x, three)", MOST - 3, MOST - 2),
        ("y = Sub(x, three)", 2 - MOST, 1 - MOST),
        ("y = Mul(x, x)", -46340, -46341),
        ("t = Mul(x, x)\ny = Mod(t, three)", 46340, 46341),
        ("y = Neg(x)", -MOST, -MOST - 1),
        ("y = Abs(x)", -MOST, -MOST - 1),
        ("y = Div(x, minus)", -MOST, -MOST - 1),
        ("y = Pow(three, x)", 19, 20),
        ("y = ReduceSum(x)", 2**30 - 1, 2**30),
        ("y = ReduceProd(x)", 46340, 46341),
        ("y = ReduceSumSquare(x)", 32767, 32768),
        ("y = CumSum(x, zero)", -(2**30), -(2**30) - 1),
        ("y = MatMul(x, x)", 32767, 32768),
        ('y = ScatterElements <reduction = "add"> (x, twice, x)', MOST // 3, MOST // 3 + 1),
        ("f = Cast <to = 1> (x)\nt = Mul(f, f)\ny = Cast <to = 7> (t)", 46340, 46341),
    ],
)
def test_a_result_that_does_not_fit_raises(tmp_path, body, fits, overflows):
    model = parse(f"(int64[2] x) => (y) {{ {body} }}", **CONSTANTS)
    check(model, tmp_path, {"x": np.full(2, fits)}, tolerance=0)
    program = aneext.compile(save(model, tmp_path), device="cpu")
    with pytest.raises(aneext.InputError, match="does not fit in int32"):
        program(np.full(2, overflows))

    folded = parse(f"() => (y) {{ {body} }}", x=np.full(2, overflows), **CONSTANTS)
    with pytest.raises(aneext.CompileError, match="fit"):
        aneext.compile(save(folded, tmp_path), device="cpu")


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_a_division_by_zero_raises(tmp_path, op):
    model = parse(f"(int64[1] x) => (y) {{ y = {op}(three, x) }}", three=3)
    with pytest.raises(aneext.InputError, match="divided by zero"):
        aneext.compile(save(model, tmp_path), device="cpu")(np.array([0]))
    with pytest.raises(aneext.CompileError, match="divided by zero"):
        aneext.compile(save(parse(f"() => (y) {{ y = {op}(x, x) }}", x=0), tmp_path), device="cpu")


def test_a_whole_power_is_exact_even_as_a_float(tmp_path):
    model = parse("(int64[3] x) => (y) { y = Pow(x, p) }", p=np.float32([11, 1, 2.5]))
    check(model, tmp_path, {"x": np.array([7, MOST, 5])}, tolerance=0)


def test_the_importers_own_arithmetic_stays_in_range(tmp_path):
    model = parse("(int64[2] x) => (y) { y = Div(x, three) }", three=3)
    check(model, tmp_path, {"x": np.array([-MOST - 1, MOST])}, tolerance=0)
    graph = "(int64[4] x, int64[1] step) => (y) { y = Slice(x, zero, end, zero, step) }"
    model = parse(graph, zero=[0], end=[2**63 - 1])
    check(model, tmp_path, {"x": np.arange(4), "step": np.array([2])})


def test_one_hot_leaves_an_index_out_of_range_off_as_onnx_defines(tmp_path):
    model = parse("(int64[4] x) => (y) { y = OneHot(x, n, v) }", n=3, v=np.float32([2, 5]))
    check(model, tmp_path, {"x": np.array([-4, -1, 2, 3])}, {"x": np.full(4, MOST)})


@pytest.mark.parametrize(
    "body",
    [
        "u = Cast <to = 13> (x)\nt = Max(u, u)\ny = Sub(t, one)",
        "t = Add(x, minus)\ny = Cast <to = 12> (t)",
        "t = Add(x, minus)\ny = CastLike(t, one)",
    ],
)
def test_an_unsigned_result_below_zero_raises(tmp_path, body):
    model = parse(f"(int64[1] x) => (y) {{ {body} }}", one=np.uint64(1), minus=-1)
    check(model, tmp_path, {"x": np.array([1])}, {"x": np.array([MOST])}, tolerance=0)
    with pytest.raises(aneext.InputError, match="does not fit in int32"):
        aneext.compile(save(model, tmp_path), device="cpu")(np.array([0]))


def test_an_unsigned_value_that_is_cast_back_has_a_sign_again(tmp_path):
    model = parse("(uint32[1] x) => (y) { t = Cast <to = 7> (x)\ny = Sub(t, one) }", one=1)
    check(model, tmp_path, {"x": np.uint32([0])})


def branches(if_true, if_false):
    return f"""If(c) <then_branch = t () => (a) {{ a = Identity({if_true}) }},
                     else_branch = e () => (b) {{ b = Identity({if_false}) }}>"""


@pytest.mark.parametrize(
    "source",
    [
        "Slice(big, zero, one)",
        "Gather(big, zero)",
        "Min(big, big)",
        "ConstantOfShape <value = int64[1] {5000000000}> (one)",
        branches("big", "x"),
        "Loop(n, , big) <body = b (int64 i, bool go, int64[2] h) => (bool go, int64[2] h) {}>",
        """Loop(n, , x) <body = b (int64 i, bool go, int64[2] h) => (bool go, int64[2] next) {
            next = Identity(big) }>""",
    ],
)
def test_a_constant_that_does_not_fit_is_followed(tmp_path, source):
    graph = f"(int64[2] x, int64 n, bool c) => (y) {{ t = {source}\ny = Sub(t, x) }}"
    model = parse(graph, big=[5 * 10**9, 1], zero=[0], one=[1])
    with pytest.raises(aneext.CompileError, match=r"constant '\w+' does not fit in int32"):
        aneext.compile(save(model, tmp_path), device="cpu")


@pytest.mark.parametrize("end", ["Gather(both, zero)", branches("most", "one")])
def test_a_constant_that_does_not_fit_still_serves_as_a_limit(tmp_path, end):
    body = (
        f"end = {end}\nstart = Slice(both, one, most)\nt = Slice(x, start, end)\ny = Add(t, start)"
    )
    constants = {"both": [2**63 - 1, 1], "most": [2**63 - 1], "zero": [0], "one": [1]}
    model = parse(f"(int64[3] x, bool c) => (y) {{ {body} }}", **constants)
    check(model, tmp_path, {"x": np.arange(3), "c": np.array(True)})


@pytest.mark.parametrize(
    "source",
    [
        "first, t = Split <num_outputs = 2> (x)",
        "s = SplitToSequence(x)\nt = SequenceAt(s, last)",
        "t = " + branches("x", "x"),
        "t = ConstantOfShape <value = uint32[1] {0}> (size)",
    ],
)
def test_an_unsigned_value_is_followed(tmp_path, source):
    graph = f"(uint32[2] x, bool c) => (y) {{ {source}\ny = Sub(t, two) }}"
    model = parse(graph, two=np.uint32(2), last=1, size=[2])
    with pytest.raises(aneext.Error, match="does not fit in int32"):
        aneext.compile(save(model, tmp_path), device="cpu")(np.uint32([2, 1]), True)


def test_a_folded_power_does_not_wrap_around_int64(tmp_path):
    model = parse("() => (y) { y = Pow(x, four) }", x=2**16, four=4)
    with pytest.raises(aneext.CompileError, match="fit"):
        aneext.compile(save(model, tmp_path), device="cpu")


def test_a_folded_negative_power(tmp_path):
    check(parse("() => (y) { y = Pow(x, p) }", x=[2, 1, -1], p=[-1, -2, -3]), tmp_path, {})
