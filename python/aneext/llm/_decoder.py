"""The decoder, as two graphs: the body, which keeps the cache, and the head, which gives logits."""

from __future__ import annotations

import numpy as np

from .._core import Module
from ..graph._arrays import Array
from ..graph._builder import Builder
from ..graph._origin import Origin
from ..graph._value import Value
from ._architecture import EMBEDDING, HEAD, Architecture, Layer
from ._store import Store

# A surface's rows are padded to this many halves. The CPU shares one only if none needs padding.
_ROW = 32


def cache_shapes(architecture: Architecture, capacity: int) -> dict[str, tuple[int, ...]]:
    shape = (architecture.key_heads, capacity, _padded_depth(architecture))
    indices = range(len(architecture.layers))
    return {f"{kind}_{index}": shape for index in indices for kind in ("keys", "values")}


class Rotation:
    """Gives the body's input `rotation`. The angles need fp32, so they are the host's work."""

    def __init__(self, architecture: Architecture) -> None:
        rotaries = architecture.rotaries
        self._short_length = max(rotary.short_length for rotary in rotaries)
        short = [x for rotary in rotaries for x in rotary.frequencies]
        long = [x for rotary in rotaries for x in rotary.long_frequencies or rotary.frequencies]
        self._frequencies = np.array([short, long], np.float32)
        self._gains = np.array([r.gain for r in rotaries for _ in r.frequencies] * 2, np.float32)
        self.width = len(self._gains)
        self._kept = 0, False, np.empty((0, self.width), np.float32)

    def is_long(self, length: int) -> bool:
        """Whether a text of this length has LongRoPE's other frequencies, at every position."""
        return 0 < self._short_length < length

    def rows(self, first: int, end: int, is_long: bool) -> Array:
        """The cosines, and then the sines, for each position."""
        start, was_long, table = self._kept
        if was_long != is_long or first < start or end > start + len(table):
            # With the next steps' rows, which then cost no call of NumPy's.
            positions = np.arange(start := first, end + 64, dtype=np.float32)
            angles = positions[:, None] * self._frequencies[int(is_long)]
            table = np.concatenate([np.cos(angles), np.sin(angles)], 1) * self._gains
            self._kept = start, is_long, table
        return table[first - start : end - start]


def build_body(store: Store) -> Module:
    """From `length` tokens at the positions from `start` to what the head reads for each."""
    return _Body(store).module()


def build_head(store: Store) -> Module:
    g = _Weighted(store)
    hidden = g.input("hidden", ("length", store.architecture.width), "float32")
    logits = g.project(hidden, HEAD.removesuffix(".weight"))
    if cap := store.architecture.logit_cap:
        logits = g.tanh(logits / cap) * cap
    g.output("logits", logits)
    return g.to_module()


def _padded_depth(architecture: Architecture) -> int:
    return architecture.depth + -architecture.depth % _ROW


class _Weighted(Builder):
    """A builder that knows the model's weights by name."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        self.architecture = store.architecture
        self.origin = Origin("", 0)

    def weight(self, name: str) -> Value:
        parts = {part: self.wrap(value) for part, value in self._store.constants(name).items()}
        parts.pop("gains", None)
        if len(parts) == 1:
            return parts["data"]
        kind = "constexpr_lut_to_dense" if "lut" in parts else "constexpr_blockwise_shift_scale"
        return self.call(kind, [], parts)[0]

    def project(self, x: Value, name: str) -> Value:
        if gains := self._store.constants(f"{name}.weight").get("gains"):
            x *= self.wrap(gains)
        is_biased = name.rpartition(".")[2] in self.architecture.biased
        bias = self.weight(f"{name}.bias") if is_biased else None
        return self.linear(x, self.weight(f"{name}.weight"), bias, name=name)

    def normalize(self, x: Value, name: str) -> Value:
        gamma = self.weight(f"{name}.weight")
        return self.rms_norm(x, gamma=gamma, epsilon=self.architecture.epsilon, name=name)


class _Body(_Weighted):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        architecture = self.architecture
        self._depth = _padded_depth(architecture)
        self._tokens = self.input("tokens", ("length",), "int32")
        start = self.input("start", (1,), "int32")
        width = Rotation(architecture).width
        rotation = self.input("rotation", ("length", width), "float32")
        self._cache = {
            name: self.input(name, (groups, "capacity", depth), "float16", is_state=True)
            for name, (groups, _, depth) in cache_shapes(architecture, 0).items()
        }

        self._turns: list[tuple[Value, Value]] = []
        first = 0
        for rotary in architecture.rotaries:
            end = first + len(rotary.frequencies)
            sines = rotation[:, width // 2 + first : width // 2 + end]
            self._turns.append((rotation[:, first:end], sines))
            first = end

        length = self.shape(self._tokens)
        self._begin = self.concat([[0], start, [0]], axis=0)
        self._end = self.concat([[architecture.key_heads], start + length, [self._depth]], axis=0)
        capacity = self.shape(self.read_state(self._cache["keys_0"]))[1]
        queries = (self.range_1d(start=0, end=length[0], step=1) + start)[:, None]
        keys = self.range_1d(start=0, end=capacity, step=1)[None]
        causal = keys <= queries
        self._masks = {
            window: causal if window is None else self.logical_and(causal, keys > queries - window)
            for window in dict.fromkeys(layer.window for layer in architecture.layers)
        }

    def module(self) -> Module:
        architecture = self.architecture
        x = self.gather(self.weight(EMBEDDING), self._tokens).astype("float32")
        if architecture.embedding_gain != 1:
            x *= architecture.embedding_gain
        for index, layer in enumerate(architecture.layers):
            name = f"layers.{index}"
            y = self._attend(self.normalize(x, f"{name}.attention_norm"), index, layer)
            x += self._finish(y, f"{name}.attention_output_norm")
            y = self._mlp(self.normalize(x, f"{name}.mlp_norm"), name)
            x += self._finish(y, f"{name}.mlp_output_norm")
        self.output("hidden", self.normalize(x, "norm"))
        return self.to_module()

    def _finish(self, y: Value, norm: str) -> Value:
        return self.normalize(y, norm) if self.architecture.has_output_norms else y

    def _mlp(self, x: Value, name: str) -> Value:
        gate, activation = self.project(x, f"{name}.gate_proj"), self.architecture.activation
        if activation == "silu":
            gate = self.silu(gate)
        else:
            gate = self.gelu(gate, "EXACT" if activation == "gelu" else "TANH_APPROXIMATION")
        return self.project(gate * self.project(x, f"{name}.up_proj"), f"{name}.down_proj")

    def _attend(self, x: Value, index: int, layer: Layer) -> Value:
        architecture, name = self.architecture, f"layers.{index}"
        depth = architecture.depth

        def heads(kind: str, count: int) -> Value:
            y = self.project(x, f"{name}.{kind}_proj").reshape(-1, count, depth)
            if kind != "v" and architecture.has_head_norms:
                y = self.normalize(y, f"{name}.{kind}_norm")
            y = y.transpose(1, 0, 2)
            if kind != "v":
                y = self.rotary_embedding(y, *self._turns[layer.rotary])
            if kind == "k" and "k_proj" in architecture.biased and not architecture.has_head_norms:
                y -= self._typical_key(name, layer)
            return y if depth == self._depth else self.pad(y, [0, self._depth - depth])

        query = heads("q", architecture.heads)[None]
        keys = self._remember(f"keys_{index}", heads("k", architecture.key_heads))
        values = self._remember(f"values_{index}", heads("v", architecture.key_heads))
        mask = self._masks[layer.window]
        mixed = self.attention(query, keys, values, mask, architecture.attention_scale)[0]
        mixed = (mixed if depth == self._depth else mixed[:, :, :depth]).transpose(1, 0, 2)
        return self.project(mixed.reshape(-1, architecture.heads * depth), f"{name}.o_proj")

    def _typical_key(self, name: str, layer: Layer) -> Value:
        """Beside Qwen2's biases, fp16 would round its keys away. Softmax ignores a shift."""
        bias = self.weight(f"{name}.k_proj.bias").reshape(self.architecture.key_heads, 1, -1)
        angles = np.outer(np.arange(1024), self.architecture.rotaries[layer.rotary].frequencies)
        turns = (wave(angles).mean(0, keepdims=True).astype("f4") for wave in (np.cos, np.sin))
        return self.rotary_embedding(bias.astype("float32"), *turns)

    def _remember(self, name: str, new: Value) -> Value:
        state = self._cache[name]
        rows = new.astype("float16")
        updated = self.slice_update(self.read_state(state), rows, self._begin, self._end)
        self.call("write_state", [state, updated])
        return updated.astype("float32")[None]
