"""Each family gives the logits of `transformers`."""

import numpy as np
import pytest
import torch

import aneext
from aneext import llm
from gguf_files import expanded_weights, write_gguf
from language_models import (
    FAMILIES,
    SHORT_LENGTH,
    assert_engine_answered,
    forced_logits,
    greedy_tokens,
    logits_of,
    lowest_cosine,
    seeded_model,
    seeded_tokens,
)

TOKENS = seeded_tokens(300)  # More than a chunk on each device, and than a window.


@pytest.mark.parametrize("family", FAMILIES)
def test_on_the_cpu(saved, family):
    model, folder = saved(family)
    loaded, expected = llm.load(folder, device="cpu"), logits_of(model, TOKENS)
    found = loaded.logits(TOKENS)
    assert found.dtype == np.float32
    assert lowest_cosine(found, expected) >= 0.9999
    np.testing.assert_allclose(found, expected, atol=0.02)
    assert lowest_cosine(forced_logits(loaded, TOKENS, 280), expected[279:]) >= 0.9999


@pytest.mark.parametrize("family", FAMILIES)
def test_under_emulation(saved, family):
    model, folder = saved(family)
    chip = "M1" if list(FAMILIES).index(family) % 2 else "M4"
    loaded, expected = llm.load(folder, device="ane", emulate=chip), logits_of(model, TOKENS)
    assert lowest_cosine(loaded.logits(TOKENS), expected) >= 0.999
    assert lowest_cosine(forced_logits(loaded, TOKENS, 297), expected[296:]) >= 0.999
    assert_engine_answered(loaded)


@pytest.mark.parametrize("family", ["qwen2", "gemma3"])
def test_a_residual_stream_past_fp16(tmp_path, family):
    model = seeded_model(family, tie_word_embeddings=False)
    added = ("post_attention_l", "post_feedforward_l") if family == "gemma3" else ("o_p", "down_p")
    for name, parameter in model.named_parameters():
        if any(f".{word}" in name for word in ("embed_tokens", *added)):
            parameter.data = (parameter.data + ("norm" in name)) * 1e5
    model.save_pretrained(tmp_path)
    with torch.no_grad():
        states = model(torch.tensor([TOKENS]), output_hidden_states=True).hidden_states
    assert states[1].abs().amax(-1).min() > 65504

    expected = logits_of(model, TOKENS)
    assert lowest_cosine(llm.load(tmp_path, device="cpu").logits(TOKENS), expected) >= 0.9999
    emulated = llm.load(tmp_path, emulate="M4")
    assert lowest_cosine(emulated.logits(TOKENS), expected) >= 0.999
    assert_engine_answered(emulated)


def test_longrope_changes_every_position_once_the_text_is_long(saved):
    model, folder = saved("phi3-longrope")
    found = forced_logits(llm.load(folder, device="cpu"), TOKENS[: SHORT_LENGTH + 2], 95)
    expected = [logits_of(model, TOKENS[:end])[-1] for end in range(95, SHORT_LENGTH + 3)]
    assert lowest_cosine(found, np.array(expected)) >= 0.9999


@pytest.mark.parametrize("family", ["llama", "gemma3"])
def test_greedy_tokens(saved, family):
    model, folder = saved(family)
    found = list(llm.load(folder, device="cpu").generate(TOKENS[:20], 16, temperature=0))
    assert found == greedy_tokens(model, TOKENS[:20], 16)


@pytest.mark.parametrize(
    ("family", "qtype"),
    [("llama", "Q4_0"), ("qwen3", "Q8_0"), ("gemma3", "F16"), ("phi3", "Q4_K"), ("qwen2", "Q6_K")],
)
@pytest.mark.usefixtures("unrounded")
def test_a_gguf_file(tmp_path, family, qtype):
    model = seeded_model(family, hidden_size=256)
    path = write_gguf(tmp_path / "model.gguf", model, qtype)
    model.load_state_dict(expanded_weights(path, model))
    loaded, expected = llm.load(path, device="cpu"), logits_of(model, TOKENS[:64])
    assert lowest_cosine(loaded.logits(TOKENS[:64]), expected) >= 0.9999
    assert lowest_cosine(forced_logits(loaded, TOKENS[:64], 60), expected[59:]) >= 0.9999
    if qtype in ("Q4_0", "Q8_0"):
        assert loaded._open[0].size < 1.02 * path.stat().st_size


@pytest.mark.parametrize(
    ("method", "bits"), [("float16", 16), ("int8", 8), ("int4", 4.5), ("palette4", 4)]
)
@pytest.mark.usefixtures("unrounded")
def test_compression_is_that_of_compress(saved, method, bits):
    model = seeded_model("mistral")
    for name, weight in model.named_parameters():
        if weight.ndim == 2:
            g, eye = aneext.Graph(), np.eye(weight.shape[1], dtype=np.float32)
            g.output("y", g.linear(g.input("x", eye.shape), weight.detach().numpy()))
            small = aneext.compress(g, method if "proj" in name or bits > 8 else "int8")
            weight.data = torch.tensor(aneext.compile(small, device="cpu")(eye).T)
    folder = saved("mistral")[1]
    loaded = llm.load(folder, compress=method, device="cpu")
    found = loaded.logits(TOKENS[:64])
    assert lowest_cosine(found, logits_of(model, TOKENS[:64])) >= 0.9999
    tables = 2 * model.lm_head.weight.numel()
    most = ((model.num_parameters() - tables) * bits + tables * max(bits, 8)) / 8
    assert loaded._open[0].size < 1.06 * most
    emulated = llm.load(folder, compress=method, emulate="M4")
    assert lowest_cosine(emulated.logits(TOKENS[:64]), found) >= 0.999
    assert_engine_answered(emulated)


@pytest.mark.parametrize("qtype", ["Q4_0", "Q8_0", "Q4_K", "Q6_K"])
def test_quantised_weights_meet_activations_of_8_bits(tmp_path, qtype):
    model = seeded_model("llama", hidden_size=256)
    path = write_gguf(tmp_path / "model.gguf", model, qtype)
    model.load_state_dict(expanded_weights(path, model))
    loaded, expected = llm.load(path, device="cpu"), logits_of(model, TOKENS[:64])
    assert 0.999 <= lowest_cosine(loaded.logits(TOKENS[:64]), expected) < 0.99999
    assert 0.999 <= lowest_cosine(forced_logits(loaded, TOKENS[:64], 60), expected[59:]) < 0.99999


def test_key_biases_as_large_as_qwen2s(tmp_path):
    rotary = {"rope_type": "default", "rope_theta": 1e6}
    model = seeded_model("qwen2", head_dim=64, rope_parameters=rotary)
    attention, slowest = model.model.layers[0].self_attn, [30, 31, 62, 63]
    attention.q_proj.bias.data.view(-1, 64)[:, slowest] = 60
    attention.k_proj.bias.data.view(-1, 64)[:, slowest] = 170
    attention.k_proj.weight.data.view(2, 64, -1)[:, slowest] *= 0.02
    model.save_pretrained(tmp_path)
    found = llm.load(tmp_path, device="cpu").logits(TOKENS)
    assert lowest_cosine(found, logits_of(model, TOKENS)) >= 0.9999
