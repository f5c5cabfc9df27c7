"""GGUF files of `transformers` models, written and read back with the `gguf` package alone."""

import json
import math
import re
import zlib
from pathlib import Path

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "gemma3_text": gguf.MODEL_ARCH.GEMMA3,
    "phi3": gguf.MODEL_ARCH.PHI3,
}
# Where a block has its fp16 numbers, in the types that have some anywhere but at the start.
HALVES = {
    Type.Q4_1: (0, 2),
    Type.Q5_1: (0, 2),
    Type.Q2_K: (80, 82),
    Type.Q3_K: (108,),
    Type.Q4_K: (0, 2),
    Type.Q5_K: (0, 2),
    Type.Q6_K: (208,),
    Type.TQ1_0: (52,),
    Type.TQ2_0: (64,),
}


def write_gguf(path, model, qtype, *, tokenizer_folder=None, changes=None):
    """As llama.cpp's converter would, and with the keys of `lost_settings`. Returns `path`.

    Matrices have the type `qtype`, such as "Q4_0", or F16 if their rows are not whole blocks.
    A type that `gguf` cannot quantise gets random blocks, so see `expanded_weights`.
    `changes` replaces keys, and tensors if given arrays. None removes either.
    """
    qtype = Type[qtype] if isinstance(qtype, str) else qtype
    entries = model_entries(model, qtype) | lost_settings(model.config)
    if tokenizer_folder is not None:
        entries |= tokenizer_entries(Path(tokenizer_folder), model.config.vocab_size)
    return write_entries(path, entries | (changes or {}))


def write_entries(path, entries, **options):
    """A tensor is an array, or a pair of its bytes and type. `options` are `GGUFWriter`'s."""
    writer = gguf.GGUFWriter(path, "", **options)
    writer.kv_data[0].clear()
    for name, value in entries.items():
        if isinstance(value, np.ndarray):
            writer.add_tensor(name, value)
        elif isinstance(value, tuple):
            writer.add_tensor(name, value[0], raw_dtype=value[1])
        elif type(value) is int and value >= 0:
            writer.add_uint32(name, value)
        elif value is not None:
            writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def expanded_weights(path, model):
    """A state dict for `model`, with the values that the file holds."""
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    config = model.config
    state = {}
    for name, stored in file_names(model).items():
        tensor = tensors.get(stored, tensors["token_embd.weight"])
        values = np.array(gguf.dequantize(tensor.data, tensor.tensor_type))
        if has_adjacent_pairs(config, name):
            heads = values.reshape(-1, depth_of(config), *values.shape[1:])
            values = np.concatenate([heads[:, 0::2], heads[:, 1::2]], 1).reshape(values.shape)
        state[name] = torch.from_numpy(values - norm_shift(config, name))
    return state


def assert_same_values(rows, expected):
    """Of what a `Weight` reads. Exact, but for the rounding of offsets to fp32."""
    if isinstance(rows, np.ndarray):
        np.testing.assert_array_equal(rows, expected)
        return
    assert rows.levels.dtype == np.int8
    assert rows.levels.shape == expected.shape
    if rows.dtype == "int4":
        assert np.isin(rows.levels, range(-8, 8)).all()
    group = expected.shape[1] // rows.scales.shape[1]
    scales = rows.scales.astype(np.float32).repeat(group, 1)
    if rows.offsets is None:
        np.testing.assert_array_equal(scales * rows.levels, expected)
        return
    assert rows.offsets.dtype == rows.scales.dtype
    offsets = rows.offsets.repeat(group, 1)
    error = abs(scales * (rows.levels - offsets) - expected)
    assert (error <= 2**-22 * abs(scales) * (abs(offsets) + 32)).all()


def random_blocks(qtype, shape, seed=0):
    """The bytes of a matrix whose values are finite, and about as large as a model's."""
    random = np.random.default_rng(seed)
    size, block_bytes = gguf.GGML_QUANT_SIZES[qtype]
    blocks = random.integers(0, 256, (shape[0], shape[1] // size, block_bytes), np.uint8)
    data = blocks.reshape(shape[0], -1)
    halves = [blocks[..., at : at + 2].view(np.float16) for at in HALVES.get(qtype, (0,))]
    for half in halves:
        half[...] = random.uniform(0.5, 1, half.shape)
    if len(halves) == 2:  # Centers the values.
        middle = {Type.Q2_K: 1.5, Type.Q4_K: 7.5, Type.Q5_K: 15.5, Type.Q4_1: -7.5}
        halves[1] *= middle.get(qtype, -15.5)
    gain = shape[1] ** -0.5 / gguf.dequantize(data, qtype).std()
    for half in halves:
        half[...] = half.astype(np.float32) * gain
    return data


def model_entries(model, qtype):
    config = model.config
    family = family_of(config)
    settings, tensors = rotary_entries(config)
    settings |= {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
    }
    if family != "phi3" and getattr(config, "head_dim", None):
        settings["attention.key_length"] = settings["attention.value_length"] = config.head_dim
    if family == "llama":
        settings |= {"vocab_size": config.vocab_size, "rope.dimension_count": depth_of(config)}
    if family in ("gemma3", "phi3"):
        settings["attention.sliding_window"] = config.sliding_window or 0
    if family == "gemma3":
        settings["final_logit_softcapping"] = config.final_logit_softcapping

    state = model.state_dict()
    for name, stored in file_names(model).items():
        if name == "lm_head.weight" and config.tie_word_embeddings:
            continue
        values = state[name].float().numpy() + norm_shift(config, name)
        if has_adjacent_pairs(config, name):
            halves = values.reshape(-1, 2, depth_of(config) // 2, *values.shape[1:])
            values = np.stack([halves[:, 0], halves[:, 1]], 2).reshape(values.shape)
        tensors[stored] = values if values.ndim == 1 else quantized(values, qtype, stored)
    general = {"general.architecture": family, "general.type": "model"}
    return general | {f"{family}.{key}": value for key, value in settings.items()} | tensors


def rotary_entries(config):
    """Settings and tensors."""
    rotary = config.rope_parameters.get("full_attention", config.rope_parameters)
    settings, tensors = {"rope.freq_base": float(rotary["rope_theta"])}, {}
    if local := config.rope_parameters.get("sliding_attention"):
        settings["rope.freq_base_swa"] = float(local["rope_theta"])
    if config.model_type == "phi3":
        features = int(depth_of(config) * rotary.get("partial_rotary_factor", 1))
        settings["rope.dimension_count"] = features
        settings["rope.scaling.original_context_length"] = config.original_max_position_embeddings
    kind = rotary["rope_type"]
    if kind == "llama3":
        scaled = ROPE_INIT_FUNCTIONS[kind](config, "cpu")[0].numpy()
        plain = rotary["rope_theta"] ** -(np.arange(len(scaled)) / len(scaled))
        tensors["rope_freqs.weight"] = (plain / scaled).astype(np.float32)
    elif kind == "longrope":
        settings["rope.scaling.attn_factor"] = ROPE_INIT_FUNCTIONS[kind](config, "cpu")[1]
        for length in ("long", "short"):
            tensors[f"rope_factors_{length}.weight"] = np.float32(rotary[f"{length}_factor"])
    elif kind != "default":
        settings |= {"rope.scaling.type": kind, "rope.scaling.factor": float(rotary["factor"])}
    return settings, tensors


def lost_settings(config):
    """What the converter drops, under the format's own keys, so that a file means its model."""
    family = family_of(config)
    settings = {}
    if family == "llama":
        settings["attention.sliding_window"] = getattr(config, "sliding_window", None)
    elif family != "phi3":
        flags = [kind == "sliding_attention" for kind in config.layer_types]
        assumed = [family == "gemma3" and index % 6 != 5 for index in range(len(flags))]
        if flags != assumed:
            settings["attention.sliding_window"] = config.sliding_window
            settings["attention.sliding_window_pattern"] = flags
    if family == "gemma3" and config.query_pre_attn_scalar != config.head_dim:
        settings["attention.scale"] = 1 / math.sqrt(config.query_pre_attn_scalar)
    return {f"{family}.{key}": value for key, value in settings.items()}


def tokenizer_entries(folder, vocabulary):
    """Of a byte-level BPE tokenizer that splits text as SmolLM2's or GPT-2's does."""
    tokenizer = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    tokens = [f"[PAD{index}]" for index in range(vocabulary)]
    kinds = [gguf.TokenType.UNUSED] * vocabulary
    for token, index in tokenizer["model"]["vocab"].items():
        tokens[index], kinds[index] = token, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        is_control = added["special"] or re.fullmatch(r"<\|.*\|>", added["content"])
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType.CONTROL if is_control else gguf.TokenType.USER_DEFINED
    splits_digits = '"Digits"' in json.dumps(tokenizer["pre_tokenizer"])

    writer = gguf.GGUFWriter(None, "")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm" if splits_digits else "gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([int(kind) for kind in kinds])
    writer.add_add_space_prefix(False)
    writer.add_add_bos_token(False)  # Unless the folder says otherwise.
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)
    return {key: x.value for key, x in writer.kv_data[0].items() if key.startswith("tokenizer.")}


def quantized(values, qtype, name):
    if values.shape[1] % gguf.GGML_QUANT_SIZES[qtype][0]:
        qtype = Type.F16
    try:
        return gguf.quantize(values, qtype), qtype
    except NotImplementedError:
        return random_blocks(qtype, values.shape, zlib.crc32(name.encode())), qtype


def file_names(model):
    config = model.config
    names = gguf.get_tensor_name_map(ARCHITECTURES[config.model_type], config.num_hidden_layers)
    return {name: names.get_name(name, (".weight", ".bias")) for name in model.state_dict()}


def family_of(config):
    return gguf.MODEL_ARCH_NAMES[ARCHITECTURES[config.model_type]]


def depth_of(config):
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def has_adjacent_pairs(config, name):
    return family_of(config) == "llama" and ("q_proj" in name or "k_proj" in name)


def norm_shift(config, name):
    return np.float32(config.model_type == "gemma3_text" and name.endswith("norm.weight"))
