"""What any Mac can show, even a virtual one with no engine."""

import sys

import pytest

import aneext
from aneext import _core

pytestmark = pytest.mark.skipif(sys.platform != "darwin", reason="it needs Apple's framework")


def test_apples_selectors_have_the_encodings_that_we_expect():
    found = [check for check in _core.selector_checks() if check["found"]]
    assert any("evaluateWithModel" in check["method"] for check in found)
    assert [check for check in found if not check["ok"]] == []


def test_a_missing_engine_is_explained():
    g = aneext.Graph()
    g.output("y", g.relu(g.input("x", (1, 4), "float16")))
    if aneext.is_available():
        assert aneext.compile(g, device="ane")([[-1, 0, 1, 2]]).tolist() == [[0, 0, 1, 2]]
    else:
        with pytest.raises(aneext.DeviceError) as caught:
            aneext.compile(g, device="ane")
        assert aneext.devices()[0].reason in str(caught.value)
        assert aneext.compile(g).device == "cpu"
