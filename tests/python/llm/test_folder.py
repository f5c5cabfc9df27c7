"""Folders of safetensors, their settings, and the converted weights in the cache."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

import aneext
from aneext import llm
from aneext.llm import _convert
from language_models import logits_of, lowest_cosine, seeded_model, seeded_tokens

TOKENS = seeded_tokens(40)


@pytest.fixture
def folder(saved, tmp_path, monkeypatch):
    monkeypatch.setenv("ANEEXT_CACHE_DIR", str(tmp_path / "cache"))
    return shutil.copytree(saved("mistral")[1], tmp_path / "model")


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def change_tensors(folder, changes):
    path = folder / "model.safetensors"
    tensors = safetensors.numpy.load(path.read_bytes()) | changes
    safetensors.numpy.save_file({k: v for k, v in tensors.items() if v is not None}, path)


def assert_matches(folder, model):
    found = llm.load(folder, device="cpu").logits(TOKENS)
    assert lowest_cosine(found, logits_of(model, TOKENS)) >= 0.9999


def assert_refused(folder, message):
    with pytest.raises(aneext.CompileError, match=message):
        llm.load(folder, device="cpu")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_shards(tmp_path, dtype):
    model = seeded_model("phi3")
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype)
    model.save_pretrained(tmp_path, max_shard_size="150KB")
    assert_matches(tmp_path, model.float())
    shard = sorted(tmp_path.glob("*.safetensors"))[1]
    shard.unlink()
    assert_refused(tmp_path, f"the shard '{shard.name}' is missing")


def test_the_settings_of_older_releases(tmp_path):
    model = seeded_model("llama")
    model.save_pretrained(tmp_path)
    scaling = dict(model.config.rope_parameters)
    theta = scaling.pop("rope_theta")
    change_config(tmp_path, rope_parameters=None, rope_scaling=scaling, rope_theta=theta)
    assert_matches(tmp_path, model)


def test_the_text_of_a_gemma_that_also_reads_images(tmp_path):
    text = seeded_model("gemma3", final_logit_softcapping=None)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "image_size": 32}
    config = transformers.Gemma3Config(
        text_config=text.config,
        vision_config=sizes | {"num_attention_heads": 1},
        mm_tokens_per_image=4,
    )
    whole = transformers.Gemma3ForConditionalGeneration(config)
    whole.model.language_model.load_state_dict(text.model.state_dict())
    whole.save_pretrained(tmp_path)
    assert_matches(tmp_path, text)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mixtral"}, "'model_type' = 'mixtral' is not implemented"),
        ({"num_local_experts": 8}, "'num_local_experts' = 8 is not implemented"),
        ({"quantization_config": {"bits": 4}}, "'quantization_config' = .* is not implemented"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "rope_type' = 'yarn' is not implemented"),
        ({"rope_parameters": {"mscale": 2}}, "'rope_parameters.mscale' = 2 is not implemented"),
        ({"hidden_act": "relu2"}, "'hidden_act' = 'relu2' is not implemented"),
        ({"is_causal": False}, "'is_causal' = False is not implemented"),
        ({"num_hidden_layers": 10**9}, "'num_hidden_layers' must be a whole number from 1 to"),
        ({"rms_norm_eps": "small"}, "'rms_norm_eps' must be a positive number"),
        ({"num_key_value_heads": 3}, "do not divide"),
        ({"intermediate_size": 64}, r"has the shape \(128, 160\), and the model's settings give"),
    ],
)
def test_a_setting_is_refused_by_name(folder, changes, message):
    change_config(folder, **changes)
    assert_refused(folder, message)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("lm_head.weight", None, "is missing"),
        ("model.layers.1.self_attn.k_proj.weight", None, "is missing"),
        ("model.layers.0.self_attn.q_proj.bias", np.ones(128, "f4"), "is not implemented"),
        ("model.norm.weight", np.ones(128, "i1"), "is I8"),
        ("model.norm.weight", np.full(128, np.nan, "f4"), "holds NaN"),
    ],
)
def test_a_tensor_is_refused_by_name(folder, name, value, message):
    change_tensors(folder, {name: value})
    assert_refused(folder, f"'{name}' {message}")


def test_a_truncated_file(folder):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    assert_refused(folder, "model.safetensors.*cut short")


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_an_error_page_is_named_in_place_of_any_file(folder, name):
    (folder / name).write_text("<!DOCTYPE html><title>404</title>")
    assert_refused(folder, f"{name}.*an HTML page")


def test_a_checkpoint_is_named_in_place_of_safetensors(folder):
    torch.save({"w": torch.ones(2)}, folder / "model.safetensors")
    assert_refused(folder, "model.safetensors.*PyTorch checkpoint")


def test_without_a_tokenizer_only_ids_work(folder):
    (folder / "tokenizer.json").unlink()
    loaded = llm.load(folder, device="cpu")
    assert len(list(loaded.generate(TOKENS, 2, temperature=0))) == 2
    with pytest.raises(aneext.CompileError, match=r"tokenizer\.json"):
        loaded.chat("Hello")


def test_weights_are_converted_once_for_each_version(saved, folder, monkeypatch):
    first = llm.load(folder, device="cpu")
    expected = first.logits(TOKENS)
    with monkeypatch.context() as patch:
        patch.delattr(_convert, "write_weight")
        assert_matches(folder, saved("mistral")[0])
    change_tensors(folder, {"lm_head.weight": -saved("mistral")[0].lm_head.weight.detach().numpy()})
    np.testing.assert_allclose(llm.load(folder, device="cpu").logits(TOKENS), -expected, atol=1e-5)
    np.testing.assert_array_equal(first.logits(TOKENS), expected)


@pytest.mark.parametrize("name", ["weights.bin", "weights.json"])
def test_a_damaged_entry_is_made_again(saved, folder, name):
    llm.load(folder, device="cpu").close()
    (path,) = (folder.parent / "cache").rglob(name)
    path.write_bytes(bytes(path.stat().st_size))
    assert_matches(folder, saved("mistral")[0])
