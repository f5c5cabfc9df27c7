"""Small seeded checkpoints of each family, written and run by `transformers`."""

import numpy as np
import torch
import transformers

import aneext

VOCABULARY = 384
WINDOW = 24
SHORT_LENGTH = 96  # Past this, "phi3-longrope" changes its frequencies.
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
LLAMA3_ROTARY = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
GEMMA3_ROTARY = {
    "full_attention": {"rope_type": "linear", "rope_theta": 1e6, "factor": 8.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
}
LONG_ROTARY = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "partial_rotary_factor": 0.75,
    "short_factor": np.linspace(1, 3, 12).tolist(),
    "long_factor": np.linspace(1.5, 40, 12).tolist(),
}
# The model type, and what each sets besides `SIZES`.
FAMILIES = {
    "llama": ("llama", {"rope_parameters": LLAMA3_ROTARY, "tie_word_embeddings": True}),
    "llama-biased": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 24}),
    "mistral": ("mistral", {"sliding_window": WINDOW}),
    "qwen2": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1},
    ),
    "qwen3": ("qwen3", {"head_dim": 64, "tie_word_embeddings": True}),
    "gemma3": (
        "gemma3_text",
        {
            "head_dim": 64,
            "query_pre_attn_scalar": 48,
            "sliding_window": WINDOW,
            "layer_types": ["sliding_attention", "full_attention"],
            "rope_parameters": GEMMA3_ROTARY,
            "final_logit_softcapping": 5.0,
        },
    ),
    "phi3": ("phi3", {"sliding_window": WINDOW}),
    "phi3-longrope": (
        "phi3",
        {"rope_parameters": LONG_ROTARY, "original_max_position_embeddings": SHORT_LENGTH},
    ),
}


def seeded_model(family, **changes):
    """Every weight matters: no norm is 1, no bias is 0, and attention is far from uniform."""
    model_type, settings = FAMILIES[family]
    config = transformers.AutoConfig.for_model(model_type, **SIZES | settings | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        if "norm" in name:
            parameter.data.copy_(0.2 * noise + (model_type != "gemma3_text"))
        else:
            parameter.data.copy_(noise * (0.3 if noise.ndim == 1 else noise.shape[1] ** -0.5))
    return model.eval()


def seeded_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(3, VOCABULARY, count).tolist()


def logits_of(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].float().numpy()


def lowest_cosine(found, expected):
    """Of any position."""
    assert found.shape == expected.shape
    a, b = found.astype(np.float64), expected.astype(np.float64)
    return ((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)).min()


def greedy_tokens(model, prompt, count):
    """Up to an end token, which is left out."""
    settings = {"max_new_tokens": count, "do_sample": False}
    tokens = model.generate(torch.tensor([prompt]), **settings)[0, len(prompt) :].tolist()
    return tokens[:-1] if tokens[-1] == model.config.eos_token_id else tokens


def forced_logits(loaded, tokens, first):
    """From one prefill of `first` tokens, and then a step for each of the others."""
    tokens = np.array(tokens, np.int32)
    ends = range(first, len(tokens) + 1)
    return np.array([loaded._session.predict(tokens[:end]).logits.copy() for end in ends])


def engine_segments(program):
    return [s for s in program.placement if s.device == "ane" or "emulat" in s.reason]


def assert_engine_answered(loaded):
    runner = loaded._session.prefill
    for part in (runner.body, runner.head):
        assert part.cpu_runs == 0
        for program in part.loaded:
            assert 1 <= len(engine_segments(program)) <= 2
            assert aneext.check(program).engine_share > 0.99
    assert runner.body.loaded
