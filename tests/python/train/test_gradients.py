"""Every rule's gradients equal PyTorch's."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import aneext
from aneext import train
from aneext.train._rules import RULES
from unproven_forms import assert_proven

seeded = settings(derandomize=True, deadline=None, max_examples=25)
sizes = st.integers(1, 4)


def compare(ours, theirs, *arrays, device="cpu", scan=False):
    """Differentiates a random projection of each side's result by all the arrays."""
    g = aneext.Graph()
    result = ours(g, *(g.parameter(f"p{i}", array) for i, array in enumerate(arrays)))
    projection = np.random.default_rng(1).standard_normal(result.shape)
    gradient_graph = train.grad(g.reduce_sum((result * projection).reshape(-1)))
    if device != "cpu" or scan:
        assert_proven(gradient_graph)
    with aneext.compile(gradient_graph, device=device, allow_cpu=True, guard=False) as program:
        found = program.run({})

    leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    loss = (theirs(*leaves) * torch.tensor(projection)).sum()
    expected = [loss, *torch.autograd.grad(loss, leaves, materialize_grads=True)]
    assert list(found) == ["loss", *(f"p{i}.grad" for i in range(len(arrays)))]
    for (name, value), wanted in zip(found.items(), expected, strict=True):
        wanted = wanted.detach().numpy()
        assert value.shape == wanted.shape
        scale = max(np.abs(wanted).max(), 1, np.sqrt(projection.size) * (name == "loss"))
        tolerance = (1e-4 if device == "cpu" else 2e-2) * scale
        np.testing.assert_allclose(value, wanted, 0, tolerance, equal_nan=False, err_msg=name)


def normal(seed, *shapes):
    """Values that fp16 holds exactly, so that every device sees the same kinks and ties."""
    random = np.random.default_rng(seed)
    return [random.standard_normal(shape).astype("f2").astype("f8") for shape in shapes]


def op(kind, *settings, **named):
    return lambda g, *operands: getattr(g, kind)(*operands, *settings, **named)


def of_positive(ours, theirs):
    return lambda g, x: ours(g, abs(x) + 0.5), lambda x: theirs(x.abs() + 0.5)


def reduction(kind, theirs):
    return op(kind, axes=[0, -1]), lambda x: theirs(x, (0, -1))


def shuffled_blocks(x):
    return x.reshape(1, 2, 2, 2, 2, 4).permute(0, 3, 4, 1, 5, 2).reshape(1, 2, 4, 8)


def turned(a, b, cos, sin):
    return a * cos - b * sin, b * cos + a * sin


IDS = np.array([[2, 0, 2], [1, 2, 2]])
KEEP = np.tri(4, dtype=bool)
EARLIER = np.tri(4, k=-1, dtype=bool)  # Its first row hides everything.
CUBE, IMAGE = (2, 3, 4), (1, 8, 2, 4)
HEADS = [(2, 2, 4, 8)] * 3
SAME_NAME = ["abs", "atan", "ceil", "cos", "erf", "exp", "exp2", "floor", "relu", "round"]
SAME_NAME += ["sigmoid", "sign", "sin", "square", "tanh"]

# By op, with a variant after a space: our function, PyTorch's, and the shapes of their operands.
CASES = {
    **{kind: (op(kind), getattr(torch, kind), CUBE) for kind in SAME_NAME},
    **{k: (op(k), getattr(F, k), CUBE) for k in ("gelu", "silu", "softplus", "softsign")},
    **{k: (*of_positive(op(k), getattr(torch, k)), CUBE) for k in ("log", "rsqrt", "sqrt")},
    **{k: (op(k), getattr(torch, k), (2, 1, 4), (3, 1)) for k in ("add", "sub", "mul")},
    **{k: (op(k), getattr(torch, k), CUBE, (4,)) for k in ("maximum", "minimum")},
    "maximum ties": (lambda g, x: g.maximum(x, x), lambda x: torch.maximum(x, x), CUBE),
    "inverse": (*of_positive(op("inverse", 0.0), torch.reciprocal), CUBE),
    "real_div": (lambda g, x, y: x / (abs(y) + 1), lambda x, y: x / (y.abs() + 1), CUBE, ()),
    "pow": (lambda g, x, y: (abs(x) + 0.5) ** y, lambda x, y: (x.abs() + 0.5) ** y, CUBE, (4,)),
    "pow constant": (lambda g, x: x**2 + x**3, lambda x: x**2 + x**3, CUBE),
    "cast": (lambda g, x: x.astype("float16").astype("float32"), lambda x: x.half().double(), CUBE),
    "identity": (op("identity"), lambda x: x, CUBE),
    "clip": (op("clip", -0.5, 0.75), lambda x: x.clamp(-0.5, 0.75), CUBE),
    "elu": (op("elu", 0.5), lambda x: F.elu(x, 0.5), CUBE),
    "gelu tanh": (op("gelu", "TANH_APPROXIMATION"), lambda x: F.gelu(x, approximate="tanh"), CUBE),
    "gelu sigmoid": (
        op("gelu", "SIGMOID_APPROXIMATION"),
        lambda x: x * (1.702 * x).sigmoid(),
        CUBE,
    ),
    "leaky_relu": (op("leaky_relu", 0.1), lambda x: F.leaky_relu(x, 0.1), CUBE),
    "linear_activation": (op("linear_activation", 3.0, 1.0), lambda x: 3 * x + 1, CUBE),
    "relu6": (lambda g, x: g.relu6(x * 8), lambda x: F.relu6(x * 8), CUBE),
    "sigmoid_hard": (op("sigmoid_hard", 0.5, 0.5), lambda x: F.hardsigmoid(3 * x), CUBE),
    "prelu": (op("prelu"), F.prelu, IMAGE, (8,)),
    "prelu of fp16": (lambda g, x, a: g.prelu(x, a.astype("float16")), F.prelu, IMAGE, (8,)),
    "select": (
        lambda g, a, b: g.select(KEEP, a, b),
        lambda a, b: a.where(torch.tensor(KEEP), b),
        (4,),
        (4, 1),
    ),
    "linear": (op("linear"), F.linear, CUBE, (5, 4), (5,)),
    "linear vector": (op("linear"), F.linear, (4,), (5, 4)),
    "matmul": (op("matmul"), torch.matmul, (2, 1, 3, 4), (3, 4, 5)),
    "matmul vectors": (lambda g, u, m, v: u @ m @ v, lambda u, m, v: u @ m @ v, (3,), CUBE, (4,)),
    "einsum": (
        lambda g, x, y: g.einsum([x, y], "nchw,nwhu->nchu"),
        lambda x, y: torch.einsum("nchw,nwhu->nchu", x, y),
        (2, 3, 2, 4),
        (2, 4, 2, 5),
    ),
    "softmax": (op("softmax", 1), lambda x: x.softmax(1), CUBE),
    "scaled_dot_product_attention": (
        op("scaled_dot_product_attention"),
        F.scaled_dot_product_attention,
        *HEADS,
        (4, 4),
    ),
    "scaled_dot_product_attention causal": (
        op("scaled_dot_product_attention", KEEP),
        lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True),
        *HEADS,
    ),
    "reduce_sum": (*reduction("reduce_sum", torch.sum), CUBE),
    "reduce_mean": (*reduction("reduce_mean", torch.mean), CUBE),
    "reduce_max": (*reduction("reduce_max", torch.amax), CUBE),
    "reduce_min": (*reduction("reduce_min", torch.amin), CUBE),
    "reduce_l1_norm": (*reduction("reduce_l1_norm", lambda x, axes: x.abs().sum(axes)), CUBE),
    "reduce_l2_norm": (*reduction("reduce_l2_norm", lambda x, axes: x.norm(2, axes)), CUBE),
    "reduce_sum_square": (*reduction("reduce_sum_square", lambda x, axes: (x * x).sum(axes)), CUBE),
    "reduce_log_sum": (
        *of_positive(*reduction("reduce_log_sum", lambda x, a: x.sum(a).log())),
        CUBE,
    ),
    "reduce_log_sum_exp": (*reduction("reduce_log_sum_exp", torch.logsumexp), CUBE),
    "cumsum": (op("cumsum", 1, True), lambda x: x.cumsum(1) - x, CUBE),
    "layer_norm": (
        lambda g, x, *affine: g.layer_norm(x, [1, 2], *affine),
        lambda x, *affine: F.layer_norm(x, (3, 4), *affine),
        CUBE,
        (3, 4),
        (3, 4),
    ),
    "layer_norm large": (
        lambda g, x: g.layer_norm(x * 1024, [-1]),
        lambda x: F.layer_norm(x * 1024, (16,)),
        (2, 16),
    ),
    "layer_norm of fp16": (
        lambda g, x, gamma: g.layer_norm(x, [2], gamma.astype("float16")),
        lambda x, gamma: F.layer_norm(x, (4,), gamma),
        CUBE,
        (4,),
    ),
    "rms_norm": (
        lambda g, x, gamma: g.rms_norm(x, [1, 2], gamma, 1e-3),
        lambda x, gamma: F.rms_norm(x, (3, 4), gamma, 1e-3),
        CUBE,
        (3, 4),
    ),
    "rms_norm large": (
        lambda g, x: g.rms_norm(x * 1024),
        lambda x: F.rms_norm(x * 1024, (16,), eps=1e-5),
        (2, 16),
    ),
    "log_softmax": (op("log_softmax", 1), lambda x: x.log_softmax(1), CUBE),
    "masked_softmax": (op("masked_softmax"), lambda x, mask: (x + mask).softmax(-1), CUBE, (3, 4)),
    "masked_softmax of hidden rows": (
        lambda g, x, y: g.masked_softmax(x @ y, EARLIER, zero_masked_rows=True),
        lambda x, y: (x @ y - 1e9 * torch.tensor(~EARLIER)).softmax(-1) * torch.tensor(EARLIER),
        (2, 4, 4),
        (4, 4),
    ),
    "attention": (
        op("attention", scale=0.25),
        lambda *operands: F.scaled_dot_product_attention(*operands, scale=0.25, enable_gqa=True),
        (2, 6, 3, 8),
        (2, 2, 4, 8),
        (2, 2, 4, 5),
        (6, 3, 4),
    ),
    "attention of hidden rows": (
        op("attention", EARLIER, zero_masked_rows=True),
        lambda *operands: F.scaled_dot_product_attention(*operands, torch.tensor(EARLIER)),
        *HEADS,
    ),
    "rotary_embedding": (
        op("rotary_embedding"),
        lambda x, cos, sin: torch.cat(turned(x[..., :2], x[..., 2:], cos, sin), -1),
        CUBE,
        (3, 2),
        (3, 2),
    ),
    "rotary_embedding interleaved": (
        op("rotary_embedding", True),
        lambda x, cos, sin: torch.stack(turned(x[..., ::2], x[..., 1::2], cos, sin), -1).flatten(2),
        CUBE,
        (3, 2),
        (3, 2),
    ),
    "instance_norm": (
        op("instance_norm"),
        lambda x, w, b: F.instance_norm(x, weight=w, bias=b),
        IMAGE,
        (8,),
        (8,),
    ),
    "batch_norm": (
        lambda g, x, m, v, w, b: g.batch_norm(x, m, abs(v) + 0.5, w, b),
        lambda x, m, v, w, b: (
            (x - m[:, None]) * (w / (v.abs() + 0.50001).sqrt())[:, None] + b[:, None]
        ),
        CUBE,
        *[(3,)] * 4,
    ),
    "l2_norm": (op("l2_norm"), lambda x: F.normalize(x, dim=(1, 2, 3)), (2, 2, 3, 2)),
    "reshape": (op("reshape", (4, -1)), lambda x: x.reshape(4, -1), CUBE),
    "expand_dims": (op("expand_dims", [1]), lambda x: x[:, None], CUBE),
    "squeeze": (op("squeeze"), torch.squeeze, IMAGE),
    "flatten2d": (op("flatten2d"), lambda x: x.flatten(1), CUBE),
    "transpose": (op("transpose", (-1, 0, 1)), lambda x: x.permute(2, 0, 1), CUBE),
    "reverse": (op("reverse", [0, 2]), lambda x: x.flip(0, 2), CUBE),
    "band_part": (op("band_part", -1, 0), torch.tril, (4, 4)),
    "pixel_shuffle": (op("pixel_shuffle", 2), lambda x: F.pixel_shuffle(x, 2), IMAGE),
    "pixel_unshuffle": (op("pixel_unshuffle", 2), lambda x: F.pixel_unshuffle(x, 2), IMAGE),
    "depth_to_space": (op("depth_to_space", 2), shuffled_blocks, IMAGE),
    "space_to_depth": (
        op("space_to_depth", 2),
        lambda x: x.reshape(8, 1, 2, 2, 2).permute(2, 4, 0, 1, 3).reshape(1, 32, 1, 2),
        IMAGE,
    ),
    "concat": (
        lambda g, x, y: g.concat([x, y, x], -2),
        lambda x, y: torch.cat([x, y, x], 1),
        CUBE,
        (2, 1, 4),
    ),
    "concat interleaved": (
        lambda g, *xs: g.concat(xs, 1, True),
        lambda *xs: torch.stack(xs, 2).flatten(1, 2),
        CUBE,
        CUBE,
    ),
    "concat scalars": (lambda g, *xs: g.concat(xs, 0), lambda *xs: torch.stack(xs), (), ()),
    "stack": (lambda g, *xs: g.stack(xs, -1), lambda *xs: torch.stack(xs, -1), CUBE, CUBE),
    "split": (
        lambda g, x: g.split(x, split_sizes=[1, 2, 1], axis=2)[1],
        lambda x: x[..., 1:3],
        CUBE,
    ),
    "tile": (op("tile", (2, 1, 3)), lambda x: x.repeat(2, 1, 3), CUBE),
    "upsample_nearest_neighbor": (
        op("upsample_nearest_neighbor", 2, 3),
        lambda x: F.interpolate(x, scale_factor=(2, 3)),
        IMAGE,
    ),
    "slice_by_index": (lambda g, x: x[-1, 1:, ::2], lambda x: x[-1, 1:, ::2], CUBE),
    "slice_by_size": (op("slice_by_size", (1, 0, 1), (1, -1, 2)), lambda x: x[1:, :, 1:3], CUBE),
    **{
        f"pad {mode}": (
            op("pad", (1, 0, 2, 3), mode),
            lambda x, m=mode: F.pad(x, (2, 3, 1, 0), m),
            IMAGE,
        )
        for mode in ("constant", "reflect", "replicate")
    },
    "gather": (lambda g, x: g.gather(x, IDS, axis=1), lambda x: x[:, IDS], CUBE),
    "gather_along_axis": (
        op("gather_along_axis", IDS, 1),
        lambda x: x.gather(1, torch.tensor(IDS)),
        (2, 4),
    ),
    "gather_nd": (op("gather_nd", IDS.T), lambda x: x[IDS[0], IDS[1]], (3, 3, 2)),
    "conv": (
        op("conv", strides=(2, 2), pad_type="custom", pad=(1, 1, 1, 1)),
        lambda *operands: F.conv2d(*operands, 2, 1),
        (2, 3, 6, 5),
        (4, 3, 3, 3),
        (4,),
    ),
    "conv_transpose": (
        op("conv_transpose", strides=(2, 2)),
        lambda *operands: F.conv_transpose2d(*operands, 2),
        (2, 3, 2, 3),
        (3, 2, 3, 2),
        (2,),
    ),
    "max_pool": (op("max_pool", (2, 2), (2, 2)), lambda x: F.max_pool2d(x, 2), IMAGE),
    "max_pool global": (
        lambda g, x: g.max_pool(g.relu(x - 2), (5, 6), (5, 6)),
        lambda x: F.max_pool2d((x - 2).relu(), (5, 6)),
        (2, 3, 6, 7),
    ),
    "avg_pool": (op("avg_pool", (2, 2), (1, 1)), lambda x: F.avg_pool2d(x, 2, 1), IMAGE),
    "mse": (lambda g, x, y: train.mse(x, y), F.mse_loss, CUBE, CUBE),
    "cross_entropy": (
        lambda g, x: train.cross_entropy(x, IDS, ignore_index=0),
        lambda x: F.cross_entropy(x.transpose(1, 2), torch.tensor(IDS), ignore_index=0),
        CUBE,
    ),
}


def test_every_rule_has_a_case():
    assert RULES.keys() - {name.split()[0] for name in CASES} == set()


@pytest.mark.parametrize("name", CASES)
@settings(seeded, max_examples=3)
@given(seed=st.integers(0, 2**16))
def test_a_gradient_is_pytorchs(name, seed):
    ours, theirs, *shapes = CASES[name]
    compare(ours, theirs, *normal(seed, *shapes))


@pytest.mark.parametrize("name", CASES)
def test_a_gradient_is_pytorchs_on_the_engine(name, engine):
    ours, theirs, *shapes = CASES[name]
    compare(ours, theirs, *normal(0, *shapes), device=engine)


@seeded
@given(
    st.lists(sizes, max_size=2), st.booleans(), st.booleans(), st.booleans(), sizes, sizes, sizes
)
def test_matmul(batch, shared, flip_x, flip_y, rows, depth, columns):
    x = [*batch, *[rows, depth][:: -1 if flip_x else 1]]
    y = [*([] if shared else batch), *[depth, columns][:: -1 if flip_y else 1]]
    compare(
        op("matmul", flip_x, flip_y),
        lambda x, y: (x.mT if flip_x else x) @ (y.mT if flip_y else y),
        *normal(0, x, y),
    )


@seeded
@given(st.lists(st.slices(5), min_size=1, max_size=3))
def test_slices(parts):
    indices = [np.arange(5)[part].tolist() for part in parts]
    assume(all(map(len, indices)))
    compare(
        lambda g, x: x[tuple(parts)],
        lambda x: x[np.ix_(*indices)],
        *normal(0, [5] * len(parts)),
        scan=True,
    )


@st.composite
def windows(draw):
    """For each spatial axis: the input's size, kernel, stride, dilation and padding."""
    small = st.integers(1, 3)
    axis = st.tuples(st.integers(7, 9), small, small, small, st.integers(0, 2))
    return list(zip(*draw(st.lists(axis, min_size=1, max_size=3)), strict=True))


@seeded
@given(windows(), st.integers(1, 2), st.booleans())
def test_convolutions(window, groups, transposed):
    size, kernel, strides, dilations, pad = window
    kind = "conv_transpose" if transposed else "conv"
    shared = {"strides": strides, "dilations": dilations, "groups": groups}
    theirs = getattr(F, f"{kind}{len(size)}d")
    channels = (2 * groups, 3) if transposed else (3 * groups, 2)
    compare(
        op(kind, pad_type="custom", pad=np.repeat(pad, 2), **shared),
        lambda *operands: theirs(*operands, strides, pad, dilation=dilations, groups=groups),
        *normal(0, (2, 2 * groups, *size), (*channels, *kernel), (3 * groups,)),
        scan=True,
    )


@seeded
@given(windows(), st.sampled_from(["max", "avg", "avg of the input"]), st.booleans())
def test_pools(window, pool, ceil_mode):
    size, kernel, strides, _, pad = window
    pad = [min(amount, width // 2) for amount, width in zip(pad, kernel, strict=True)]
    kind, inside = f"{pool[:3]}_pool", pool != "avg"
    ours = {} if pool == "max" else {"exclude_padding_from_average": inside}
    theirs = {} if pool == "max" else {"count_include_pad": not inside}
    function = getattr(F, f"{kind}{len(size)}d")
    compare(
        op(kind, kernel, strides, "custom", np.repeat(pad, 2), ceil_mode, **ours),
        lambda x: function(x, kernel, strides, pad, ceil_mode=ceil_mode, **theirs),
        normal(0, (2, 2, *size))[0].round(),  # Rounding makes ties.
        scan=True,
    )


def test_a_global_pool_gives_its_gradient_to_the_first_of_equal_taps():
    ties = normal(0, (2, 3, 40, 40))[0].clip(max=1)
    compare(op("max_pool", (40, 40), (1, 1)), lambda x: F.max_pool2d(x, 40), ties)


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_padding_a_recording_needs_no_square_matrix(mode):
    (audio,) = normal(0, (1, 2, 160_000))
    compare(op("pad", (200, 199), mode), lambda x: F.pad(x, (200, 199), mode), audio)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, w: g.tan(w), "no gradient for tan"),
        (lambda g, w: g.topk(w, 2)[0], "no gradient for topk"),
        (
            lambda g, w: g.dequantize(g.quantize(w, scale=0.1, output_dtype="int8"), scale=0.1),
            "dequantize",
        ),
        (lambda g, w: g.cond(w[0] > 0, lambda: w, lambda: -w), "no gradient for cond"),
        (lambda g, w: g.coreml_update_state(g.state("s", (4,), "float32"), w), "through a state"),
        (lambda g, w: g.slice_by_size(w, g.input("at", (1,), "int32"), [2]), "begin is computed"),
    ],
)
def test_an_op_without_a_gradient_is_refused_by_name(build, message):
    g = aneext.Graph()
    loss = g.reduce_sum(build(g, g.parameter("w", np.ones(4))))
    with pytest.raises(aneext.CompileError, match=message) as caught:
        train.grad(loss)
    assert "test_gradients.py" in str(caught.value)


def test_an_input_has_a_gradient_and_an_unused_parameter_has_zeros():
    g = aneext.Graph()
    x, unused = g.input("x", ()), g.parameter("unused", np.ones(2))
    first = train.grad(g.tan(g.input("other", ())) + x**3, [x, unused])
    found = aneext.compile(first, device="cpu").run({"x": 2.0, "other": 0.0})
    assert {name: value.tolist() for name, value in found.items()} == {
        "loss": 8,
        "x.grad": 12,
        "unused.grad": [0, 0],
    }
