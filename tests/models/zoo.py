"""Real models, downloaded and converted on first use, with real inputs and PyTorch's outputs.

The cache is ~/.cache/aneext-test-models, or $ANEEXT_TEST_MODELS. It has a folder per model:

    mlpackage/model.mlpackage   onnx/model.onnx   inputs/inputs.npz   expected/expected.npz

`python tests/models/zoo.py NAME...` fills it ahead of time.
"""

import fcntl
import hashlib
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

CACHE = Path(os.environ.get("ANEEXT_TEST_MODELS", Path.home() / ".cache/aneext-test-models"))

# These come in both formats.
MODELS = [
    "minilm",
    "resnet50",
    "dinov2",
    "whisper-encoder",
    "whisper-decoder",
    "distilgpt2",
    "smollm2",
]
# These are packages only: the model that each comes from, and the form of its weights.
COMPRESSED = {f"minilm-{form}": ("minilm", form) for form in ("int8", "int4", "lut6")}
ONNX_ONLY = ["smollm2-decode"]
# With one that only the benchmarks use, and the peer of our own palettes.
_FORMS = {
    **COMPRESSED,
    "smollm2-decode-int4": ("smollm2-decode", "int4"),
    "minilm-kmeans4": ("minilm", "kmeans4"),
}


def cached(name, piece, file, write):
    """A piece appears whole or not at all, and only one process makes it."""
    folder = CACHE / name / piece
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with open(folder.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                import convert

                with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                    made = Path(scratch, piece)
                    made.mkdir()
                    write(convert, made / file)
                    made.rename(folder)
    return folder / file


def mlpackage(name):
    def write(convert, path):
        if name in _FORMS:
            base, form = _FORMS[name]
            convert.write_compressed(mlpackage(base), form, path)
        else:
            convert.write_mlpackage(name, path)

    return cached(name, "mlpackage", "model.mlpackage", write)


def onnx(name):
    return cached(name, "onnx", "model.onnx", lambda convert, path: convert.write_onnx(name, path))


def traced_onnx(name):
    """From PyTorch's older exporter, with a free batch."""
    return cached(
        name, "traced", "model.onnx", lambda convert, path: convert.write_traced_onnx(name, path)
    )


def inputs(name):
    """Arrays by input name. Text is padded, and its ids are int64."""
    base = _FORMS[name][0] if name in _FORMS else name
    path = cached(base, "inputs", "inputs.npz", lambda convert, to: convert.write_inputs(base, to))
    return dict(np.load(path))


def varied_inputs(name):
    """A hundred more, as a list of such dicts."""
    path = cached(name, "varied", "inputs.npz", lambda convert, to: convert.write_varied(name, to))
    arrays = dict(np.load(path))
    return [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]


def expected(name):
    """PyTorch's fp32 outputs by name; for a compressed model, on its weights expanded."""

    def write(convert, path):
        if name in _FORMS:
            base = _FORMS[name][0]
            convert.write_expected(base, path, convert.expanded_weights(base, mlpackage(name)))
        else:
            convert.write_expected(name, path)

    return dict(np.load(cached(name, "expected", "expected.npz", write)))


def answers(prompts):
    """What PyTorch's flan-t5-small makes of the prompts: see `convert.write_answers`."""

    def write(convert, path):
        convert.write_answers(prompts, path)

    piece = "answers-" + hashlib.sha256(repr(prompts).encode()).hexdigest()[:8]
    return dict(np.load(cached("flan-t5-decoder", piece, "answers.npz", write)))


def prepare(name):
    inputs(name)
    expected(name)
    if name not in ONNX_ONLY:
        mlpackage(name)
    if name not in _FORMS:
        onnx(name)


if __name__ == "__main__":
    for model in sys.argv[1:] or [*MODELS, *COMPRESSED, *ONNX_ONLY]:
        prepare(model)
        print("ready:", CACHE / model)
