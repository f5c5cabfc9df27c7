"""Typical inputs of the decoder, from which the compiler learns how to fit it into fp16."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from .._errors import Error
from ..graph._arrays import Array
from ._architecture import Architecture
from ._decoder import Rotation, cache_shapes
from ._runner import Runner
from ._tokenizer import Tokenizer

_LENGTH = 48
# The largest values come at the first token, at line ends and at the marks between turns.
_CHAT = [
    {"role": "user", "content": "What is 17 × 23? Réponds en français, 或者用中文。"},  # noqa: RUF001
    {
        "role": "assistant",
        "content": "It is **391**:\n\n```python\nprint(17 * 23)  # 391\n```\n\n"
        "Seventeen twenties make 340, and three more seventeens make 51.",
    },
    {"role": "user", "content": "Thanks! Now tell me, in a few words, why the sky is blue."},
]


def samples_of(
    architecture: Architecture, tokenizer: Tokenizer, cpu: Runner
) -> tuple[list[dict[str, Any]], list[Array]]:
    """For the body and for the head: a first chunk, a later one, and two single steps."""
    tokens = _tokens(architecture, tokenizer)
    capacity = 2 * _LENGTH + 32
    cache: Any = {
        name: np.zeros(shape, np.float16)
        for name, shape in cache_shapes(architecture, capacity).items()
    }
    rotation = Rotation(architecture)
    body, head = [], []
    for start, end in (0, 1), (0, _LENGTH), (_LENGTH, 2 * _LENGTH), (2 * _LENGTH, 2 * _LENGTH + 1):
        rows = rotation.rows(start, end, is_long=False)
        inputs = {"tokens": tokens[start:end], "start": np.array([start], "i4"), "rotation": rows}
        body.append(inputs | {name: array.copy() for name, array in cache.items()})
        head.append(cpu.run_body(tokens[start:end], start, rows, cache).copy())
    cpu.body.unbind()
    return body, head


def _tokens(architecture: Architecture, tokenizer: Tokenizer) -> Array:
    ids: list[int] = []
    with contextlib.suppress(Error):  # A model may lack a tokenizer, or only a template.
        ids = tokenizer.encode("\n".join(message["content"] for message in _CHAT))
        ids = tokenizer.encode_chat(_CHAT)
    others = np.random.default_rng(0).integers(architecture.vocabulary, size=2 * _LENGTH + 1)
    known = [token for token in ids if token < architecture.vocabulary]
    return np.array([*known, *others], np.int32)
