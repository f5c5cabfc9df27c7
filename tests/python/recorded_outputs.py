"""Runs the programs whose outputs others recorded on real engines, as they are written."""

import functools
import json
import re

import numpy as np
import torch

import aneext
from mil_text import blob_file
from shared_files import shared

_WEIGHT = re.compile(
    r'tensor<fp16, \[([\d, ]+)\]>\(BLOBFILE\(path ?= ?string\("([^"]*/(\w+)\.bin)"\)'
)


@functools.cache
def records(kind):
    lines = shared(f"recordings/{kind}.jsonl").read_text().splitlines()
    return {record["id"]: record for record in map(json.loads, lines)}


def run_record(record, chip, arrays):
    weights = {}
    for shape, path, name in _WEIGHT.findall(record["mil"]):
        values = (
            arrays[name] if name in arrays else np.full(json.loads(f"[{shape}]"), record["fill"])
        )
        weights[path] = blob_file(values.astype(np.float16))
    program = aneext.compile(record["mil"], weights=weights, emulate=chip, verbatim=True)
    assert [each.reason.startswith(f"emulates the {chip}") for each in program.placement] == [True]
    (port,) = program.inputs.values()
    return program(np.asarray(arrays["x"]).astype(port.dtype).reshape(port.shape))


def share_of_equal_values(name):
    record = records("tensors")[name]
    with np.load(shared(f"recordings/tensors/{name}.npz")) as arrays:
        expected = arrays["y"]
        return np.mean(
            run_record(record, record["chip"], arrays)[:, : expected.shape[1]] == expected
        )


def _draw(record):
    rng = np.random.default_rng(record["seed"])
    arrays = {}
    for draw in record["draws"]:
        values = rng.standard_normal(draw["shape"]).astype(np.float32)
        for step, number, dtype in draw["steps"]:
            apply = np.divide if step == "div" else np.multiply
            values = apply(values.astype(dtype), np.dtype(dtype).type(number))
        arrays[draw["name"]] = values
    return arrays | {"x": arrays["x"][: record.get("rows")]}


def _reference(kind, arrays):
    # The recorded sums were compared with NumPy's own, in fp32.
    if kind == "sum":
        return arrays["x"].sum(-1).astype(np.float64)
    x, *weights = (torch.from_numpy(array).double() for array in arrays.values())
    functional = torch.nn.functional
    return {
        "linear": lambda: x @ weights[0].T,
        "conv_relu": lambda: functional.conv2d(x, weights[0], padding=1).relu(),
        "relu": x.relu,
        "gelu": lambda: functional.gelu(x, approximate="tanh"),
        "softmax": lambda: x.softmax(-1),
    }[kind]().numpy()


def fingerprints(name):
    """By machine: the emulation's relative error, and the recorded one."""
    record = records("fingerprints")[name]
    arrays = _draw(record)
    exact = _reference(record["reference"], arrays).ravel()

    @functools.cache
    def error_on(chip):
        return np.linalg.norm(run_record(record, chip, arrays).ravel() - exact) / np.linalg.norm(
            exact
        )

    recorded = record["recorded"]
    return {machine: error_on(machine.split()[0]) for machine in recorded}, recorded
