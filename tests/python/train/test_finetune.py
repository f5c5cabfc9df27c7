"""A finished model's weights, or adapters beside them, become parameters."""

import numpy as np
import pytest

import aneext
from aneext import train

RANDOM = np.random.default_rng(0)
CODES = RANDOM.integers(-8, 8, (12, 8))
PACKED = CODES * 0.125
HEAD = RANDOM.normal(0, 0.3, (12, 4))
BIAS = RANDOM.normal(0, 0.3, 12)
X = RANDOM.standard_normal((16, 8))


@pytest.fixture
def model(tmp_path):
    g = aneext.Graph()
    scale = np.full((1, 1), 0.125, np.float32)
    packed = g.constexpr_blockwise_shift_scale(g.constant(CODES, "int4"), scale, name="body_weight")
    hidden = g.linear(g.input("x", (None, 8)), packed, g.constant(BIAS, name="body_bias"))
    g.output("y", g.tanh(hidden) @ g.constant(HEAD, name="head_weight"))
    aneext.compile(g, device="cpu").save(tmp_path)
    return tmp_path


def fitted(adapted, device, target):
    graph, outputs = adapted
    loss = train.mse(outputs["y"], graph.input("target", (None, 4)))
    trainer = train.Trainer(graph, loss, optimizer=train.Adam(0.02), device=device)
    losses = [trainer.step(x=X, target=target) for _ in range(60)]
    assert losses[-1] < losses[0] / 4
    return trainer


def test_weights_are_listed_by_name(model):
    shapes = {"body_weight": (12, 8), "body_bias": (12,), "head_weight": (12, 4)}
    assert train.weight_shapes(model) == shapes
    with pytest.raises(aneext.InputError, match=r"matches 'body_bias'.*body_weight"):
        train.adapt(model, lora="body_bias")


@pytest.mark.parametrize("option", [{"rank": 0}, {"alpha": np.nan}, {"alpha": "8"}, {"seed": -1}])
def test_a_wrong_option_is_named(model, option):
    with pytest.raises(aneext.InputError, match=next(iter(option))):
        train.adapt(model, lora="*weight", **option)


def test_chosen_weights_train_even_if_they_were_compressed(model, device):
    adapted = train.adapt(model, weights="body_*")
    original = np.tanh(X @ PACKED.T + BIAS) @ HEAD
    np.testing.assert_allclose(aneext.compile(adapted.graph, device="cpu")(X), original, atol=1e-5)
    trainer = fitted(adapted, device, original / 2)
    weight, bias = (trainer.parameters[name] for name in ("body_weight", "body_bias"))
    expected = np.tanh(X @ weight.T + bias) @ HEAD
    exported = aneext.compile(trainer.export(), device="cpu")
    np.testing.assert_allclose(exported(X), expected, atol=1e-5)


def test_adapters_are_swapped_in_a_running_program(model, device):
    adapters = [
        fitted(train.adapt(model, lora="*weight", rank=4, alpha=8), device, target).parameters
        for target in (X[:, :4] / 2, X[:, 4:] / 2)
    ]
    program = aneext.compile(
        train.adapt(model, lora="*weight", rank=4, alpha=8).graph, device=device
    )
    np.testing.assert_allclose(program(X), np.tanh(X @ PACKED.T + BIAS) @ HEAD, atol=0.02)
    compile_time = program.stats.compile_time
    for adapter in adapters:
        program.set_parameters(adapter)
        body, head = (
            2 * adapter[f"{name}_weight.lora_b"] @ adapter[f"{name}_weight.lora_a"]
            for name in ("body", "head")
        )
        expected = np.tanh(X @ (PACKED + body).T + BIAS) @ (HEAD + head.T)
        np.testing.assert_allclose(program(X), expected, atol=0.02)
    assert program.stats.compile_time == compile_time
