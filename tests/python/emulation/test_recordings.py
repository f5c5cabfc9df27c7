"""The emulation against what real engines computed."""

import numpy as np
import pytest

from recorded_outputs import fingerprints, records, run_record, share_of_equal_values


@pytest.mark.parametrize("name", ["two_convs", "flat_ffn", "flat_ffn_backward"])
def test_recorded_tensors(name):
    assert share_of_equal_values(name) == 1


@pytest.mark.parametrize(("name", "share"), [("flat_attention", 0.99), ("attention", 0.6)])
def test_recorded_attention(name, share):
    # Softmax's reciprocal can be off in its last bit, which changes most of that query's values.
    assert share_of_equal_values(name) > share


@pytest.mark.parametrize(
    ("name", "digits"),
    [
        ("linear_64x256x256", 12),
        ("square_512", 12),
        ("conv_single", 12),
        ("relu_64x4096", 12),
        ("sum_64x4096", 12),
        ("sum_256x4096", 12),
        # The recorded references are in fp32, and differ between machines from the eighth digit.
        ("gelu_64x4096", 7),
        ("gelu_256x4096", 7),
        ("softmax_64x4096", 1),
        ("softmax_256x4096", 1),
    ],
)
def test_recorded_fingerprints(name, digits):
    emulated, recorded = fingerprints(name)
    assert emulated == pytest.approx(recorded, rel=10.0**-digits, abs=0)


def test_recorded_points():
    assert len(records("points")) == 7
    for name, record in records("points").items():
        for chip in record["chips"]:
            got = run_record(record, chip, {"x": record["x"]}).ravel()
            assert got.tolist() == np.array(record["y"], float).tolist(), (name, chip)
