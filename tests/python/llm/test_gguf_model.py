"""GGUF files of each family, against the `transformers` models that they were written from."""

import functools
import re

import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from hypothesis import given, settings
from hypothesis import strategies as st

from aneext import CompileError
from aneext.llm._gguf.file import GgufFile
from aneext.llm._gguf.model import read_checkpoint
from gguf_files import (
    assert_same_values,
    expanded_weights,
    lost_settings,
    model_entries,
    write_entries,
    write_gguf,
)
from language_models import FAMILIES, SHORT_LENGTH, seeded_model

model_of = functools.cache(seeded_model)
ACTIVATIONS = {"silu": "silu", "gelu_pytorch_tanh": "gelu_tanh"}
ONES = np.ones(16, np.float32)


def read(path):
    return read_checkpoint(GgufFile(path))


def by_our_names(state, config):
    is_gemma = config.model_type == "gemma3_text"
    norms = {
        "input_layernorm": "attention_norm",
        "post_attention_layernorm": "attention_output_norm" if is_gemma else "mlp_norm",
        "pre_feedforward_layernorm": "mlp_norm",
        "post_feedforward_layernorm": "mlp_output_norm",
    }
    weights = {}
    for name, tensor in state.items():
        values = tensor.numpy() + np.float32(is_gemma and "norm" in name)
        name = re.sub(r"^model\.|self_attn\.|mlp\.", "", name)
        name = re.sub(r"\w+_layernorm", lambda match: norms[match[0]], name)
        if "qkv_proj" in name:
            keys = (len(values) - config.hidden_size) // 2
            parts = np.split(values, [config.hidden_size, config.hidden_size + keys])
            weights |= {name.replace("qkv", x): part for x, part in zip("qkv", parts, strict=True)}
        elif "gate_up_proj" in name:
            gate, up = np.split(values, 2)
            weights |= {name.replace("gate_up", "gate"): gate, name.replace("gate_up", "up"): up}
        else:
            weights[name] = values
    if config.tie_word_embeddings:
        del weights["lm_head.weight"]
    return weights


def assert_same_weights(checkpoint, state, config):
    expected = by_our_names(state, config)
    assert checkpoint.weights.keys() == expected.keys()
    for name, weight in checkpoint.weights.items():
        assert weight.shape == expected[name].shape
        assert_same_values(weight.read(0, weight.shape[0]), expected[name])


def assert_same_architecture(found, model):
    config, body = model.config, model.model
    attention = body.layers[0].self_attn
    assert (found.vocabulary, found.width) == tuple(body.embed_tokens.weight.shape)
    assert found.mlp_width == config.intermediate_size
    assert found.heads == config.num_attention_heads
    assert found.key_heads == config.num_key_value_heads
    assert found.depth == attention.head_dim
    assert found.max_context == config.max_position_embeddings
    assert found.epsilon == pytest.approx(config.rms_norm_eps)
    assert found.attention_scale == pytest.approx(attention.scaling)
    activation = getattr(config, "hidden_activation", None) or config.hidden_act
    assert found.activation == ACTIVATIONS[activation]
    assert found.has_head_norms == hasattr(attention, "q_norm")
    assert found.has_output_norms == hasattr(body.layers[0], "post_feedforward_layernorm")
    assert found.embedding_gain == pytest.approx(
        float(getattr(body.embed_tokens, "embed_scale", 1))
    )
    assert found.logit_cap == getattr(config, "final_logit_softcapping", None)
    for index, (layer, theirs) in enumerate(zip(found.layers, body.layers, strict=True)):
        window = getattr(config, "sliding_window", None)
        assert layer.window == getattr(theirs.self_attn, "sliding_window", window)
        prefix = f"{config.layer_types[index]}_" if config.model_type == "gemma3_text" else ""
        rotary = found.rotaries[layer.rotary]
        expected = getattr(body.rotary_emb, f"{prefix}inv_freq")
        np.testing.assert_allclose(rotary.frequencies, expected, rtol=1e-6)
        assert rotary.gain == pytest.approx(getattr(body.rotary_emb, f"{prefix}attention_scaling"))
        assert bool(rotary.long_frequencies) == (body.rotary_emb.rope_type == "longrope")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_file_means_what_its_model_means(tmp_path, family):
    model = model_of(family)
    checkpoint = read(write_gguf(tmp_path / "a.gguf", model, "F32"))
    assert_same_architecture(checkpoint.architecture, model)
    assert_same_weights(checkpoint, model.state_dict(), model.config)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("qtype", ["F16", "BF16", "Q4_0", "Q8_0", "Q5_1"])
def test_rounded_weights_are_those_of_the_file(tmp_path, family, qtype):
    model = model_of(family)
    path = write_gguf(tmp_path / "a.gguf", model, qtype)
    assert_same_weights(read(path), expanded_weights(path, model), model.config)


@pytest.mark.parametrize("family", ["llama", "phi3"])
@pytest.mark.parametrize("qtype", ["Q4_K", "Q6_K"])
def test_k_quants_are_those_of_the_file(tmp_path, family, qtype):
    model = model_of(family, hidden_size=256)
    path = write_gguf(tmp_path / "a.gguf", model, qtype)
    assert GgufFile(path).tensors["token_embd.weight"].type == Type[qtype]
    assert_same_weights(read(path), expanded_weights(path, model), model.config)


@pytest.fixture(scope="module", params=["llama-biased", "phi3"])
def quantized(request, tmp_path_factory):
    model = model_of(request.param)
    path = write_gguf(tmp_path_factory.mktemp("rows") / "a.gguf", model, "Q4_1")
    return read(path).weights, by_our_names(expanded_weights(path, model), model.config)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(data=st.data())
def test_any_range_of_rows_can_be_read(quantized, data):
    weights, expected = quantized
    name = data.draw(st.sampled_from([name for name in weights if "layers.1" in name]))
    first = data.draw(st.integers(0, len(expected[name])))
    end = data.draw(st.integers(first, len(expected[name])))
    assert_same_values(weights[name].read(first, end), expected[name][first:end])


def test_longrope_has_the_frequencies_of_a_long_text(tmp_path):
    model = seeded_model("phi3-longrope")
    (rotary,) = read(write_gguf(tmp_path / "a.gguf", model, "F16")).architecture.rotaries
    assert rotary.short_length == SHORT_LENGTH
    model.model.rotary_emb(torch.zeros(1), torch.arange(SHORT_LENGTH + 1)[None])
    np.testing.assert_allclose(rotary.long_frequencies, model.model.rotary_emb.inv_freq, rtol=1e-6)


@pytest.mark.parametrize(("layers", "scalar"), [(7, 16), (62, 32 // 4)])
def test_gemma_needs_no_key_that_the_converter_drops(tmp_path, layers, scalar):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 16}
    model = seeded_model(
        "gemma3", num_hidden_layers=layers, query_pre_attn_scalar=scalar, layer_types=None, **sizes
    )
    changes = dict.fromkeys([*lost_settings(model.config), "gemma3.rope.freq_base_swa"])
    path = write_gguf(tmp_path / "a.gguf", model, "F16", changes=changes)
    assert_same_architecture(read(path).architecture, model)


def test_a_window_pattern_may_be_a_period(tmp_path):
    changes = {"gemma3.attention.sliding_window_pattern": 2}
    path = write_gguf(tmp_path / "a.gguf", model_of("gemma3"), "F16", changes=changes)
    assert_same_architecture(read(path).architecture, model_of("gemma3"))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"llama.rope.scaling.type": None},
        {"llama.rope.scaling.factor": None, "llama.rope.scale_linear": 4.0},
    ],
)
def test_linear_rotary_scaling(tmp_path, changes):
    rotary = {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}
    model = seeded_model("llama", rope_parameters=rotary)
    path = write_gguf(tmp_path / "a.gguf", model, "F16", changes=changes)
    assert_same_architecture(read(path).architecture, model)


def test_fused_queries_keys_and_values_of_a_llama(tmp_path):
    model = model_of("llama-biased")
    entries = model_entries(model, Type.F32)
    for layer in ("blk.0", "blk.1"):
        weights = [entries.pop(f"{layer}.attn_{x}.weight")[0] for x in "qkv"]
        biases = [entries.pop(f"{layer}.attn_{x}.bias") for x in "qkv"]
        entries[f"{layer}.attn_qkv.weight"] = np.concatenate(weights)
        entries[f"{layer}.attn_qkv.bias"] = np.concatenate(biases)
    checkpoint = read(write_entries(tmp_path / "a.gguf", entries))
    assert_same_weights(checkpoint, model.state_dict(), model.config)


def test_keys_that_change_nothing_pass(tmp_path):
    changes = {
        "general.name": "A",
        "tokenizer.ggml.model": "gpt2",
        "quantize.imatrix.entries_count": 3,
        "split.count": 0,
        "uploader.date": "today",
        "llama.expert_count": 0,
        "llama.attention.causal": True,
        "llama.rope.scaling.type": "none",
        "llama.rope.scaling.finetuned": True,
    }
    path = write_gguf(tmp_path / "a.gguf", model_of("llama"), "F16", changes=changes)
    assert_same_architecture(read(path).architecture, model_of("llama"))


def refusal(folder, family, changes):
    path = write_gguf(folder / "a.gguf", model_of(family), "F16", changes=changes)
    with pytest.raises(CompileError) as caught:
        read(path)
    assert str(caught.value).count(str(path)) == 1
    return str(caught.value)


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("llama", "llama.rope.scaling.type", "yarn"),
        ("llama", "llama.rope.scaling.type", "longrope"),
        ("llama", "llama.rope.scaling.attn_factor", 1.5),
        ("llama", "llama.rope.dimension_count", 16),
        ("llama", "llama.rope.freq_base_swa", 1e4),
        ("llama", "llama.expert_count", 8),
        ("llama", "llama.attention.causal", False),
        ("llama", "llama.attention.value_length", 16),
        ("llama", "llama.final_logit_softcapping", 30.0),
        ("llama", "llama.something_new", 0),
        ("qwen3", "qwen3.pooling_type", 3),
        ("qwen3", "qwen3.attention.sliding_window", 8),
        ("gemma3", "gemma3.attn_logit_softcapping", 50.0),
        ("phi3", "phi3.rope.scaling.attn_factor", 1.5),
    ],
)
def test_a_setting_that_is_not_implemented_is_refused_by_name(tmp_path, family, key, value):
    assert f"{key!r} = {value!r} is not implemented" in refusal(tmp_path, family, {key: value})


@pytest.mark.parametrize(
    ("family", "name", "value", "message"),
    [
        ("llama", "llama.block_count", None, "is missing"),
        ("llama", "llama.block_count", 1 << 30, "must be"),
        ("llama", "llama.attention.head_count", 0, "must be"),
        ("llama", "llama.attention.head_count_kv", [2, 1], "must be"),
        ("llama", "llama.rope.freq_base", float("nan"), "must be"),
        ("llama", "llama.rope.scaling.factor", "two", "must be"),
        ("qwen3", "qwen3.rope.freq_base", None, "is missing"),
        ("gemma3", "gemma3.attention.sliding_window", -1, "must be"),
        ("gemma3", "gemma3.attention.sliding_window_pattern", [True], "must be"),
        ("phi3", "phi3.rope.dimension_count", 7, "must be even"),
        ("phi3-longrope", "phi3.rope.scaling.attn_factor", None, "is missing"),
        ("llama", "general.architecture", None, "is missing"),
        ("llama", "token_embd.weight", None, "is missing"),
        ("llama", "blk.1.ffn_gate.weight", None, "is missing"),
        ("qwen2", "blk.1.attn_k.bias", None, "is missing"),
        ("phi3", "blk.1.attn_qkv.weight", None, "is missing"),
        ("phi3-longrope", "rope_factors_long.weight", None, "is missing"),
        ("llama", "blk.0.attn_q.weight", ONES, "has the shape"),
        ("phi3", "blk.0.attn_qkv.weight", np.ones((272, 128), np.float32), "has the shape"),
        ("llama", "rope_freqs.weight", ONES[:8], "must be 16 positive"),
        ("llama", "rope_freqs.weight", 0 * ONES, "must be 16 positive"),
        ("llama", "rope_freqs.weight", np.nan * ONES, "holds an infinity or a NaN"),
        ("llama", "rope_freqs.weight", ONES[None], "cannot have the shape"),
        ("llama", "blk.0.ffn_gate_inp.weight", ONES, "is not implemented"),
        ("llama", "blk.0.attn_q_norm.weight", ONES, "is not implemented"),
        ("llama", "blk.2.attn_norm.weight", ONES, "is not implemented"),
        ("llama", "norm.weight", ONES, "is not implemented"),
        ("qwen2", "output.bias", ONES, "is not implemented"),
        ("qwen2", "rope_freqs.weight", ONES, "is not implemented"),
        ("phi3", "blk.0.attn_q.weight", ONES, "is not implemented"),
    ],
)
def test_a_wrong_key_or_tensor_is_named(tmp_path, family, name, value, message):
    assert f"{name!r} {message}" in refusal(tmp_path, family, {name: value})


def test_an_unknown_architecture_lists_the_known_ones(tmp_path):
    message = refusal(tmp_path, "llama", {"general.architecture": "mamba"})
    assert message.endswith(
        "'mamba' is not implemented; aneext.llm has llama, qwen2, qwen3, gemma3, phi3"
    )


def test_an_adapter_is_not_a_model(tmp_path):
    assert "its type is 'adapter'" in refusal(tmp_path, "llama", {"general.type": "adapter"})
