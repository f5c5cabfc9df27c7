"""Random graphs mean the same after legalising and partitioning, and the double accepts them."""

import os
import subprocess
import sys

import numpy as np
import pytest

import random_graphs
from random_graphs import assert_close, compare_range


def test_on_the_engine(engine):
    assert compare_range(0, 200, device=engine, allow_cpu=True) > 0.75


@pytest.mark.parametrize(("chip", "first"), [("M1", 1000), ("M2", 2000), ("M5", 3000)])
def test_on_the_double_as_another_chip(double, chip, first):
    """A process learns its chip once."""
    done = subprocess.run(
        [sys.executable, random_graphs.__file__, str(first), "150"],
        env={**os.environ, "ANEEXT_DOUBLE_CHIP": chip},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) > 0.75


def test_under_emulation():
    compare_range(4000, 100, emulate="M3")


@pytest.mark.parametrize(
    ("got", "expected"),
    [(np.nan, np.nan), (np.inf, np.inf), (np.nan, 1), (1, np.inf), (1.02, 1), ([1, 1], 1)],
)
def test_the_comparison_can_fail(got, expected):
    with pytest.raises(AssertionError):
        assert_close(got, expected)
