"""Greedy text generation with a Llama-style model, built out of its checkpoint.

    pip install huggingface_hub safetensors tokenizers
    python examples/generate_text.py "Why is the sky blue?"

One graph gives two programs: prefill reads the prompt in chunks, and decode makes one token at a
time. The keys and values are states, and both requests are bound to the same tensors. A run writes
only its own rows, so the cache is never copied.
"""

import argparse
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import aneext
from aneext.graph import Value

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
CONTEXT = 256  # A multiple of the chunk, so that a padded last chunk fits.
CHUNK = 32
STDERR = Console(stderr=True)


def load_weights(path: str) -> dict[str, NDArray[np.float16]]:
    weights = {}
    tensors = safetensors.deserialize(Path(path).read_bytes())
    for name, tensor in track(tensors, "Reading weights", console=STDERR, transient=True):
        if tensor["dtype"] == "BF16":  # NumPy lacks it. It is the upper half of a float32.
            bits = np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16
            values = bits.view(np.float32)
        else:
            values = np.frombuffer(tensor["data"], {"F16": "f2", "F32": "f4"}[tensor["dtype"]])
        weights[name] = values.astype(np.float16).reshape(tensor["shape"])
    return weights


def build_decoder(config: dict[str, Any], weights: dict[str, NDArray[np.float16]]) -> aneext.Graph:
    """Takes a run of tokens and their positions, and gives the logits after the last."""
    heads, groups = config["num_attention_heads"], config["num_key_value_heads"]
    depth = config["hidden_size"] // heads
    g = aneext.Graph()
    tokens, positions = (g.input(name, ("length",), "int32") for name in ("tokens", "positions"))

    speeds = config["rope_theta"] ** (-np.arange(0, depth, 2) / depth)
    angles = np.outer(np.arange(CONTEXT), speeds)
    cos, sin = (g.constant(wave(angles), "float16")[positions] for wave in (np.cos, np.sin))
    mask = g.constant(np.where(np.tri(CONTEXT), 0, -1e4), "float16")[positions]
    begin = g.concat([[0], positions[:1], [0]], axis=0)
    end = g.concat([[groups], positions[-1:] + 1, [depth]], axis=0)

    def norm(x: Value, name: str) -> Any:
        return g.rms_norm(x, gamma=weights[f"{name}.weight"], epsilon=config["rms_norm_eps"])

    def project(x: Value, name: str) -> Any:
        return g.linear(x, weights[f"{name}.weight"])

    def by_head(x: Value, count: int) -> Value:
        return x.reshape(-1, count, depth).transpose(1, 0, 2)

    def rotate(x: Value) -> Any:
        return g.rotary_embedding(x, cos, sin)

    def remember(name: str, new: Value) -> Any:
        state = g.state(name, (groups, CONTEXT, depth))
        cache = g.slice_update(g.read_state(state), new, begin, end)
        g.write_state(state, cache)
        return cache

    def attend(x: Value, name: str) -> Any:
        query = rotate(by_head(project(x, f"{name}.q_proj"), heads))
        keys = remember(f"{name}.keys", rotate(by_head(project(x, f"{name}.k_proj"), groups)))
        values = remember(f"{name}.values", by_head(project(x, f"{name}.v_proj"), groups))
        mixed = g.attention(query[None], keys[None], values[None], mask)[0]
        return project(mixed.transpose(1, 0, 2).reshape(-1, heads * depth), f"{name}.o_proj")

    embedding = g.constant(weights["model.embed_tokens.weight"])
    x = embedding[tokens]
    for layer in range(config["num_hidden_layers"]):
        name = f"model.layers.{layer}"
        x += attend(norm(x, f"{name}.input_layernorm"), f"{name}.self_attn")
        y = norm(x, f"{name}.post_attention_layernorm")
        gated = g.silu(project(y, f"{name}.mlp.gate_proj")) * project(y, f"{name}.mlp.up_proj")
        x += project(gated, f"{name}.mlp.down_proj")
    logits = g.linear(norm(x[-1:], "model.norm"), weights.get("lm_head.weight", embedding))
    g.output("logits", logits.astype("float32"))
    return g


class Generator:
    def __init__(self, model: str = MODEL, device: str = "auto") -> None:
        config = json.loads(Path(hf_hub_download(model, "config.json")).read_text("utf-8"))
        # `build_decoder` would leave these out, and the text would be nonsense.
        extras = ("rope_scaling", "attention_bias", "mlp_bias")
        if config["model_type"] != "llama" or any(config.get(key) for key in extras):
            raise SystemExit(f"{model} must be a plain Llama, without {', '.join(extras)}")
        self.end_of_text = np.atleast_1d(config["eos_token_id"]).tolist()
        self.tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
        graph = build_decoder(config, load_weights(hf_hub_download(model, "model.safetensors")))
        any_length = aneext.compile(graph, device=device, allow_cpu=True)
        prefill, decode = (
            any_length.specialize({"tokens": (length,), "positions": (length,)})
            for length in track((CHUNK, 1), "Compiling", console=STDERR, transient=True)
        )
        self.prefill = prefill.request()
        self.decode = decode.request(bind=self.prefill.states)

    def continuation(self, prompt: Sequence[int]) -> Iterator[int]:
        """Tokens until the text ends or the context is full."""
        *known, token = prompt
        for start in range(0, len(known), CHUNK):
            # What the padding leaves in the cache is masked until decode overwrites it.
            chunk = known[start : start + CHUNK]
            self.prefill.inputs["tokens"][...] = chunk + [0] * (CHUNK - len(chunk))
            self.prefill.inputs["positions"][...] = np.arange(start, start + CHUNK)
            self.prefill.run()
        for position in range(len(known), CONTEXT):
            self.decode.inputs["tokens"][...] = token
            self.decode.inputs["positions"][...] = position
            self.decode.run()
            token = int(np.argmax(self.decode.outputs["logits"]))
            if token in self.end_of_text:
                return
            yield token


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=32, help="the most to generate")
    parser.add_argument("--model", default=MODEL, help="a Hugging Face name")
    parser.add_argument("--device", default="auto", choices=["auto", "ane", "cpu"])
    options = parser.parse_args()

    generator = Generator(options.model, options.device)
    prompt = generator.tokenizer.encode(CHAT.format(options.prompt)).ids
    if len(prompt) > CONTEXT:
        parser.error(f"the prompt has {len(prompt)} tokens, and the context holds {CONTEXT}")
    text = DecodeStream()
    for token in itertools.islice(generator.continuation(prompt), options.tokens):
        print(text.step(generator.tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
