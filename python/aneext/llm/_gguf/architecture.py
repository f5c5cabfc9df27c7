"""The `Architecture` that the keys of a GGUF file describe."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._errors import CompileError
from ...graph._arrays import Array
from .._architecture import MAX_LAYERS, Architecture, Layer, Rotary
from .._settings import Settings, rotary_frequencies

FAMILIES = ("llama", "qwen2", "qwen3", "gemma3", "phi3")

# Tensors that divide the rotary frequencies.
_DIVISORS = "rope_freqs.weight"
_SHORT_DIVISORS = "rope_factors_short.weight"
_LONG_DIVISORS = "rope_factors_long.weight"
ROTARY_TENSORS = {"llama": (_DIVISORS,), "phi3": (_SHORT_DIVISORS, _LONG_DIVISORS)}

# Settings that are implemented for one value only.
_FIXED = {
    "attention.causal": True,
    "attention.clamp_kqv": 0,
    "attention.max_alibi_bias": 0,
    "attn_logit_softcapping": 0,
    "expert_count": 0,
    "expert_used_count": 0,
    "pooling_type": 0,
    "rope.scaling.attn_factor": 1,
    "tensor_data_layout": "Meta AI original pth",
}
_HARMLESS = r"vocab_size|rope\.scaling\.(finetuned|original_context_length)"

_GEMMA3_PERIOD = 6  # Every sixth layer has no window.
_GEMMA3_27B_LAYERS = 62


def read_architecture(
    family: str,
    metadata: Mapping[str, Any],
    vocabulary: int,
    biased: tuple[str, ...],
    divisors: Mapping[str, Array],
) -> Architecture:
    """`divisors` has those of the family's `ROTARY_TENSORS` that the file has."""
    prefix = f"{family}."
    own = {key.removeprefix(prefix): x for key, x in metadata.items() if key.startswith(prefix)}
    settings = Settings(own, prefix)
    is_gemma = family == "gemma3"

    count = settings.size("block_count", most=MAX_LAYERS)
    width = settings.size("embedding_length")
    heads = settings.size("attention.head_count")
    depth = settings.size("attention.key_length", width // heads or None)
    _expect(settings, "attention.value_length", depth)
    if family != "phi3":
        _expect(settings, "rope.dimension_count", depth)
    features = settings.size("rope.dimension_count", depth)
    if features % 2:
        settings.reject("rope.dimension_count", features, "even")

    rotaries = [_rotary(settings, family, features, divisors)]
    windows = _windows(settings, family, count)
    layers = [Layer(0, window) for window in windows]
    if is_gemma:
        # Layers with a window have their own base, and no scaling.
        local = rotary_frequencies(settings.number("rope.freq_base_swa", 1e4), features)
        if any(windows):
            rotaries.append(Rotary(tuple(local.tolist())))
            layers = [Layer(1 if window else 0, window) for window in windows]

    # The converter drops Gemma's `query_pre_attn_scalar`. Only in 27B is it not a head's depth.
    is_27b = is_gemma and count == _GEMMA3_27B_LAYERS
    scale = (width / heads if is_27b else depth) ** -0.5
    architecture = Architecture(
        vocabulary=vocabulary,
        width=width,
        mlp_width=settings.size("feed_forward_length"),
        heads=heads,
        key_heads=settings.size("attention.head_count_kv", heads),
        depth=depth,
        layers=tuple(layers),
        rotaries=tuple(rotaries),
        max_context=settings.size("context_length", most=1 << 32),
        epsilon=settings.number("attention.layer_norm_rms_epsilon"),
        attention_scale=_number_or_off(settings, "attention.scale") or scale,
        activation="gelu_tanh" if is_gemma else "silu",
        biased=biased,
        has_head_norms=family in ("qwen3", "gemma3"),
        has_output_norms=is_gemma,
        embedding_gain=math.sqrt(width) if is_gemma else 1.0,
        logit_cap=_number_or_off(settings, "final_logit_softcapping") if is_gemma else None,
    )
    for name, value in _FIXED.items():
        _expect(settings, name, value)
    if family == "qwen2":
        settings.take("use_parallel_residual")  # Early converters wrote it for every model.
    settings.finish(_HARMLESS)
    return architecture


def _rotary(
    settings: Settings, family: str, features: int, divisors: Mapping[str, Array]
) -> Rotary:
    def divided(name: str) -> tuple[float, ...]:
        if name not in divisors:
            raise CompileError(f"the tensor {name!r} is missing")
        if divisors[name].shape != frequencies.shape or not (divisors[name] > 1e-30).all():
            raise CompileError(f"the tensor {name!r} must be {len(frequencies)} positive numbers")
        return tuple((frequencies / divisors[name]).tolist())

    base = settings.number("rope.freq_base", 1e4 if family in ("llama", "phi3") else None)
    frequencies = rotary_frequencies(base, features)
    kinds = ["none", "linear", *(["longrope"] if family == "phi3" else [])]
    kind = settings.choice("rope.scaling.type", {kind: kind for kind in kinds}, "linear")
    if kind == "linear":
        factor = _number_or_off(settings, "rope.scaling.factor")
        old_factor = _number_or_off(settings, "rope.scale_linear")
        frequencies /= np.float32(factor or old_factor or 1)
    else:
        _expect(settings, "rope.scaling.factor", 1)

    if kind == "longrope" or (family == "phi3" and divisors):
        return Rotary(
            divided(_SHORT_DIVISORS),
            settings.number("rope.scaling.attn_factor"),
            divided(_LONG_DIVISORS),
            settings.size("rope.scaling.original_context_length"),
        )
    return Rotary(divided(_DIVISORS) if divisors else tuple(frequencies.tolist()))


def _windows(settings: Settings, family: str, count: int) -> list[int | None]:
    """Of each layer."""
    name = "attention.sliding_window"
    window = settings.take(name, 0)
    pattern = settings.take(f"{name}_pattern", _GEMMA3_PERIOD if family == "gemma3" else None)
    if type(window) is not int or window < 0:
        settings.reject(name, window, "a whole number")
    if not window:
        return [None] * count
    if pattern is None:
        if family in ("qwen2", "qwen3"):  # Whose first layers have none, however many they are.
            settings.refuse(name, window, f" without '{family}.{name}_pattern'")
        return [window] * count
    if type(pattern) is int and pattern > 0:
        return [window if (index + 1) % pattern else None for index in range(count)]
    if not (
        isinstance(pattern, list) and len(pattern) == count and all(x in (0, 1) for x in pattern)
    ):
        settings.reject(f"{name}_pattern", pattern, f"a period, or a list of {count} flags")
    return [window if has_window else None for has_window in pattern]


def _number_or_off(settings: Settings, name: str) -> float | None:
    """A file may switch such a setting off with 0."""
    value = settings.take(name, 0)
    if value == 0:
        return None
    if type(value) not in (int, float) or not 1e-30 < value < 1e30:
        settings.reject(name, value, "a positive number")
    return float(value)


def _expect(settings: Settings, name: str, expected: Any) -> None:
    if (value := settings.take(name, expected)) != expected:
        settings.refuse(name, value)
