"""Made-up programs and their inputs, for `bench` and `selftest`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._program import Program
from ..graph import Graph, Value

SHAPE = (1, 16, 2, 32)

# Of int8 codes, for values whose standard deviation is 1.
_INT8_STEP = 2**-5
_random = np.random.default_rng(0)


def values(*shape: int, scale: float = 1.0) -> NDArray[np.float16]:
    return (_random.standard_normal(shape, np.float32) * scale).astype(np.float16)


def kernel(*shape: int) -> NDArray[np.float16]:
    """Weights that keep the size of what they multiply."""
    return values(*shape, scale=math.prod(shape[1:]) ** -0.5)


def inputs_for(program: Program, scale: float = 1.0) -> dict[str, NDArray[Any]]:
    return {name: values(*spec.shape, scale=scale) for name, spec in program.inputs.items()}


def graph(build: Callable[..., Any], *shapes: Sequence[int], dtype: str = "float16") -> Graph:
    """y = build(g, x, x1, ...), with an input for each shape, or one of `SHAPE`."""
    g = Graph()
    inputs = [g.input(f"x{i or ''}", shape, dtype) for i, shape in enumerate(shapes or [SHAPE])]
    g.output("y", build(g, *inputs))
    return g


def relu(*shape: int) -> Graph:
    return graph(lambda g, x: g.relu(x), shape)


def matmul(channels: int, positions: int) -> Graph:
    """By a constant square matrix."""
    return graph(lambda g, x: g.matmul(x, kernel(channels, channels)), (1, 1, positions, channels))


def convs(
    channels: int,
    height: int,
    width: int,
    *,
    layers: int = 1,
    window: int = 1,
    int8_weights: bool = False,
    int8_activations: bool = False,
) -> Graph:
    """A chain of convolutions that keep the shape, each with weights of its own."""

    def build(g: Graph, x: Value) -> Value:
        shape = (channels, channels, window, window)
        for layer in range(layers):
            if layer and int8_activations:
                step = np.float16(_INT8_STEP)
                x = g.dequantize(g.quantize(x, scale=step, output_dtype="int8"), scale=step)
            weight = _int8_kernel(g, *shape) if int8_weights else kernel(*shape)
            x = g.conv(x, weight=weight, pad_type="same" if window > 1 else "valid")
        return x

    return graph(build, (1, channels, height, width))


def _int8_kernel(g: Graph, *shape: int) -> Any:
    deviation = 255 / math.sqrt(12)
    return g.constexpr_affine_dequantize(
        quantized_data=_random.integers(-127, 128, shape, np.int8),
        zero_point=np.zeros(shape[0], np.int8),
        scale=np.full(shape[0], math.prod(shape[1:]) ** -0.5 / deviation, np.float16),
        axis=0,
    )
