"""Trains a small Llama-style model, byte by byte, on the language reference that Python ships.

pip install matplotlib
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from training_loop import fit, parse_options

import aneext
from aneext import train
from aneext.graph import Value

VOCABULARY = 256


@dataclass(frozen=True)
class Size:
    layers: int = 4
    width: int = 128
    heads: int = 4
    hidden: int = 352
    context: int = 64
    batch: int = 8


def batches(size: Size) -> Iterator[dict[str, Any]]:
    text = np.frombuffer(" ".join(" ".join(topics.values()).split()).encode(), np.uint8)
    random = np.random.default_rng(0)
    while True:
        starts = random.integers(len(text) - size.context, size=(size.batch, 1))
        rows = text[starts + np.arange(size.context + 1)].astype(np.int64)
        yield {"tokens": rows[:, :-1], "targets": rows[:, 1:]}


def build(size: Size) -> tuple[aneext.Graph, Value]:
    """The graph and its loss. The parameters have the names of Hugging Face's Llama."""
    g = aneext.Graph()
    random = np.random.default_rng(0)
    depth = size.width // size.heads
    angles = np.outer(np.arange(size.context), 10000 ** -np.arange(0, 1, 2 / depth))
    causal = np.where(np.tri(size.context), 0, -1e4)

    def matrix(name: str, rows: int, columns: int) -> Value:
        return g.parameter(f"{name}.weight", random.normal(0, 0.02, (rows, columns)))

    def linear(x: Any, name: str, outputs: int = size.width) -> Any:
        return g.linear(x, matrix(name, outputs, x.shape[-1]))

    def rms_norm(x: Value, name: str) -> Any:
        return g.rms_norm(x, gamma=g.parameter(f"{name}.weight", np.ones(size.width)))

    def rotated(x: Value) -> Any:
        return g.rotary_embedding(x, np.cos(angles), np.sin(angles))

    def attention(x: Value, name: str) -> Any:
        query, key, value = (
            linear(x, f"{name}.{part}_proj")
            .reshape(-1, size.context, size.heads, depth)
            .transpose(0, 2, 1, 3)
            for part in "qkv"
        )
        mixed = g.attention(rotated(query), rotated(key), value, causal)
        joined = mixed.transpose(0, 2, 1, 3).reshape(-1, size.context, size.width)
        return linear(joined, f"{name}.o_proj")

    def mlp(x: Value, name: str) -> Any:
        gate, up = (linear(x, f"{name}.{part}_proj", size.hidden) for part in ("gate", "up"))
        return linear(g.silu(gate) * up, f"{name}.down_proj")

    tokens = g.input("tokens", (None, size.context), "int32")
    x = matrix("model.embed_tokens", VOCABULARY, size.width)[tokens]
    for layer in (f"model.layers.{index}" for index in range(size.layers)):
        x = x + attention(rms_norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn")
        x = x + mlp(rms_norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp")
    logits = linear(rms_norm(x, "model.norm"), "lm_head", VOCABULARY)
    g.output("logits", logits)
    return g, train.cross_entropy(logits, g.input("targets", tokens.shape, "int32"))


def continue_text(program: aneext.Program, prompt: bytes, context: int, count: int = 120) -> str:
    random = np.random.default_rng(0)
    text = list(prompt.rjust(context))
    for _ in range(count):
        logits = program(np.array([text[-context:]]))[0, -1]
        text.append(int(np.argmax(logits / 0.6 + random.gumbel(size=VOCABULARY))))
    return bytes(text).decode(errors="replace").strip()


if __name__ == "__main__":
    options = parse_options(__doc__, steps=600, plot="language-model-loss.png")
    size = Size()
    schedule = train.cosine_schedule(3e-3, options.steps, warmup=options.steps // 20)
    with train.Trainer(
        *build(size), optimizer=train.AdamW(schedule), clip_norm=1.0, device=options.device
    ) as trainer:
        fit(trainer, batches(size), options.steps, options.plot)
    with aneext.compile(trainer.export(), device=options.device, allow_cpu=True) as program:
        print(continue_text(program, b"The object is", size.context))
