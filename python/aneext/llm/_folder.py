"""A folder of safetensors with their `config.json`, as `transformers` writes it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import CompileError, naming
from .._kinds import why_not
from ..graph._arrays import Array
from ._architecture import EMBEDDING, HEAD
from ._checkpoint import Checkpoint, Weight, checked
from ._config import Config
from ._text_files import read_json

CONFIG = "config.json"
INDEX = "model.safetensors.index.json"
WEIGHTS = "model.safetensors"

_FLOATS = ("F16", "BF16", "F32")
_PREFIXES = re.compile(r"^((language_model|model)\.)*")
_UNUSED = re.compile(r"(vision_tower|multi_modal_projector)\..*|.*rotary_emb\.inv_freq")
_NORMS = {"input_layernorm": "attention_norm", "post_attention_layernorm": "mlp_norm"}
_GEMMA_NORMS = _NORMS | {
    "post_attention_layernorm": "attention_output_norm",
    "pre_feedforward_layernorm": "mlp_norm",
    "post_feedforward_layernorm": "mlp_output_norm",
}
_FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}


def read_config(folder: Path) -> Config:
    values = read_json(folder / CONFIG)
    with naming(folder / CONFIG):
        return Config(values)


def shard_names(folder: Path) -> list[str]:
    """They need not exist."""
    if (folder / WEIGHTS).exists() or not (folder / INDEX).exists():
        return [WEIGHTS]
    places = read_json(folder / INDEX).get("weight_map")
    names = list(places.values()) if isinstance(places, dict) else []
    if not names or not all(isinstance(n, str) and re.fullmatch(r"[^/\0]+", n) for n in names):
        raise CompileError(f"{str(folder / INDEX)!r} must map each tensor to a file beside it")
    return sorted(set(names))


def shards(folder: Path) -> list[Path]:
    paths = [folder / name for name in shard_names(folder)]
    for path in paths:
        if path.is_file():
            continue
        if path.name != WEIGHTS:
            raise CompileError(f"the shard {path.name!r} is missing from {str(folder)!r}")
        raise CompileError(
            f"{str(folder)!r} has no {WEIGHTS}, nor an index of its shards; "
            "weights in PyTorch's pickles are not read"
        )
    return paths


def read_checkpoint(folder: Path) -> Checkpoint:
    config = read_config(folder)
    shapes = config.architecture.weight_shapes()
    norms = _GEMMA_NORMS if config.family == "gemma3_text" else _NORMS
    weights: dict[str, Weight] = {}
    reader = _Reader()
    stored = [weight for path in shards(folder) for weight in reader.weights_in(path)]
    with naming(folder):
        for weight in stored:
            name = _PREFIXES.sub("", weight.name)
            if _UNUSED.fullmatch(name):
                continue
            words = (norms.get(word, word) for word in name.split("."))
            name = ".".join(word for word in words if word not in ("self_attn", "mlp"))
            if config.family == "gemma3_text" and name.endswith("norm.weight"):
                weight = _plus_one(weight)
            for part, rows in _parts(name, weight, shapes).items():
                if weights.setdefault(part, rows) is not rows:
                    raise CompileError(f"the tensor {weight.name!r} comes twice")
        checkpoint = checked(config.architecture, weights, functools.partial(_spell, norms=norms))
        if HEAD not in weights and not config.is_tied:
            raise CompileError(f"the tensor {HEAD!r} is missing")
    if config.is_tied and HEAD in weights and _are_equal(weights[HEAD], weights[EMBEDDING]):
        del weights[HEAD]
    return checkpoint


class _Reader:
    """Keeps the last tensor. It maps no file, since one that shrank would kill the process."""

    def __init__(self) -> None:
        self._last: dict[tuple[Path, str], Array] = {}

    def weights_in(self, path: Path) -> Iterator[Weight]:
        with _opened(path) as file:
            for name in file.keys():  # noqa: SIM118
                tensor = file.get_slice(name)
                shape, dtype = tuple(tensor.get_shape()), tensor.get_dtype()
                if dtype not in _FLOATS and not _UNUSED.fullmatch(_PREFIXES.sub("", name)):
                    raise CompileError(
                        f"the tensor {name!r} is {dtype}, and not {', '.join(_FLOATS)}"
                    )
                yield Weight(name, shape, functools.partial(self._read, path, name, shape))

    def _read(self, path: Path, name: str, shape: tuple[int, ...], first: int, end: int) -> Array:
        if (path, name) not in self._last:
            self._last.clear()
            with _opened(path) as file:
                if (tensor := file.get_tensor(name)).shape != shape:
                    raise CompileError("it changed while it was being read")
            self._last[path, name] = tensor
        rows = self._last[path, name][first:end]
        return rows.astype(np.float16 if rows.dtype == np.float16 else np.float32)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import ml_dtypes  # noqa: F401  # It gives NumPy bfloat16.
    import safetensors

    opener: Any = safetensors.safe_open
    with naming(path):
        try:
            with opener(path, "numpy", backend="pread") as file:
                yield file
        except safetensors.SafetensorError as error:
            damaged = f"it is cut short, or no safetensors file ({error})"
            raise CompileError(why_not("safetensors", path, damaged)) from None
        except OSError as error:
            raise CompileError(str(error)) from None


def _plus_one(weight: Weight) -> Weight:
    return weight._replace(read=lambda first, end: np.asarray(weight.read(first, end), "f4") + 1)


def _parts(name: str, weight: Weight, shapes: dict[str, tuple[int, ...]]) -> dict[str, Weight]:
    """Phi-3 keeps several projections in one matrix."""
    for fused, projections in _FUSED.items():
        names = [name.replace(fused, projection) for projection in projections]
        if fused in name and all(part in shapes for part in names):
            counts = [shapes[part][0] for part in names]
            if weight.shape[:1] != (sum(counts),):
                raise CompileError(f"the tensor {weight.name!r} must have {sum(counts)} rows")
            return {part: weight.rows(sum(counts[:i]), counts[i]) for i, part in enumerate(names)}
    return {name: weight}


def _spell(name: str, norms: dict[str, str]) -> str:
    name = re.sub(r"\.([qkvo]_)", r".self_attn.\1", re.sub(r"\.(gate|up|down)_", r".mlp.\1_", name))
    theirs = {ours: spelled for spelled, ours in norms.items()}
    return ".".join(["model", *(theirs.get(word, word) for word in name.split("."))])


def _are_equal(a: Weight, b: Weight) -> bool:
    """By digests, so that one tensor at a time is in memory."""

    def digest(weight: Weight) -> bytes:
        state = hashlib.sha256()
        for first, end in weight.slabs():
            state.update(np.asarray(weight.read(first, end)).tobytes())
        return state.digest()

    return digest(a) == digest(b)
