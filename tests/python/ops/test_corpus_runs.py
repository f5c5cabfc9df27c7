"""Every real program runs to finite outputs, with synthetic weights where it has none."""

import math
import re

import numpy as np
import pytest

import aneext
from mil_text import BLOB_CODES, blob_header, blob_record
from shared_files import SHARED, needs_shared

pytestmark = needs_shared
FOLDERS = sorted(path.parent for path in SHARED.glob("corpus/*/model.mil"))
BLOB = re.compile(
    r'tensor<(\w+), \[([\d, ]*)\]>\(BLOBFILE\(path ?= ?[^"]*"([^"]+)"\), ?offset ?= ?[^(]*\((\d+)\)'
)


def synthetic(rng, dtype, shape):
    """Floats are positive, as variances must be, and small, so that sums do not grow."""
    count = math.prod(shape)
    if dtype.kind == "f":
        pattern = rng.uniform(0.5, 1, 1021) / max(math.prod(shape[1:]), 64)
    else:
        pattern = rng.integers(0, 2, 1021)
    return np.tile(pattern.astype(dtype), -(-count // 1021))[:count]


def synthetic_weights(text, rng):
    """Files with each record where the program looks for it. All the data follows the records."""
    records = {}
    for dtype, dims, path, offset in BLOB.findall(text):
        shape = tuple(int(dim) for dim in re.findall(r"\d+", dims))
        records.setdefault(path, {})[int(offset)] = (np.dtype(dtype.replace("fp", "float")), shape)
    files = {}
    for path, wanted in records.items():
        content = bytearray(max(wanted) + 64)
        content[:64] = blob_header(len(wanted))
        places = {}
        for offset, (dtype, shape) in wanted.items():
            if (dtype, shape) not in places:
                places[dtype, shape] = len(content)
                content += synthetic(rng, dtype, shape).tobytes()
            size = math.prod(shape) * dtype.itemsize
            record = blob_record(BLOB_CODES[dtype.name], size, places[dtype, shape])
            content[offset : offset + 64] = record
        files[path] = content
    return files


def load(folder, **options):
    if (folder / "weights").exists():
        return aneext.compile(folder, device="cpu", **options)
    text = (folder / "model.mil").read_text()
    weights = synthetic_weights(text, np.random.default_rng(0))
    return aneext.compile(text, weights=weights, device="cpu", **options)


def sample_inputs(program, free):
    rng = np.random.default_rng(1)
    inputs = {}
    for name, spec in program.inputs.items():
        shape = [free if dim is None else dim for dim in spec.shape]
        if np.dtype(spec.dtype).kind == "f":
            inputs[name] = rng.uniform(-1, 1, shape)
        else:
            inputs[name] = np.full(shape, free if name == "audio_length" else 1)
    return inputs


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_corpus_program_runs(folder):
    if folder.name == "minilm-enum":  # Its own constants hold NaN.
        shapes = {"input_ids": (1, 32), "attention_mask": (1, 32)}
        assert load(folder, shapes=shapes).outputs
        return
    for function in re.findall(r"func (\w+)<", (folder / "model.mil").read_text()):
        with load(folder, function=function) as program:
            outputs = program.run(sample_inputs(program, 16000 if "mel" in folder.name else 2))
        assert outputs
        for name, array in outputs.items():
            assert array.size > 0
            assert np.isfinite(array).all(), name
