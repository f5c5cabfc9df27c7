"""Random one-layer programs, whose operands reach the kernels in every way that they can."""

from typing import NamedTuple

import numpy as np
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import aneext


def examples(count):
    """Runs a test on `count` draws of its argument `data`."""
    fixed = settings(
        max_examples=count, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
    )
    return lambda test: fixed(given(data=st.data())(test))


def sizes(most):
    return st.integers(1, most)


class Operand(NamedTuple):
    value: object
    array: torch.Tensor


class Case:
    def __init__(self, data):
        self.data = data
        self.g = aneext.Graph()
        self.rng = np.random.default_rng(0)
        self.feed = {}

    def pick(self, *choices):
        return self.data.draw(st.sampled_from(choices))

    def input(self, array):
        name = f"x{len(self.feed)}"
        self.feed[name] = array
        return self.g.input(name, array.shape, array.dtype)

    def operand(self, shape, forms=("input", "constant", "transposed", "sliced"), scale=1.0):
        """The first is never a constant, so that the layer is not folded away."""
        array = np.float32(self.rng.standard_normal(shape) * scale)
        form = self.pick(*(form for form in forms if self.feed or form != "constant"))
        if form == "constant":
            value = self.g.constant(array)
        elif form == "transposed":
            order = self.data.draw(st.permutations(range(array.ndim)))
            value = self.g.transpose(self.input(array.transpose(order).copy()), np.argsort(order))
        elif form == "sliced":
            value = self.input(np.repeat(array, 2, axis=-1))[..., ::2]
        else:
            value = self.input(array)
        return Operand(value, torch.from_numpy(array).double())

    def epilogue(self, value, expected):
        """Perhaps a residual, and perhaps an activation."""
        if self.pick(False, True):
            residual = self.operand(expected.shape)
            value, expected = value + residual.value, expected + residual.array
        if name := self.pick(None, "relu", "relu6", "gelu", "silu"):
            return getattr(self.g, name)(value), getattr(torch.nn.functional, name)(expected)
        return value, expected

    def check(self, *pairs, tolerance=1e-5):
        """Takes values and their expected arrays in turn. The tolerance is of the largest one."""
        for i, value in enumerate(pairs[::2]):
            self.g.output(f"y{i}", value)
        program = aneext.compile(self.g, device="cpu", threads=self.pick(1, 2, 3))
        for actual, expected in zip(program.run(self.feed).values(), pairs[1::2], strict=True):
            expected = np.asarray(expected)
            assert actual.shape == expected.shape
            bound = tolerance * max(np.abs(expected).max(), 4)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=bound)
