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


@pytest.mark.parametrize("columns", [8, 12])
def test_tied_products_share_one_change_of_their_matrix(columns):
    g, matrix = aneext.Graph(), PACKED[:columns]
    tied = g.constant(matrix, name="tied")
    g.output("y", g.linear(g.input("x", (None, None)), tied) @ tied)
    program = aneext.compile(train.adapt(g, lora="tied", rank=4).graph, device="cpu")
    down, up = X[:4], HEAD[:columns]
    program.set_parameters({"tied.lora_a": down, "tied.lora_b": up})
    changed = matrix + up @ down
    np.testing.assert_allclose(program(X), X @ changed.T @ changed, atol=1e-3)


def test_adapters_are_not_added_twice(model):
    with pytest.raises(aneext.InputError, match="'head_weight' has adapters already"):
        train.adapt(train.adapt(model, lora="head*").graph, lora="*weight")


def test_a_compressed_weight_of_a_model_with_states_becomes_a_parameter():
    g = aneext.Graph()
    scale = np.full((1, 1), 0.125, np.float32)
    packed = g.constexpr_blockwise_shift_scale(g.constant(CODES, "int4"), scale, name="w")
    x = g.coreml_update_state(g.state("s", X.shape, "float32"), g.input("x", X.shape))
    g.output("y", g.linear(x, packed))
    program = aneext.compile(train.adapt(g, weights="w").graph, device="cpu")
    np.testing.assert_allclose(program(X), X @ PACKED.T, atol=1e-5)


def test_the_options_that_the_graph_cannot_keep_are_named(model):
    with pytest.warns(RuntimeWarning, match="give these again: cpu_ops"):
        train.adapt(aneext.compile(model, device="cpu", cpu_ops=["tanh"]), weights="head_weight")
