"""Runs the hand-written corpus programs in NumPy, on synthetic weights. It shares nothing with
aneext, and knows only the ops that those programs use, as they use them."""

import ast
import re

import numpy as np

from mil_text import BLOB_CODES, blob_header, blob_record

_DTYPES = {"fp16": np.float16, "fp32": np.float32, "int8": np.int8}
_STATEMENT = re.compile(r"(\w+) = (\w+)\(([^;\[]*)\)\s*(\[[^;]*)?;")
_BLOB = re.compile(
    r'tensor<(\w+), (\[[\d, ]*\])>\(BLOBFILE\(path ?= ?string\("(.*?)"\).*?\((\d+)\)'
)


def _softmax(x, axis):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def _conv(x, weight, **_):
    assert weight.shape[2:] == (1, 1)
    return (weight[:, :, 0, 0] @ x.reshape(x.shape[1], -1)).reshape(1, -1, *x.shape[2:])


def _matmul(x, y, transpose_x, transpose_y):
    return (x.swapaxes(-1, -2) if transpose_x else x) @ (y.swapaxes(-1, -2) if transpose_y else y)


def _space_to_depth(x, block_size):
    n, c, h, w = x.shape
    blocks = x.reshape(n, c, h // block_size, block_size, w // block_size, block_size)
    return blocks.transpose(0, 3, 5, 1, 2, 4).reshape(n, -1, h // block_size, w // block_size)


_OPS = {
    "add": lambda x, y: x + y,
    "cast": lambda x, dtype: x,
    "concat": lambda values, axis, interleave: np.concatenate(values, axis),
    "conv": _conv,
    "dequantize": lambda input, scale: input * scale,
    "matmul": _matmul,
    "mul": lambda x, y: x * y,
    "pow": lambda x, y: x**y,
    "quantize": lambda input, scale, output_dtype: np.rint(input / scale).clip(-128, 127),
    "reduce_max": lambda x, axes, keep_dims: x.max(tuple(axes), keepdims=keep_dims),
    "reduce_sum": lambda x, axes, keep_dims: x.sum(tuple(axes), keepdims=keep_dims),
    "reshape": lambda x, shape: x.reshape(shape),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "slice_by_size": lambda x, begin, size: x[tuple(map(slice, begin, np.add(begin, size)))],
    "softmax": _softmax,
    "space_to_depth": _space_to_depth,
    "sub": lambda x, y: x - y,
    "transpose": lambda x, perm: x.transpose(perm),
}


def _literal(text):
    if text in ("true", "false"):
        return text == "true"
    return float.fromhex(text) if text.startswith("0x") else ast.literal_eval(text)


class NumpyProgram:
    def __init__(self, text, rng):
        self._text = re.sub(r"\s*=\s*", " = ", text[text.index("func main") :])
        self._rng = rng
        self._blobs = {}
        self.weights = {}
        for dtype, shape, path, offset in _BLOB.findall(self._text):
            self._add_blob(_DTYPES[dtype], ast.literal_eval(shape), path, int(offset))

    def _add_blob(self, dtype, shape, path, offset):
        """The scale keeps activations near 1, layer after layer."""
        if dtype is np.int8:
            array = self._rng.integers(-1, 2, shape, dtype)
        else:
            fan_in = shape[1] if shape[0] > 1 else 1
            array = (self._rng.standard_normal(shape, np.float32) / fan_in**0.5).astype(dtype)
        self._blobs[path, offset] = array
        earlier = self.weights.get(path, blob_header())[64:].ljust(offset - 64, b"\0")
        record = blob_record(BLOB_CODES[array.dtype.name], array.nbytes, offset + 64)
        count = sum(known == path for known, _ in self._blobs)
        self.weights[path] = blob_header(count) + earlier + record + array.tobytes()

    def _constant(self, attributes):
        if stored := _BLOB.search(attributes):
            array = self._blobs[stored[3], int(stored[4])].astype(np.float32)
            scale = re.search(r"scale = fp16\((.*?)\)", attributes)
            return array * _literal(scale[1]) if scale else array
        return _literal(re.search(r"val = [^(]*\((.*?)\)", attributes)[1])

    def run(self, inputs):
        values = {name: array.astype(np.float32) for name, array in inputs.items()}
        for name, kind, arguments, attributes in _STATEMENT.findall(self._text):
            if kind.startswith("const"):
                values[name] = self._constant(attributes)
                continue
            operands = {
                key: values[one] if one else [values[item] for item in re.findall(r"\w+", many)]
                for key, one, many in re.findall(r"(\w+) = (?:(\w+)|\((.*?)\))", arguments)
            }
            values[name] = _OPS[kind](**operands)
        results = re.findall(r"\w+", self._text.rsplit("->", 1)[1])
        return {name: values[name] for name in results}
