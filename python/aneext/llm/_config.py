"""From the `config.json` of `transformers` to an architecture. The defaults are its own."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..graph._arrays import Array
from ._architecture import MAX_LAYERS, Architecture, Layer, Rotary
from ._settings import Settings, rotary_frequencies

_COMMON = {"vocab_size": 32000, "rms_norm_eps": 1e-6, "rope_theta": 1e4, "hidden_act": "silu"}
_QWEN = {
    "vocab_size": 151936,
    "num_key_value_heads": 32,
    "max_position_embeddings": 32768,
    "sliding_window": 4096,
    "max_window_layers": 28,
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": _COMMON | {"max_position_embeddings": 2048},
    "mistral": _COMMON
    | {"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096},
    "qwen2": _COMMON | _QWEN,
    "qwen3": _COMMON | _QWEN | {"head_dim": 128},
    "gemma3_text": {
        "vocab_size": 262208,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "hidden_activation": "gelu_pytorch_tanh",
        "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-6,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "rope_theta": 1e6,
    },
    "phi3": _COMMON
    | {
        "vocab_size": 32064,
        "rms_norm_eps": 1e-5,
        "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096,
    },
}
_ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}
_KINDS = {"full_attention": False, "sliding_attention": True}
# What only training, other runtimes or people read.
_HARMLESS = (
    r".*(dropout|pdrop|_token_ids?|_token_index|_version|name_or_path|dtype|unsloth).*"
    r"|_(attn_implementation.*|commit_hash|flash_attn_2_enabled|from_model_config)"
    r"|architectures|auto_map|cache_implementation|use_cache|initializer_range|pretraining_tp"
    r"|attn_implementation|gradient_checkpointing|is_llama_config|transformers\.js_config"
    r"|id2label|label2id|return_dict|output_(attentions|hidden_states)|tokenizer_class|model_name"
    r"|chunk_size_feed_forward|do_sample|temperature|top_[kp]|m(ax|in)_length|num_beam(s|_groups)"
    r"|(repetition|length)_penalty"
)
_OF_IMAGES = "|vision_config|mm_tokens_per_image"


class Config:
    """Raises `CompileError` for a setting that is wrong, or that the decoder would ignore."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        outer = Settings(values)
        family = outer.choice("model_type", {name: name for name in [*_DEFAULTS, "gemma3"]})
        if family == "gemma3":  # It also reads images, with weights that text does not need.
            family, settings = "gemma3_text", outer.section("text_config")
            settings.choice("model_type", {family: family}, family)
            settings.take("tie_word_embeddings")  # The outer one counts.
        else:
            settings = outer
        settings.fill(_DEFAULTS[family])
        self.is_tied = outer.flag("tie_word_embeddings", family == "gemma3_text")
        self.family: str = family
        self.architecture = _architecture(family, settings)
        settings.finish(_HARMLESS)
        outer.finish(_HARMLESS + _OF_IMAGES)


def _architecture(family: str, settings: Settings) -> Architecture:
    is_gemma = family == "gemma3_text"
    width, heads = settings.size("hidden_size"), settings.size("num_attention_heads")
    depth = settings.size("head_dim", width // heads, most=1 << 12)
    max_context = settings.size("max_position_embeddings", most=1 << 30)
    windows = _windows(family, settings)
    rotaries = _rotaries(family, settings, depth, max_context)
    is_capped = is_gemma and settings.is_set("final_logit_softcapping")
    if not settings.flag("is_causal", True):
        settings.refuse("is_causal", False)
    for name in ("full_attn_mod", "interpolate_factor", "partial_rotary_factor"):
        if (value := settings.take(name, 1)) != 1:  # At 1 they do nothing.
            settings.refuse(name, value)
    return Architecture(
        vocabulary=settings.size("vocab_size"),
        width=width,
        mlp_width=settings.size("intermediate_size"),
        heads=heads,
        key_heads=settings.size("num_key_value_heads", heads),
        depth=depth,
        layers=tuple(Layer(int(is_gemma and size is not None), size) for size in windows),
        rotaries=rotaries,
        max_context=max_context,
        epsilon=settings.number("rms_norm_eps"),
        attention_scale=(settings.number("query_pre_attn_scalar") if is_gemma else depth) ** -0.5,
        activation=settings.choice("hidden_activation" if is_gemma else "hidden_act", _ACTIVATIONS),
        biased=_biased(family, settings),
        has_head_norms=is_gemma or family == "qwen3",
        has_output_norms=is_gemma,
        embedding_gain=math.sqrt(width) if is_gemma else 1.0,
        logit_cap=settings.number("final_logit_softcapping") if is_capped else None,
    )


def _biased(family: str, settings: Settings) -> tuple[str, ...]:
    names = ["q", "k", "v"] if family == "qwen2" else []
    if names:
        settings.take("attention_bias")  # Its tensors decide.
    if family in ("llama", "qwen3", "gemma3_text") and settings.flag("attention_bias"):
        names += ["q", "k", "v", "o"]
    if family == "llama" and settings.flag("mlp_bias"):
        names += ["gate", "up", "down"]
    return tuple(f"{name}_proj" for name in names)


def _windows(family: str, settings: Settings) -> list[int | None]:
    count = settings.size("num_hidden_layers", most=MAX_LAYERS)
    if family == "llama":
        return [None] * count
    if family.startswith("qwen") and not settings.flag("use_sliding_window"):
        settings.take("sliding_window")
    window = (
        settings.size("sliding_window", most=1 << 30) if settings.is_set("sliding_window") else None
    )
    if family in ("mistral", "phi3"):
        kinds = ["full_attention" if window is None else "sliding_attention"] * count
        if (stated := settings.take("layer_types", kinds)) != kinds:
            settings.refuse("layer_types", stated)
        return [window] * count

    if family == "gemma3_text":
        period = settings.size(
            "sliding_window_pattern", settings.size("_sliding_window_pattern", 6)
        )
        slides = [(index + 1) % period != 0 for index in range(count)]
    else:
        first = settings.size("max_window_layers", least=0)
        slides = [window is not None and index >= first for index in range(count)]
    if (stated := settings.take("layer_types")) is not None:
        if not isinstance(stated, list) or len(stated) != count:
            settings.reject("layer_types", stated, f"a list of {count} names")
        slides = [Settings({"layer_types": kind}).choice("layer_types", _KINDS) for kind in stated]
    if any(slides) and window is None:
        settings.reject("sliding_window", None, "a size, since some layers have a window")
    return [window if has_window else None for has_window in slides]


def _rotaries(family: str, settings: Settings, depth: int, max_context: int) -> tuple[Rotary, ...]:
    """Gemma has a second, for its layers with a window."""
    if settings.is_set("rope_scaling") and settings.is_set("rope_parameters"):
        settings.refuse("rope_scaling", settings.take("rope_scaling"), " beside 'rope_parameters'")
    rope = settings.section(
        "rope_scaling" if settings.is_set("rope_scaling") else "rope_parameters"
    )
    base = settings.number("rope_theta")
    if family == "gemma3_text":
        local = rope.section("sliding_attention")
        overall = rope.section("full_attention") if rope.is_set("full_attention") else rope
        local_base = settings.number("rope_local_base_freq", 1e4)
        rotaries = (
            _rotary(overall, base, depth, max_context),
            _rotary(local, local_base, depth, max_context),
        )
        rope.finish()
        return rotaries
    if family != "phi3":
        return (_rotary(rope, base, depth, max_context),)
    share = rope.number("partial_rotary_factor", settings.number("partial_rotary_factor", 1.0))
    if share > 1:
        settings.reject("partial_rotary_factor", share, "at most 1")
    rope.take("original_max_position_embeddings")  # The outer one counts.
    short_length = settings.size("original_max_position_embeddings", most=1 << 30)
    return (_rotary(rope, base, int(depth * share), max_context, short_length),)


def _rotary(
    rope: Settings, base: float, features: int, max_context: int, short_length: int = 0
) -> Rotary:
    """Only Phi-3 has a `short_length`, and its first releases had other names for LongRoPE."""
    kinds = {name: name for name in ("default", "linear", "llama3")}
    if short_length:
        kinds |= dict.fromkeys(("longrope", "su", "yarn"), "longrope")
    if rope.is_set("rope_type"):
        rope.take("type")
    kind = rope.choice("rope_type" if rope.is_set("rope_type") else "type", kinds, "default")
    if features % 2:
        rope.reject("head_dim", features, "even where it is rotated")
    frequencies = rotary_frequencies(rope.number("rope_theta", base), features)
    gain, long_frequencies = 1.0, frequencies[:0]
    if kind == "linear":
        frequencies /= rope.number("factor")
    elif kind == "llama3":
        frequencies = _llama3_frequencies(rope, frequencies, max_context)
    elif kind == "longrope":
        long_frequencies = frequencies / rope.numbers("long_factor", len(frequencies))
        frequencies /= rope.numbers("short_factor", len(frequencies))
        stretch = max(rope.number("factor", max_context / short_length), 1)
        usual_gain = math.sqrt(1 + math.log(stretch) / math.log(max(short_length, 2)))
        gain = rope.number("attention_factor", usual_gain)
    if (share := rope.take("partial_rotary_factor", 1)) != 1:
        rope.refuse("partial_rotary_factor", share)
    rope.finish()
    return Rotary(
        tuple(frequencies.tolist()),
        gain,
        tuple(long_frequencies.tolist()),
        short_length if kind == "longrope" else 0,
    )


def _llama3_frequencies(rope: Settings, frequencies: Array, max_context: int) -> Array:
    """Pairs that turned only a few times over the original context are slowed."""
    factor = rope.number("factor")
    low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    if high <= low:
        rope.reject("high_freq_factor", high, "above 'low_freq_factor'")
    length = rope.size("original_max_position_embeddings", max_context, most=1 << 30)
    kept = np.clip((length * frequencies / (2 * math.pi) - low) / (high - low), 0, 1)
    blended: Array = frequencies * (kept + (1 - kept) / factor)
    return blended
