"""LSTM, GRU and RNN. What MIL's own ops cannot express becomes a loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....graph._value import Value
from ...common.checks import choose
from .._context import Context
from .._registry import lowers

Activation = Callable[[Value], Value]
Cell = Callable[..., list[Value]]

# MIL's name for each, and the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "affine": ("linear_activation", (1.0, 0.0)),
    "elu": ("elu", (1.0,)),
    "hardsigmoid": ("sigmoid_hard", (0.2, 0.5)),
    "leakyrelu": ("leaky_relu", (0.01,)),
    "relu": ("relu", ()),
    "scaledtanh": ("scaled_tanh", (1.0, 1.0)),
    "sigmoid": ("sigmoid", ()),
    "softplus": ("softplus", ()),
    "softsign": ("softsign", ()),
    "tanh": ("tanh", ()),
    "thresholdedrelu": ("thresholded_relu", (1.0,)),
}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@dataclass
class _Layer:
    """A node's operands, with time first, and the attributes that the three ops share."""

    g: Context
    x: Value
    w: Value
    r: Value
    b: Value | None
    lengths: Value | None
    initial: list[Value | None]
    hidden_size: int = 0
    direction: str = "forward"
    layout: int = 0
    clip: float | None = None
    activations: Sequence[str] = ()
    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()

    def __post_init__(self) -> None:
        self.hidden_size = self.g.size(self.r, 2)
        if self.layout:
            self.x = self.x.transpose(1, 0, 2)
            self.initial = [h if h is None else h.transpose(1, 0, 2) for h in self.initial]
        if self.lengths is not None:  # One that is out of range raises.
            allowed = self.g.count_to(self.g.dim(self.x, 0) + 1)
            self.lengths = self.g.gather(allowed, self.lengths, validate_indices=True)

    def is_plain(self) -> bool:
        return self.lengths is None and self.clip is None and not self.activations

    def states(self, side: int) -> list[Value]:
        shape = self.g.vector(self.g.dim(self.x, 1), self.hidden_size)
        return [
            self.g.filled(shape, 0, self.x.dtype) if h is None else h[side] for h in self.initial
        ]

    def biases(self, side: int) -> list[Value]:
        rows = self.g.size(self.w, 1)
        both = self.g.constant(np.zeros(2 * rows), self.x.dtype) if self.b is None else self.b[side]
        return [both[:rows], both[rows:]]

    def reordered(self, rows: Value, gates: list[int]) -> Value:
        """Weights or biases with their gates in MIL's order."""
        order = np.arange(len(gates) * self.hidden_size).reshape(len(gates), -1)[gates].reshape(-1)
        return self.g.reordered(rows, order)

    def functions(self, side: int, defaults: list[str]) -> list[Activation]:
        parameters = [list(self.activation_alpha), list(self.activation_beta)]

        def function(place: int, name: str) -> Activation:
            clips = place % len(defaults) < 2  # ONNX Runtime does not clip an LSTM's cell.
            kind, usual = choose("the activation", name.lower(), _ACTIVATIONS)
            given = [left.pop(0) if left else n for n, left in zip(usual, parameters, strict=False)]
            return lambda x: self.g.op(kind, self._clipped(x) if clips else x, *given)

        every = [function(*each) for each in enumerate(self.activations or defaults * 2)]
        return every[side * len(defaults) :][: len(defaults)]

    def _clipped(self, x: Value) -> Value:
        return x if self.clip is None else self.g.clip(x, -self.clip, self.clip)

    def loop(self, side: int, reverse: bool, cell: Cell) -> list[Value]:
        """Every output, and the last states, of `cell(projected input, *states)` over time."""
        g, steps = self.g, self.g.dim(self.x, 0)
        projected = g.linear(self.x, self.w[side], self.biases(side)[0])

        def step(count: Value, outputs: Value, *states: Value) -> list[Value]:
            time = steps - 1 - count if reverse else count
            new = cell(g.gather(projected, time), *states)
            output = new[0]
            if self.lengths is not None:
                live = (time < self.lengths)[:, None]
                output = g.select(live, output, 0)
                new = [g.select(live, *pair) for pair in zip(new, states, strict=True)]
            return [count + 1, g.scatter(outputs, time[None], output[None], 0, "update"), *new]

        outputs = g.filled(g.vector(g.shape(self.x)[:2], self.hidden_size), 0, self.x.dtype)
        start = [0, outputs, *self.states(side)]
        _, outputs, *states = g.while_loop(lambda count, *_: count < steps, step, start)
        if self.lengths is not None:  # ONNX Runtime gives an empty sequence zeros, not its start.
            states = [g.select(self.lengths[:, None] > 0, state, 0) for state in states]
        return [outputs, *states]

    def run(self, one_way: Callable[[int, bool], list[Value]]) -> list[Value]:
        sides = choose("direction", self.direction, _DIRECTIONS)
        outputs, *states = zip(*(one_way(*side) for side in enumerate(sides)), strict=True)
        results = [self.g.stack(list(outputs), 1), *(self.g.stack(list(s), 0) for s in states)]
        if not self.layout:
            return results
        return [results[0].transpose(2, 0, 1, 3), *(s.transpose(1, 0, 2) for s in results[1:])]


def _native(g: Context, kind: str, reverse: bool, *operands: Value, **options: Any) -> list[Value]:
    """MIL lists a reverse layer's outputs as it makes them, and ONNX in the input's order."""
    direction = "reverse" if reverse else "forward"
    outputs, *states = g.several(
        kind, *operands, direction=direction, output_sequence=True, **options
    )
    return [g.reverse(outputs, [0]) if reverse else outputs, *states]


def _gates(g: Context, x: Value, count: int, axis: int = -1) -> list[Value]:
    return g.several("split", x, count, axis=axis)


@lowers("RNN")
def rnn(
    g: Context,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    layer = _Layer(g, x, w, r, b, lengths, [h], **attributes)

    def one_way(side: int, reverse: bool) -> list[Value]:
        biases, recurrent = layer.biases(side), r[side]
        if layer.is_plain():
            operands = (*layer.states(side), w[side], recurrent, biases[0] + biases[1])
            return _native(g, "rnn", reverse, layer.x, *operands)
        (f,) = layer.functions(side, ["tanh"])
        return layer.loop(side, reverse, lambda xt, h: [f(xt + g.linear(h, recurrent, biases[1]))])

    return layer.run(one_way)


@lowers("GRU")
def gru(
    g: Context,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Value]:
    layer = _Layer(g, x, w, r, b, lengths, [h], **attributes)

    def one_way(side: int, reverse: bool) -> list[Value]:
        if layer.is_plain():
            operands = (w[side], r[side], *layer.biases(side))
            of_x, of_state, x_bias, state_bias = (layer.reordered(v, [1, 2, 0]) for v in operands)
            start = (layer.x, *layer.states(side), of_x, of_state)
            if not linear_before_reset:
                return _native(g, "gru", reverse, *start, x_bias + state_bias)
            options = {"reset_after": True, "input_bias": x_bias}
            return _native(g, "gru", reverse, *start, state_bias, **options)
        gate, squash = layer.functions(side, ["sigmoid", "tanh"])
        pairs = zip(_gates(g, r[side], 3, 0), _gates(g, layer.biases(side)[1], 3), strict=True)
        of_z, of_r, of_h = (functools.partial(g.linear, weight=m, bias=v) for m, v in pairs)

        def cell(xt: Value, h: Value) -> list[Value]:
            xz, xr, xh = _gates(g, xt, 3)
            keep, reset = gate(xz + of_z(h)), gate(xr + of_r(h))
            fresh = squash(xh + (reset * of_h(h) if linear_before_reset else of_h(reset * h)))
            return [(1 - keep) * fresh + keep * h]

        return layer.loop(side, reverse, cell)

    return layer.run(one_way)


@lowers("LSTM")
def lstm(
    g: Context,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    c: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Value]:
    layer = _Layer(g, x, w, r, b, lengths, [h, c], **attributes)

    def one_way(side: int, reverse: bool) -> list[Value]:
        biases, recurrent = layer.biases(side), r[side]
        if layer.is_plain() and peepholes is None and not input_forget:
            operands = (w[side], recurrent, biases[0] + biases[1])
            weights = (layer.reordered(rows, [0, 2, 1, 3]) for rows in operands)
            return _native(g, "lstm", reverse, layer.x, *layer.states(side), *weights)
        gate, squash, squash_cell = layer.functions(side, ["sigmoid", "tanh", "tanh"])
        peep: list[Any] = [0] * 3 if peepholes is None else _gates(g, peepholes[side], 3)

        def cell(xt: Value, h: Value, c: Value) -> list[Value]:
            to_input, to_output, to_forget, to_cell = _gates(
                g, xt + g.linear(h, recurrent, biases[1]), 4
            )
            admit = gate(to_input + peep[0] * c)
            keep = 1 - admit if input_forget else gate(to_forget + peep[2] * c)
            c = keep * c + admit * squash(to_cell)
            return [gate(to_output + peep[1] * c) * squash_cell(c), c]

        return layer.loop(side, reverse, cell)

    return layer.run(one_way)
