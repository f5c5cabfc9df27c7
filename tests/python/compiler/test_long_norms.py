"""Norms and reductions over an axis that the engine cannot hold do not split a model."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import aneext
from engine_checks import devices, model, normal, on_engine
from random_graphs import assert_close

LONG = 70000
GAMMA, BETA = normal(LONG, seed=1), normal(LONG, seed=2)
SCALE, SHIFT = np.float32([2, -0.5]), np.float32([1, 3])


def by_hand(g, x):
    centred = x - g.reduce_mean(x, [-1], True)
    return centred / g.sqrt(g.reduce_mean(centred * centred, [-1], True) + 1e-5)


# Each takes a tensor of the shape (1, 2, LONG).
NORMS = {
    "instance": (
        lambda g, x: g.instance_norm(x, SCALE, SHIFT),
        lambda x: functional.instance_norm(x, None, None, *torch.tensor(np.stack([SCALE, SHIFT]))),
    ),
    "layer": (
        lambda g, x: g.layer_norm(x, [-1], GAMMA, BETA),
        lambda x: functional.layer_norm(x, [LONG], torch.tensor(GAMMA), torch.tensor(BETA)),
    ),
    "rms": (
        lambda g, x: g.rms_norm(x, gamma=GAMMA),
        lambda x: functional.rms_norm(x, [LONG], torch.tensor(GAMMA)),
    ),
    "by hand": (by_hand, lambda x: functional.layer_norm(x, [LONG])),
    "range": (
        lambda g, x: (x - g.reduce_min(x, [2], True)) / g.reduce_max(x, [1, 2]),
        lambda x: (x - x.amin(2, True)) / x.amax((1, 2)),
    ),
    "across": (
        lambda g, x: g.reduce_mean(x, [1]) * SCALE[:, None] + g.reduce_l2_norm(x, [2], True) / 256,
        lambda x: x.mean(1) * torch.tensor(SCALE[:, None]) + x.norm(dim=2, keepdim=True) / 256,
    ),
}


def drifting(*shape):
    """No part of it has the statistics of the whole."""
    ramp = np.linspace(0, 1, np.prod(shape), dtype=np.float32).reshape(shape)
    return (normal(*shape) * (1 + 3 * ramp) + 8 * ramp) * 8


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize(("shape", "chip"), [((1, 8, 125, 140), "M1"), ((1, 35000, 4), "M4")])
def test_a_flattened_axis_is_folded(name, shape, chip):
    (build, reference), x = NORMS[name], drifting(*shape)
    y, _ = on_engine(lambda g, x: build(g, x.reshape(1, 2, LONG)).reshape(shape), chip, x=x)
    assert_close(y, reference(torch.tensor(x).reshape(1, 2, LONG)).reshape(shape), 0.004)


@pytest.mark.parametrize("name", NORMS)
def test_a_long_signal_stays_in_its_tiles(name):
    (build, reference), x, weight = NORMS[name], drifting(1, 2, LONG), normal(2, 2, 3, scale=0.4)

    def layers(g, x):
        hidden = g.relu(build(g, g.conv(x, weight, pad_type="same")))
        return g.conv(hidden, weight, strides=[2])

    g = model(layers, x=x)
    # The CPU only cuts the input, which no port can hold.
    assert devices(aneext.check(g, "M1")) == ["cpu", "ane"]
    hidden = reference(torch.conv1d(torch.tensor(x), torch.tensor(weight), padding=1)).relu()
    expected = torch.conv1d(hidden, torch.tensor(weight), stride=2)
    assert_close(aneext.compile(g, emulate="M1", guard=False)(x), expected, 0.004)


def test_a_norm_of_the_channels_of_a_long_signal():
    x, weight = drifting(1, 2, LONG), normal(8, 2, 1)

    def layers(g, x):
        frames = g.layer_norm(g.transpose(g.conv(x, weight), [0, 2, 1]), [-1])
        return g.reduce_mean(frames, [1])

    g = model(layers, x=x)
    assert devices(aneext.check(g, "M4")) == ["cpu", "ane"]
    frames = torch.conv1d(torch.tensor(x), torch.tensor(weight)).transpose(1, 2)
    expected = functional.layer_norm(frames, [8]).mean(1)
    assert_close(aneext.compile(g, emulate="M4", guard=False)(x), expected, 0.004)


@pytest.mark.parametrize("sampled", [False, True])
def test_a_group_norm_and_a_wide_layer_norm_run_on_the_engine_alone(engine, sampled):
    x, up, down = drifting(1, 8, 128, 128), normal(LONG, 8), normal(3, LONG, scale=LONG**-0.5)

    def layers(g, x):
        grouped = g.instance_norm(x.reshape(1, 1, -1)).reshape(x.shape)
        wide = g.linear(g.reduce_mean(grouped, [2, 3]), up)
        return g.linear(g.gelu(g.layer_norm(wide, [-1])), down)

    program = aneext.compile(model(layers, x=x), device=engine, samples=[x] if sampled else None)
    wide = functional.group_norm(torch.tensor(x), 1).mean((2, 3)) @ torch.tensor(up.T)
    expected = functional.gelu(functional.layer_norm(wide, [LONG])) @ torch.tensor(down.T)
    assert_close(program(x), expected, 0.02)
    assert len(program.placement) == 1
