"""The rules about what Apple's compiler takes and computes that are disputed or unconfirmed.

Every program goes to the compiler as it is written, so a refusal or a wrong value is an answer.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._errors import Error
from ...graph import Graph
from .._synthetic import SHAPE, graph, kernel, values
from .check import Observation, Observations, check
from .handwritten import program, tensor, weight, weight_file
from .trials import compare, observe_error, on_engine, trial


@check("R1", "Which versions of MIL compile?")
def dialects() -> Observations:
    relu = [f"{tensor()} y = relu(x = x)"]
    yield trial("1.3 with ios18", program(relu))
    yield trial("1.0 with ios16", program(relu, old=True))


@check("R2", "Do fp32 ports work?")
def fp32_ports() -> Observations:
    def relu(g: Graph, x: Any) -> Any:
        return g.cast(g.relu(g.cast(x, dtype="fp16")), dtype="fp32")

    yield trial("with casts inside", graph(relu, dtype="float32"))


@check("R3", "Must every parameter be written out?")
def omitted_parameters() -> Observations:
    joined = f"{tensor((1, 32, *SHAPE[2:]))} y = concat(axis = one, values = (x, r)"
    before = [
        "int32 one = const()[val = int32(1)]",
        f"{tensor()} r = relu(x = x)",
    ]
    interleave = "bool no = const()[val = bool(false)]"
    mode = 'string exact = const()[val = string("EXACT")]'
    yield trial("concat", program([*before, interleave, f"{joined}, interleave = no)"]))
    yield trial("gelu", program([mode, f"{tensor()} y = gelu(mode = exact, x = x)"]))
    yield trial("concat without interleave", program([*before, f"{joined})"]))
    yield trial("gelu without mode", program([f"{tensor()} y = gelu(x = x)"]))


@check("R5", "Do weights work in one file, and in a file each?")
def weight_files() -> Observations:
    a, b = values(*SHAPE), values(*SHAPE)
    affine = [f"{tensor()} t = mul(x = x, y = a)", f"{tensor()} y = add(x = t, y = b)"]
    packed, (first, second) = weight_file(a, b)
    shared = [weight("a", "weights/weight.bin", first), weight("b", "weights/weight.bin", second)]
    yield trial("one file", program(shared + affine), weights={"weights/weight.bin": packed})
    files = {"weights/a.bin": weight_file(a)[0], "weights/b.bin": weight_file(b)[0]}
    separate = [weight("a", "weights/a.bin", 64), weight("b", "weights/b.bin", 64)]
    yield trial("a file each", program(separate + affine), weights=files)


@check("R14", "Does this chip have sin and cos?")
def trigonometry() -> Observations:
    yield trial("sin + cos", graph(lambda g, x: g.sin(x) + g.cos(x)))


@check("R15", "Do resizing and reflect padding work?")
def resizing() -> Observations:
    twice = {"scale_factor_height": 2, "scale_factor_width": 2}
    sizes = {"target_size_height": 5, "target_size_width": 48}
    yield trial("nearest", graph(lambda g, x: g.upsample_nearest_neighbor(x, **twice)))
    yield trial("bilinear", graph(lambda g, x: g.resize_bilinear(x, **sizes)))
    yield trial("reflect pad", graph(lambda g, x: g.pad(x, pad=[1, 1, 2, 2], mode="reflect")))


@check("R16", "Do gather, argmax, topk, argsort and cumsum run on the engine?")
def lookups() -> Observations:
    def half(g: Graph, indices: Any) -> Any:
        return g.cast(indices, dtype="fp16")

    yield trial("gather", graph(lambda g, x: g.gather(x, indices=[3, 0, 7], axis=1)))
    yield trial("argmax", graph(lambda g, x: half(g, g.reduce_argmax(x, axis=1, keep_dims=True))))
    yield trial("topk", graph(lambda g, x: g.topk(x, k=4, axis=3)[0]))
    yield trial("argsort", graph(lambda g, x: half(g, g.argsort(x, axis=1))))
    yield trial("cumsum", graph(lambda g, x: g.cumsum(x, axis=3)))


@check("R20", "Are the programs refused that some projects say are?")
def disputed_rejections() -> Observations:
    def sliced(g: Graph, x: Any) -> Any:
        return g.conv(g.layer_norm(x[:, 8:], axes=[1]), weight=kernel(8, 8, 1, 1))

    square = (1, 1, 32, 32)
    yield trial("reduce_mean", graph(lambda g, x: g.reduce_mean(x, axes=[1], keep_dims=True)))
    yield trial("softmax over 24", graph(lambda g, x: g.softmax(x, axis=3), (1, 4, 2, 24)))
    yield trial("slice, norm, conv", graph(sliced))
    yield trial("relu, matmul", graph(lambda g, a, b: g.matmul(g.relu(a), b), square, square))
    yield trial("16 channels", graph(lambda g, x: g.conv(x, weight=kernel(16, 16, 1, 1))))


@check("R23", "Does a conv of rank 5 work?")
def volume_conv() -> Observations:
    source = graph(lambda g, x: g.conv(x, weight=kernel(4, 2, 2, 2, 2)), (1, 2, 4, 4, 32))
    yield trial("2x2x2 kernel", source)


@check("R24", "How wide can a tensor be?")
def widths() -> Observations:
    for width in (16384, 65536):
        yield trial(f"width {width}", graph(lambda g, x: g.relu(x), (1, 1, 1, width)))


@check("R25", "How many channels can a conv or a transpose have?")
def channel_counts() -> Observations:
    for count in (16384, 32000, 65536):
        wide, many = kernel(count, 16, 1, 1), (1, count, 1, 32)
        yield trial(f"conv to {count}", graph(lambda g, x, wide=wide: g.conv(x, weight=wide)))
        if count < 65536:
            swap = graph(lambda g, x: g.transpose(x, perm=[0, 3, 2, 1]), many)
            yield trial(f"transpose of {count}", swap)


@check("R26", "How wide can a conv kernel be?")
def kernel_widths() -> Observations:
    for width in (13, 14, 15):
        taps = kernel(4, 16, 1, width)
        yield trial(f"width {width}", graph(lambda g, x, taps=taps: g.conv(x, weight=taps)))


@check("R35", "Does scaled_dot_product_attention use its mask?")
def attention_mask() -> Observations:
    mask = np.triu(np.full((1, 1, 32, 32), -10000, np.float16), 1)

    def attend(g: Graph, q: Any, k: Any, v: Any) -> Any:
        return g.scaled_dot_product_attention(q, k, v, attn_mask=mask)

    yield trial("causal mask", graph(attend, *[(1, 2, 32, 32)] * 3))


@check("R41", "Does a slice of the last axis keep large values?")
def large_slices() -> Observations:
    yield trial("values near 5,000", graph(lambda g, x: x[..., 8:24]), scale=5000)


@check("R42", "Does a concat of such slices give the right elements?")
def joined_slices() -> Observations:
    yield trial("two slices", graph(lambda g, x: g.concat([x[..., 16:], x[..., 4:12]], axis=3)))


@check("R44", "Does a hand-built norm overflow on large inputs?")
def hand_built_norm() -> Observations:
    def norm(g: Graph, x: Any) -> Any:
        return x * g.rsqrt(g.reduce_mean(x * x, axes=[1], keep_dims=True), epsilon=1e-4)

    for scale in (1, 400):
        subject, x = f"inputs near {scale}", values(*SHAPE, scale=scale)
        wide = x.astype(np.float64)
        try:
            with on_engine(graph(norm), verbatim=True) as loaded:
                got = loaded(x)
        except Error as error:
            yield observe_error(subject, error)
        else:
            yield compare(subject, [got], [wide / np.sqrt((wide**2).mean(1, keepdims=True))])


@check("R67", "Is x * sigmoid(x) compiled as silu?")
def fused_silu() -> Observations:
    def run(build: Any) -> Any:
        with on_engine(graph(build), verbatim=True) as loaded:
            return loaded(x)

    # Near zero, where silu's table is reported to be off.
    x = values(*SHAPE, scale=0.25)
    spelled = run(lambda g, x: x * g.sigmoid(x))
    apart = x.astype(np.float32) * run(lambda g, x: g.sigmoid(x))
    for subject, other in (("silu", run(lambda g, x: g.silu(x))), ("the two ops apart", apart)):
        distance = np.abs(spelled.astype(np.float32) - other).max()
        yield Observation(f"against {subject}", "observed", f"largest difference {distance:.2g}")


@check("R68", "Which axes does pad take?")
def padded_axes() -> Observations:
    amounts = {"height and width": [0, 0, 0, 0, 1, 1, 2, 2], "channels": [0, 0, 1, 2, 0, 0, 0, 0]}
    for subject, pad in (amounts | {"batch": [1, 0, 0, 0, 0, 0, 0, 0]}).items():
        yield trial(subject, graph(lambda g, x, pad=pad: g.pad(x, pad=pad, mode="constant")))


@check("R69", "Do the ops work that failed on some Macs, and those that stand in for them?")
def uneven_ops() -> Observations:
    yield trial("space_to_depth", graph(lambda g, x: g.space_to_depth(x, block_size=2)))
    yield trial("pixel_unshuffle", graph(lambda g, x: g.pixel_unshuffle(x, downscale_factor=2)))
    yield trial("cast from bool", graph(lambda g, x: g.cast(x > 0, dtype="fp16")))
    yield trial("select", graph(lambda g, a, b: g.select(a > b, a, b), SHAPE, SHAPE))
    yield trial("reverse", graph(lambda g, x: g.reverse(x, axes=[3])))


@check("R70", "Which strides do conv_transpose and max_pool take?")
def strides() -> Observations:
    def transposed(**options: Any) -> Graph:
        return graph(lambda g, x: g.conv_transpose(x, weight=kernel(16, 4, 4, 4), **options))

    def pooled(stride: int) -> Graph:
        window = {"kernel_sizes": [3, 3], "strides": [stride, stride], "pad_type": "valid"}
        return graph(lambda g, x: g.max_pool(x, **window), (1, 4, 9, 33))

    for stride in (2, 3, 4):
        yield trial(f"conv_transpose, stride {stride}", transposed(strides=[stride, stride]))
    yield trial("conv_transpose, dilation 2", transposed(dilations=[2, 2]))
    for stride in (2, 3):
        yield trial(f"max_pool, stride {stride}", pooled(stride))
