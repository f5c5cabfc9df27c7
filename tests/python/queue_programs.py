"""Programs and values for the queue's tests."""

import time

import numpy as np

import aneext
from mil_text import program

SHAPE = (1, 4, 1, 32)
TYPE = "tensor<fp16, [1, 4, 1, 32]>"
SEGMENT_SHAPE = (1, 4, 256, 256)
"""A smaller segment would not be worth sending to the engine."""
PATIENCE = 30
"""Seconds: long enough for anything that is going to happen, on a busy machine."""

DOUBLING = program(f"{TYPE} y = add(x = x, y = x);", params=f"{TYPE} x")


def doubling(device, **options):
    return aneext.compile(DOUBLING, device=device, **options)


def sum_and_difference(device):
    body = f"{TYPE} y = add(x = a, y = b);\n{TYPE} z = sub(x = a, y = b);"
    return aneext.compile(program(body, f"{TYPE} a, {TYPE} b", "y, z"), device=device)


def three_segments():
    """`2 * x[:, i] + x`, of which the gather runs on the CPU and each sum on the engine."""
    big = f"tensor<fp16, {list(SEGMENT_SHAPE)}>"
    text = program(
        f"{big} a = add(x = x, y = x);\n"
        f"{big} b = gather(x = a, indices = i, axis = int32(1), validate_indices = bool(true));\n"
        f"{big} y = add(x = b, y = x);",
        f"{big} x, tensor<int32, [4]> i",
    )
    return aneext.compile(text, device="ane", allow_cpu=True)


def full(value):
    return np.full(SHAPE, value, np.float16)


def value_of(tensor):
    """The one value that a tensor holds throughout."""
    (value,) = np.unique(np.asarray(tensor))
    return float(value)


def request_of(program, x, **options):
    request = program.request(**options)
    request.inputs["x"][...] = x
    return request


def eventually(condition):
    until = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < until
        time.sleep(0.001)
