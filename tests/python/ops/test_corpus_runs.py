"""Every real program runs to finite outputs, with synthetic weights where it has none."""

import math
import re

import numpy as np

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
