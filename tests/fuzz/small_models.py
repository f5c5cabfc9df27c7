"""The models that the fuzzers' inputs describe, and the files that make one up."""

import contextlib
import json
import math
import warnings

import numpy as np
import safetensors.numpy

import aneext


def save_calibrated(folder):
    """Its manifest has every kind of entry that `compile` can give it."""
    random = np.random.default_rng(0)
    g = aneext.Graph()
    x = g.input("x", ("batch", "length", 8)) * g.parameter("gain", np.ones(8, np.float32))
    x = g.rms_norm(g.linear(x * 300, random.normal(0, 1, (8, 8))))
    x = g.sigmoid(g.linear(g.gelu(x), random.normal(0, 0.3, (8, 8))))
    g.output("y", g.log(g.abs(x, name="kept") + 0.1) + g.input("shift", ("batch", 1, 1)))
    samples = [(random.normal(0, 1, (1, 4, 8)), np.ones((1, 1, 1)))]
    options = {"samples": samples, "cpu_ops": ["kept"], "buckets": {"length": (2, 4)}}
    with warnings.catch_warnings(action="ignore"):
        aneext.compile(g, emulate="M4", threads=1, **options).save(folder)


def write_checkpoint(files, folder):
    """`files` has the shapes of the tensors of each shard, and the content of any other file."""
    for name, content in files.items():
        if not name.replace(".", "").replace("_", "").isalnum() or not name.isascii():
            continue
        # What cannot be written is no input.
        with contextlib.suppress(AttributeError, OSError, TypeError, ValueError, OverflowError):
            if name.endswith(".safetensors"):
                tensors = {key: _tensor(shape) for key, shape in content.items()}
                (folder / name).write_bytes(safetensors.numpy.save(tensors))
            else:
                text = content if isinstance(content, str) else json.dumps(content)
                (folder / name).write_bytes(text.encode(errors="surrogateescape"))


def _tensor(shape):
    if math.prod(abs(size) for size in shape) > 20_000:
        raise ValueError("legal, but slow")
    return np.random.default_rng(0).normal(0, 0.3, shape).astype(np.float16)


def tiny_tokenizer():
    vocabulary = ["<unk>", "<s>", "<|im_end|>", "▁", "a", "b", "ab", "▁ab", "<0x0A>"]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}
    return {
        "added_tokens": [
            {"id": index, "content": token, "special": True, **flags}
            for index, token in enumerate(vocabulary[:3])
        ],
        "pre_tokenizer": metaspace,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [
                {"SpecialToken": {"id": "<s>", "type_id": 0}},
                {"Sequence": {"id": "A", "type_id": 0}},
            ],
            "pair": [],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
        },
        "decoder": {
            "type": "Sequence",
            "decoders": [
                metaspace,
                {"type": "ByteFallback"},
                {"type": "Strip", "content": " ", "start": 1, "stop": 0},
            ],
        },
        "model": {
            "type": "BPE",
            "unk_token": "<unk>",
            "byte_fallback": True,
            "vocab": {token: index for index, token in enumerate(vocabulary)},
            "merges": [["a", "b"], ["▁", "ab"]],
        },
    }


def tiny_llama():
    """As `write_checkpoint` takes it."""
    config = {"model_type": "llama", "vocab_size": 16, "tie_word_embeddings": True}
    config |= {"hidden_size": 32, "intermediate_size": 32}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    layer = {f"self_attn.{part}_proj": [32, 32] for part in "qkvo"}
    layer |= {f"mlp.{part}_proj": [32, 32] for part in ("gate", "up", "down")}
    layer |= {"input_layernorm": [32], "post_attention_layernorm": [32]}
    shapes = {f"layers.0.{name}.weight": shape for name, shape in layer.items()}
    shapes |= {"embed_tokens.weight": [16, 32], "norm.weight": [32]}
    return {"config.json": config, "model.safetensors": shapes, "tokenizer.json": tiny_tokenizer()}
