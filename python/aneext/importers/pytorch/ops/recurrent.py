"""LSTM, GRU and RNN, which PyTorch would unroll."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...._errors import CompileError
from ....graph._value import Value
from .._context import Context
from .._registry import lowers

# Runs one direction of one layer: the input, the states, the two weights and the two biases.
Layer = Callable[[Context, Value, list[Value], list[Value], dict[str, Any]], list[Value]]


def _gates(g: Context, rows: Value, order: list[int]) -> Value:
    """In MIL's order."""
    places = np.arange(g.size(rows, 0)).reshape(len(order), -1)[order].reshape(-1)
    return g.reordered(rows, places)


def _lstm(
    g: Context, x: Value, states: list[Value], weights: list[Value], how: dict[str, Any]
) -> list[Value]:
    operands = [_gates(g, w, [0, 1, 3, 2]) for w in (*weights[:2], weights[2] + weights[3])]
    return g.several("lstm", x, *states, *operands, **how)


def _gru(
    g: Context, x: Value, states: list[Value], weights: list[Value], how: dict[str, Any]
) -> list[Value]:
    of_x, of_state, x_bias, state_bias = (_gates(g, w, [0, 2, 1]) for w in weights)
    options = {"reset_after": True, "input_bias": x_bias, **how}
    return g.several("gru", x, *states, of_x, of_state, state_bias, **options)


def _rnn(activation: str) -> Layer:
    return lambda g, x, states, w, how: g.several(
        "rnn", x, *states, *w[:2], w[2] + w[3], activation=activation, **how
    )


def _stack_of(layer: Layer) -> Callable[..., list[Value]]:
    def lower(
        g: Context,
        x: Value,
        start: Value | Sequence[Value],
        weights: Sequence[Value],
        has_biases: bool,
        layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[Value]:
        if train and dropout > 0:
            raise CompileError("the model is in training mode; call its eval() first")
        sides, count = 1 + bidirectional, 2 + 2 * has_biases
        if len(weights) != layers * sides * count:
            raise CompileError("proj_size is not supported")
        starts = [start] if isinstance(start, Value) else start
        x = x.transpose(1, 0, 2) if batch_first else x
        ends = []
        for depth in range(layers):
            outputs = []
            for index in range(depth * sides, (depth + 1) * sides):
                own = list(weights[index * count : (index + 1) * count])
                own += [g.constant(np.zeros(g.size(own[0], 0), np.float32))] * (4 - count)
                is_reverse = index % sides == 1
                how = {"direction": "reverse" if is_reverse else "forward", "output_sequence": True}
                y, *states = layer(g, x, [state[index] for state in starts], own, how)
                # MIL lists a reverse layer's outputs as it makes them.
                outputs.append(g.reverse(y, [0]) if is_reverse else y)
                ends.append(states)
            x = g.concat(outputs, 2) if bidirectional else outputs[0]
        last = [g.stack(list(states), 0) for states in zip(*ends, strict=True)]
        return [x.transpose(1, 0, 2) if batch_first else x, *last]

    return lower


lowers("lstm.input")(_stack_of(_lstm))
lowers("gru.input")(_stack_of(_gru))
lowers("rnn_tanh.input")(_stack_of(_rnn("tanh")))
lowers("rnn_relu.input")(_stack_of(_rnn("relu")))
