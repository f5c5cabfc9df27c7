"""A small regression problem for the training tests."""

import numpy as np

import aneext
from aneext import train


def start():
    random = np.random.default_rng(0)
    shapes = {"first": (16, 8), "bias": (16,), "second": (16, 3)}
    return {name: random.normal(0, 0.3, shape) for name, shape in shapes.items()}


def batch_of(step, rows=6):
    x = np.random.default_rng(step).standard_normal((rows, 8))
    return {"x": x, "y": x[:, :3] * x[:, 3:6]}


def make_trainer(device="cpu", **options):
    g = aneext.Graph()
    first, bias, second = (g.parameter(name, array) for name, array in start().items())
    prediction = g.tanh(g.linear(g.input("x", (None, 8)), first, bias)) @ second
    g.output("prediction", prediction)
    loss = train.mse(prediction, g.input("y", (None, 3)))
    return train.Trainer(g, loss, device=device, **options)
