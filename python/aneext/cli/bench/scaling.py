"""The experiments on made-up programs of many sizes. The sizes are those of published figures."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ...graph import Graph
from .._synthetic import convs, graph, kernel, matmul, relu
from .experiment import Bench, Case, Cases, Experiment, Reading
from .timing import latency

Build = Callable[[], Graph]


def _time(bench: Bench, build: Build) -> Reading:
    return latency(bench, build(), verbatim=True)


def _rate(bench: Bench, build: Build, multiply_adds: int, *, verbatim: bool = False) -> Reading:
    """In 10^12 operations a second, two for each multiply-add, with the call's overhead in it."""
    timed = latency(bench, build(), verbatim=verbatim)
    return Reading(2 * multiply_adds / timed.value / 1e9, {"ms": timed.value, **timed.details})


def _chain_rate(
    bench: Bench, layers: int, height: int, width: int, *, verbatim: bool = False, **int8: bool
) -> Reading:
    channels = bench.size(512)
    build = partial(convs, channels, height, width, layers=layers, **int8)
    return _rate(bench, build, layers * channels**2 * height * width, verbatim=verbatim)


def _dispatch(bench: Bench) -> Cases:
    wide, narrow = bench.size(256), bench.size(128)
    programs: dict[str, Build] = {
        "relu, 32 elements": partial(relu, 1, 1, 1, 32),
        "relu, 64x256": partial(relu, 1, 64, 1, 256),
        "linear, 64 elements": partial(graph, lambda g, x: g.linear(x, kernel(64, 64)), (1, 64)),
        "32 1x1 convs, 64 channels, 1 position": partial(convs, 64, 1, 1, layers=32),
        f"1x1 conv, {wide} channels, 64 positions": partial(convs, wide, 1, 64),
        f"3x3 conv, {narrow} channels, 32x32": partial(convs, narrow, 32, 32, window=3),
        f"3x3 conv, {wide} channels, 28x28": partial(convs, wide, 28, 28, window=3),
    }
    for name, build in programs.items():
        yield Case("fp16", name, partial(lambda build: latency(bench, build()), build))


def _matmul(bench: Bench) -> Cases:
    for n in map(bench.size, (128, 256, 512, 1024, 2048, 4096)):
        yield Case("fp16", n, partial(_rate, bench, partial(matmul, n, n), n**3, verbatim=True))


def _conv(bench: Bench) -> Cases:
    positions = bench.size(256)
    for name, build in (
        ("1x1 conv", partial(convs, height=1, width=positions)),
        ("matmul", partial(matmul, positions=positions)),
    ):
        for n in map(bench.size, (256, 512, 1024, 2048, 4096)):
            read = partial(_rate, bench, partial(build, n), n * n * positions, verbatim=True)
            yield Case(f"{name}, {positions} positions", n, read)


def _cliff(bench: Bench) -> Cases:
    channels, width, layers = bench.size(512), bench.size(256), 2 if bench.quick else 16
    for height in (1, 2, 4, 6, 8, 12, 16, 24, 32, 64, 96, 128, 192):
        megabytes = float(f"{2 * channels * height * width / 1e6:.3g}")
        read = partial(_chain_rate, bench, layers, height, width)
        yield Case(f"{layers} 1x1 convs, {channels} channels", megabytes, read)


def _depth(bench: Bench) -> Cases:
    for positions in map(bench.size, (64, 2048)):
        for layers in (1, 4, 16) if bench.quick else (1, 2, 4, 8, 16, 32, 64, 128):
            read = partial(_chain_rate, bench, layers, 1, positions)
            yield Case(f"{bench.size(512)} channels, {positions} positions", layers, read)


def _int8(bench: Bench) -> Cases:
    layers, side = bench.size(128), bench.size(64)
    series = f"{layers} 1x1 convs, {bench.size(512)} channels, {side}x{side}"
    # As written, since aneext's passes expand int8 weights that could overflow (R43).
    read = partial(_chain_rate, bench, layers, side, side, verbatim=True)
    yield Case(series, "fp16", read)
    yield Case(series, "int8 weights", partial(read, int8_weights=True))
    both = partial(read, int8_weights=True, int8_activations=True)
    yield Case(series, "int8 weights and activations", both)


def _weights(bench: Bench) -> Cases:
    for name in ("fp16", "int8"):
        for n in map(bench.size, (1024, 2048, 4096, 8192)):
            build = partial(convs, n, 1, 1, int8_weights=name == "int8")
            yield Case(name, n, partial(_time, bench, build))


DISPATCH = Experiment("dispatch", "What does the smallest call cost?", "program", "ms", _dispatch)
MATMUL = Experiment("matmul", "How does a square matmul scale?", "dimension", "TFLOP/s", _matmul)
CONV = Experiment("conv", "Is a 1x1 conv faster than a matmul?", "channels", "TFLOP/s", _conv)
CLIFF = Experiment(
    "cliff", "Where do activations outgrow the on-chip memory?", "activation, MB", "TFLOP/s", _cliff
)
DEPTH = Experiment(
    "depth", "How many 1x1 convs does it take to reach the peak?", "layers", "TFLOP/s", _depth
)
INT8 = Experiment(
    "int8", 'Does int8 beat fp16, as the M4\'s "38 TOPS" assumes?', "types", "TOP/s", _int8
)
WEIGHTS = Experiment(
    "weights", "Do int8 weights save time at one position?", "channels", "ms", _weights
)
