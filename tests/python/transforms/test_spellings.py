"""However a layer is spelled, and in whichever format, each device gets the same program."""

import math
import operator

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import aneext
from cpu_programs import working_ops
from engine_checks import devices, engine_ops, normal
from onnx_models import parse, save

ARITHMETIC = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Pow": operator.pow,
    "MatMul": operator.matmul,
}
RENAMED = {"Where": "select", "Gelu": "gelu", "Softmax": "softmax", "Transpose": "transpose"}
MODES = {"none": "EXACT", "tanh": "TANH_APPROXIMATION"}


class Speller:
    """Writes each op, under its ONNX name, into a `Graph` and an ONNX model at once."""

    def __init__(self, draw, inputs):
        self.draw, self.g = draw, aneext.Graph()
        self.model = parse("() => (y) { y = Identity(last) }", 23)
        self.values = {name: self.g.input(name, x.shape, x.dtype) for name, x in inputs.items()}
        for name, x in inputs.items():
            code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
            self.model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, x.shape))

    def any_of(self, *spellings):
        return self.draw(st.sampled_from(spellings))()

    def constant(self, array):
        name = f"c{len(self.values)}"
        array = np.asarray(array, getattr(array, "dtype", np.float32))
        self.values[name] = self.g.constant(array)
        self.model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return name

    def op(self, kind, *operands, graph=None, **attributes):
        """`graph` is the op in `Graph`, where that is more than another name."""
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        if kind in ("Add", "Mul") and self.draw(st.booleans()):
            names.reverse()
        graph = graph or ARITHMETIC.get(kind) or getattr(self.g, RENAMED.get(kind, kind.lower()))
        result = f"v{len(self.values)}"
        self.values[result] = graph(*(self.values[name] for name in names))
        nodes = self.model.graph.node
        nodes.insert(len(nodes) - 1, onnx.helper.make_node(kind, names, [result], **attributes))
        return result

    def reduce(self, kind, x):
        reduce = getattr(self.g, f"reduce_{kind.lower()}")
        return self.op(f"Reduce{kind}", x, np.int64([-1]), graph=lambda x, _: reduce(x, [-1], True))

    def transpose(self, x, *perm):
        return self.op("Transpose", x, perm=perm, graph=lambda x: x.transpose(*perm))

    def times(self, x, factor):
        return self.any_of(lambda: self.op("Mul", x, factor), lambda: self.op("Div", x, 1 / factor))

    def product(self, *factors):
        a, b, c = self.draw(st.permutations(factors))
        return self.op("Mul", self.op("Mul", a, b), c)

    def square(self, x):
        return self.any_of(lambda: self.op("Mul", x, x), lambda: self.op("Pow", x, 2.0))

    def mean(self, x):
        count = self.values[x].shape[-1]
        return self.any_of(
            lambda: self.reduce("Mean", x), lambda: self.times(self.reduce("Sum", x), 1 / count)
        )

    def divide(self, x, y):
        return self.any_of(
            lambda: self.op("Div", x, y), lambda: self.op("Mul", x, self.op("Div", 1.0, y))
        )

    def sources(self, result, folder):
        self.g.output("y", self.values[result])
        self.model.graph.node[-1].input[0] = result
        return [self.g, str(self.g), save(self.model, folder)]


def native_gelu(s, mode):
    return s.op("Gelu", "x", approximate=mode, graph=lambda x: s.g.gelu(x, MODES[mode]))


def gelu(s):
    def spelled():
        return s.product("x", 0.5, s.op("Add", s.op("Erf", s.times("x", 0.5**0.5)), 1.0))

    return s.any_of(spelled, lambda: native_gelu(s, "none"))


def tanh_gelu(s):
    def cubic():
        cube = s.any_of(lambda: s.op("Pow", "x", 3.0), lambda: s.op("Mul", s.square("x"), "x"))
        return s.op("Add", "x", s.times(cube, 0.044715))

    def factored():
        return s.op("Mul", "x", s.op("Add", s.times(s.square("x"), 0.044715), 1.0))

    def spelled():
        gate = s.op("Tanh", s.times(s.any_of(cubic, factored), math.sqrt(2 / math.pi)))
        return s.product("x", 0.5, s.op("Add", gate, 1.0))

    return s.any_of(spelled, lambda: native_gelu(s, "tanh"))


def silu(s):
    def quotient():
        return s.divide("x", s.op("Add", s.op("Exp", s.times("x", -1.0)), 1.0))

    def by_tanh():
        return s.product("x", 0.5, s.op("Add", s.op("Tanh", s.times("x", 0.5)), 1.0))

    return s.any_of(lambda: s.op("Mul", "x", s.op("Sigmoid", "x")), quotient, by_tanh)


GAMMA, BETA, EPSILON = normal(12), normal(12, seed=1), 2.0**-10


def normalized(s, x):
    variance = s.op("Add", s.mean(s.square(x)), EPSILON)
    y = s.any_of(
        lambda: s.divide(x, s.op("Sqrt", variance)),
        lambda: s.op("Mul", x, s.op("Pow", variance, -0.5)),
    )
    return s.op("Mul", y, s.any_of(lambda: GAMMA, lambda: GAMMA[None, None]))


def layer_norm(s):
    def native(x, gamma, beta):
        return s.g.layer_norm(x, [-1], gamma, beta, EPSILON)

    return s.any_of(
        lambda: s.op("Add", normalized(s, s.op("Sub", "x", s.mean("x"))), BETA),
        lambda: s.op("LayerNormalization", "x", GAMMA, BETA, epsilon=EPSILON, graph=native),
    )


def rms_norm(s):
    def native(x, gamma):
        return s.g.rms_norm(x, gamma=gamma, epsilon=EPSILON)

    return s.any_of(
        lambda: normalized(s, "x"),
        lambda: s.op("RMSNormalization", "x", GAMMA, epsilon=EPSILON, graph=native),
    )


def softmax(s, x="x"):
    x = s.any_of(lambda: x, lambda: s.op("Sub", x, s.reduce("Max", x)))

    def quotient():
        powers = s.op("Exp", x)
        return s.divide(powers, s.reduce("Sum", powers))

    return s.any_of(
        quotient,
        lambda: s.op("Softmax", x),
        lambda: s.op("Exp", s.op("LogSoftmax", x, graph=s.g.log_softmax)),
    )


def mask_for(rows):
    return np.where(np.tri(rows, 7, 2), 0, -1e9).astype(np.float32)


def attention(s):
    mask = mask_for(s.values["x"].shape[2])

    def spelled():
        q, k, scale = "x", "k", 12**-0.5
        place = s.draw(st.sampled_from(["query", "key", "both", "scores"]))
        if place in ("query", "both"):
            q = s.times(q, scale ** (0.5 if place == "both" else 1))
        k = s.transpose(k, 0, 1, 3, 2)
        if place in ("key", "both"):
            k = s.times(k, scale ** (0.5 if place == "both" else 1))
        scores = s.op("MatMul", q, k)
        if place == "scores":
            scores = s.times(scores, scale)
        return s.op("MatMul", softmax(s, s.op("Add", scores, mask)), "v")

    def native(op):
        return lambda: s.op("Attention", "x", "k", "v", mask, graph=op)

    return s.any_of(spelled, native(s.g.attention), native(s.g.scaled_dot_product_attention))


T = torch.tensor
# The ways to spell each, its plainest form in `Graph`, and PyTorch's.
LAYERS = {
    "gelu": (gelu, lambda g, x: g.gelu(x), F.gelu),
    "tanh gelu": (
        tanh_gelu,
        lambda g, x: g.gelu(x, MODES["tanh"]),
        lambda x: F.gelu(x, approximate="tanh"),
    ),
    "silu": (silu, lambda g, x: g.silu(x), F.silu),
    "layer_norm": (
        layer_norm,
        lambda g, x: g.layer_norm(x, [-1], GAMMA, BETA, EPSILON),
        lambda x: F.layer_norm(x, (12,), T(GAMMA), T(BETA), EPSILON),
    ),
    "rms_norm": (
        rms_norm,
        lambda g, x: g.rms_norm(x, gamma=GAMMA, epsilon=EPSILON),
        lambda x: F.rms_norm(x, (12,), T(GAMMA), EPSILON),
    ),
    "softmax": (softmax, lambda g, x: g.softmax(x), lambda x: x.softmax(-1)),
    "attention": (
        attention,
        lambda g, q, k, v: g.attention(q, k, v, mask_for(q.shape[2])),
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, T(mask_for(q.shape[2]))),
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("spellings")


def programs_of(source, inputs, expected):
    """The engine's ops and the CPU's plan, once both give the right answer."""
    report = aneext.check(source, "M4")
    assert devices(report) == ["ane"], report
    np.testing.assert_allclose(
        aneext.compile(source, emulate="M4", guard=False)(**inputs), expected, atol=0.02
    )
    program = aneext.compile(source, device="cpu", threads=1)
    np.testing.assert_allclose(program(**inputs), expected, atol=1e-5)
    return engine_ops(report), working_ops(program, *inputs.values())


@pytest.mark.parametrize("layer", LAYERS)
@settings(max_examples=30, deadline=None, derandomize=True)
@given(data=st.data(), heads=st.integers(1, 3), rows=st.integers(1, 6))
def test_every_spelling_gives_the_same_programs(folder, layer, data, heads, rows):
    spell, plainest, reference = LAYERS[layer]
    inputs = {"x": normal(2, heads, rows, 12)}
    if layer == "attention":
        inputs |= {"k": normal(2, heads, 7, 12), "v": normal(2, heads, 7, 12, seed=1)}
    expected = reference(*map(T, inputs.values())).numpy()
    g = aneext.Graph()
    g.output("y", plainest(g, *(g.input(name, x.shape) for name, x in inputs.items())))
    wanted = programs_of(g, inputs, expected)

    speller = Speller(data.draw, inputs)
    for source in speller.sources(spell(speller), folder):
        assert programs_of(source, inputs, expected) == wanted, str(speller.g)
