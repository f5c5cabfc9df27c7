"""The emulation against the large products that were recorded on real engines."""

import pytest

from recorded_outputs import fingerprints


@pytest.mark.parametrize("name", ["linear_256x4096x4096", "square_2048", "square_4096"])
def test_recorded_fingerprints(name):
    emulated, recorded = fingerprints(name)
    assert emulated == pytest.approx(recorded, rel=1e-12, abs=0)
