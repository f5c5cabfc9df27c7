"""Models compiled from their modules, against eager PyTorch and against the way through ONNX."""

import architectures
import numpy as np
import pytest
import recipes
import torch
import zoo

import aneext


def cosine(got, expected):
    assert got.shape == expected.shape
    got, expected = got.astype(float), np.asarray(expected, float)
    return np.vdot(got, expected) / np.linalg.norm(got) / np.linalg.norm(expected)


def engine_segments(source, samples):
    return sum(s.device == "ane" for s in aneext.check(source, samples=samples).segments)


def assert_right(module, sample, feed, expected, onnx_file, onnx_feed):
    on_cpu = aneext.compile(module, samples=[sample], device="cpu")
    assert cosine(on_cpu(*feed), expected) >= 0.9999
    emulated = aneext.compile(module, samples=[sample], emulate="M4", guard=False)
    assert cosine(emulated(*feed), expected) >= 0.995
    assert aneext.check(emulated).engine_share > 0.5
    assert 0 < engine_segments(module, [sample]) <= engine_segments(onnx_file, [onnx_feed])


@pytest.mark.parametrize("name", architectures.ARCHITECTURES)
def test_an_architecture(name, tmp_path):
    module, inputs = architectures.build(name)
    architectures.write_onnx(module, inputs, tmp_path / "model.onnx")
    feed = {key: x.numpy() for key, x in inputs.items()}
    expected = module(**inputs).detach()
    assert_right(module, inputs, feed.values(), expected, tmp_path / "model.onnx", feed)


@pytest.mark.parametrize("name", zoo.MODELS)
def test_a_real_model(name):
    with torch.no_grad():
        recipe = recipes.RECIPES[name]()
    feed = zoo.inputs(name)
    sample = tuple(map(torch.from_numpy, feed.values()))
    (expected,) = zoo.expected(name).values()
    module = recipe.onnx_module or recipe.module
    assert_right(module, sample, feed.values(), expected, zoo.onnx(name), feed)


@pytest.mark.parametrize("name", ["bert", "modernbert", "qwen3", "t5"])
def test_a_free_length(name):
    module, inputs = architectures.build(name)

    def cut(length):
        return {key: x if "decoder" in key else x[:, :length] for key, x in inputs.items()}

    program = aneext.compile(module, samples=[cut(12), cut(24)], device="cpu")
    for length in (5, 22):
        got = program.run({key: x.numpy() for key, x in cut(length).items()})["output"]
        assert cosine(got, module(**cut(length)).detach()) >= 0.9999
