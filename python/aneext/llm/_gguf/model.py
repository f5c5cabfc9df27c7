"""A GGUF file as a `Checkpoint`: its tensors under our names, with their rows in our order."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterator, Mapping

import numpy as np

from ..._errors import CompileError
from ...graph._arrays import Array
from .._architecture import EMBEDDING, HEAD, MAX_SIZE, Architecture
from .._checkpoint import Blocks, Checkpoint, Weight, checked
from .architecture import FAMILIES, ROTARY_TENSORS, read_architecture
from .blocks import tensor_weight
from .file import GgufFile
from .header import refuse

# From our names to the file's.
_OUTER_NAMES = {
    EMBEDDING: "token_embd.weight",
    "norm.weight": "output_norm.weight",
    HEAD: "output.weight",
}
_PROJECTIONS = {
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "gate_proj": "ffn_gate",
    "up_proj": "ffn_up",
    "down_proj": "ffn_down",
}
_LAYER_NAMES = _PROJECTIONS | {
    "attention_norm": "attn_norm",
    "mlp_norm": "ffn_norm",
    "q_norm": "attn_q_norm",
    "k_norm": "attn_k_norm",
    "attention_output_norm": "post_attention_norm",
    "mlp_output_norm": "post_ffw_norm",
}


def read_checkpoint(file: GgufFile) -> Checkpoint:
    """Reads the rotary embedding's tensors, and leaves the weights in the file."""
    family = _family(file)
    tensors = {name: tensor_weight(file, name) for name in file.tensors}
    divisors = {
        name: _vector(file, tensors.pop(name))
        for name in ROTARY_TENSORS.get(family, ())
        if name in tensors
    }
    try:
        names = _FileNames(family, tensors)
        architecture = read_architecture(
            family, file.metadata, _vocabulary(tensors), names.biased(), divisors
        )
        checkpoint = checked(architecture, dict(_weights(architecture, names, tensors)), names.of)
    except CompileError as error:
        refuse(file.path, str(error))
    if family != "llama":
        return checkpoint
    weights = {
        name: _unpaired(weight, architecture.depth) if re.search(r"\.[qk]_proj\.", name) else weight
        for name, weight in checkpoint.weights.items()
    }
    return Checkpoint(architecture, weights)


def _family(file: GgufFile) -> str:
    kind = file.metadata.get("general.type", "model")
    if kind != "model":
        refuse(file.path, f"its type is {reprlib.repr(kind)}, and not a language model")
    family = file.metadata.get("general.architecture")
    if family is None:
        refuse(file.path, "the setting 'general.architecture' is missing")
    if family not in FAMILIES:
        refuse(
            file.path,
            f"the architecture {reprlib.repr(family)} is not implemented; "
            f"aneext.llm has {', '.join(FAMILIES)}",
        )
    return str(family)


def _vector(file: GgufFile, weight: Weight) -> Array:
    if len(weight.shape) != 1 or weight.shape[0] > MAX_SIZE:
        refuse(file.path, f"the tensor {weight.name!r} cannot have the shape {weight.shape}")
    return np.asarray(weight.read(0, weight.shape[0]), np.float32)


def _vocabulary(tensors: Mapping[str, Weight]) -> int:
    """Most files have no key for it, and some have a key that counts padding which they lack."""
    name = _OUTER_NAMES[EMBEDDING]
    if name not in tensors:
        raise CompileError(f"the tensor {name!r} is missing")
    if not 0 < tensors[name].shape[0] <= MAX_SIZE:
        raise CompileError(f"the tensor {name!r} cannot have the shape {tensors[name].shape}")
    return tensors[name].shape[0]


class _FileNames:
    """Which tensor holds each of our weights. A fused one holds several, one after another."""

    def __init__(self, family: str, tensors: Mapping[str, Weight]) -> None:
        self._tensors = tensors
        self._layer = dict(_LAYER_NAMES)
        if "blk.0.attn_qkv.weight" in tensors:
            self._layer |= dict.fromkeys(("q_proj", "k_proj", "v_proj"), "attn_qkv")
        if family == "phi3":
            self._layer["gate_proj"] = "ffn_up"

    def of(self, name: str) -> str:
        if name in _OUTER_NAMES:
            return _OUTER_NAMES[name]
        _, index, part, suffix = name.split(".")
        return f"blk.{index}.{self._layer[part]}.{suffix}"

    def biased(self) -> tuple[str, ...]:
        return tuple(x for x in _PROJECTIONS if self.of(f"layers.0.{x}.bias") in self._tensors)


def _weights(
    architecture: Architecture, names: _FileNames, tensors: Mapping[str, Weight]
) -> Iterator[tuple[str, Weight]]:
    shapes = architecture.weight_shapes()
    parts: dict[str, list[str]] = {}
    for name in shapes:
        parts.setdefault(names.of(name), []).append(name)
    for tensor in tensors.values():
        if tensor.name not in parts:
            raise CompileError(f"the tensor {tensor.name!r} is not implemented for this model")
        ours = parts[tensor.name]
        shape = (sum(shapes[name][0] for name in ours), *shapes[ours[0]][1:])
        if tensor.shape != shape:
            raise CompileError(
                f"the tensor {tensor.name!r} has the shape {tensor.shape}, "
                f"and the model's settings give {shape}"
            )
        first = 0
        for name in ours:
            yield name, tensor.rows(first, shapes[name][0])
            first += shapes[name][0]


def _unpaired(weight: Weight, depth: int) -> Weight:
    """The file has a head's rotary pairs side by side, and we have them half a head apart."""

    def read(first: int, end: int) -> Array | Blocks:
        start = first - first % depth
        rows = weight.read(start, end + -end % depth)
        head, feature = np.divmod(np.arange(first, end) - start, depth)
        half, pair = np.divmod(feature, depth // 2)
        order = head * depth + 2 * pair + half
        if not isinstance(rows, Blocks):
            return np.asarray(rows[order])
        offsets = None if rows.offsets is None else rows.offsets[order]
        return Blocks(rows.dtype, rows.levels[order], rows.scales[order], offsets)

    return weight._replace(read=read)
