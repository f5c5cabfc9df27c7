"""Programs and values for the queue's tests."""

import time

import numpy as np

import aneext
from mil_text import program

SHAPE = (1, 4, 1, 32)
TYPE = "tensor<fp16, [1, 4, 1, 32]>"
PATIENCE = 30
"""Seconds: long enough for anything that is going to happen, on a busy machine."""

DOUBLING = program(f"{TYPE} y = add(x = x, y = x);", params=f"{TYPE} x")


def doubling(device, **options):
    return aneext.compile(DOUBLING, device=device, **options)


def sum_and_difference(device):
    body = f"{TYPE} y = add(x = a, y = b);\n{TYPE} z = sub(x = a, y = b);"
    return aneext.compile(program(body, f"{TYPE} a, {TYPE} b", "y, z"), device=device)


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
