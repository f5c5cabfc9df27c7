"""The settings of the one decoder that covers every family, and the weights that they imply."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .._errors import CompileError

EMBEDDING = "embed_tokens.weight"
HEAD = "lm_head.weight"

MAX_LAYERS = 1024
MAX_SIZE = 1 << 22  # Of any axis of a weight.


@dataclass(frozen=True)
class Rotary:
    """A rotary embedding. Pair `i` is feature `i` of a head and feature `i + len(frequencies)`."""

    frequencies: tuple[float, ...]  # Radians for each position.
    gain: float = 1.0  # Of the cosines and sines.
    # LongRoPE: a text of more than `short_length` tokens has these frequencies throughout.
    long_frequencies: tuple[float, ...] = ()
    short_length: int = 0


@dataclass(frozen=True)
class Layer:
    rotary: int = 0  # An index into `Architecture.rotaries`.
    window: int | None = None  # The keys that a query sees, its own included.


@dataclass(frozen=True)
class Architecture:
    vocabulary: int
    width: int
    mlp_width: int
    heads: int
    key_heads: int
    depth: int  # Of a head.
    layers: tuple[Layer, ...]
    rotaries: tuple[Rotary, ...]
    max_context: int
    epsilon: float
    attention_scale: float
    activation: str = "silu"  # Or "gelu", or "gelu_tanh".
    biased: tuple[str, ...] = ()  # The projections that have a bias, such as "q_proj".
    has_head_norms: bool = False  # Of each head's queries and keys.
    has_output_norms: bool = False  # Of what attention and the MLP add to the residual stream.
    embedding_gain: float = 1.0
    logit_cap: float | None = None  # cap * tanh(logits / cap)

    def __post_init__(self) -> None:
        if self.heads % self.key_heads:
            raise CompileError(
                f"{self.heads} attention heads do not divide among {self.key_heads} key heads"
            )
        for rotary in self.rotaries:
            if not 0 < 2 * len(rotary.frequencies) <= self.depth:
                raise CompileError(
                    f"the rotary embedding turns {2 * len(rotary.frequencies)} features, "
                    f"and a head has {self.depth}"
                )

    @staticmethod
    def from_json(fields: dict[str, Any]) -> Architecture:
        """The reverse of `dataclasses.asdict` and JSON."""

        def frozen(entries: dict[str, Any]) -> dict[str, Any]:
            return {key: tuple(x) if isinstance(x, list) else x for key, x in entries.items()}

        layers = tuple(Layer(**layer) for layer in fields["layers"])
        rotaries = tuple(Rotary(**frozen(rotary)) for rotary in fields["rotaries"])
        return Architecture(**frozen(fields | {"layers": layers, "rotaries": rotaries}))

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """By our names. A norm's weight is its whole factor. Without `HEAD`, the head is tied."""
        queries, keys = self.heads * self.depth, self.key_heads * self.depth
        projections = {
            "q_proj": (queries, self.width),
            "k_proj": (keys, self.width),
            "v_proj": (keys, self.width),
            "o_proj": (self.width, queries),
            "gate_proj": (self.mlp_width, self.width),
            "up_proj": (self.mlp_width, self.width),
            "down_proj": (self.width, self.mlp_width),
        }
        norms = {"attention_norm": self.width, "mlp_norm": self.width}
        if self.has_head_norms:
            norms |= {"q_norm": self.depth, "k_norm": self.depth}
        if self.has_output_norms:
            norms |= {"attention_output_norm": self.width, "mlp_output_norm": self.width}
        layer: dict[str, tuple[int, ...]] = {f"{name}.weight": (n,) for name, n in norms.items()}
        layer |= {f"{name}.weight": shape for name, shape in projections.items()}
        layer |= {f"{name}.bias": projections[name][:1] for name in self.biased}
        shapes: dict[str, tuple[int, ...]] = {EMBEDDING: (self.vocabulary, self.width)}
        for index in range(len(self.layers)):
            shapes |= {f"layers.{index}.{name}": shape for name, shape in layer.items()}
        return shapes | {"norm.weight": (self.width,), HEAD: (self.vocabulary, self.width)}
