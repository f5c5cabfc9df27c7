"""MiniLM as published for ONNX Runtime, with three buckets, on the double."""

import numpy as np
import onnxruntime
import pytest
from double import control
from huggingface_hub import hf_hub_download

import aneext

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.skipif(not control.is_requested(), reason="this test needs the test double")
def test_two_hundred_lengths_need_no_further_compile():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    session, double = onnxruntime.InferenceSession(path), control.Double()
    rng = np.random.default_rng(0)
    with aneext.compile(path, buckets={"sequence_length": (32, 128, 256)}, cache=False) as program:
        compiles = double.count("compiles")
        for length in rng.permutation(np.arange(2, 202)):
            ids = np.array([[101, *rng.integers(2000, 20000, length - 2), 102]])
            feed = {"input_ids": ids, "attention_mask": ids**0, "token_type_ids": ids * 0}
            got, (expected,) = program(**feed), session.run(None, feed)
            assert got.shape == expected.shape
            assert np.linalg.norm(got - expected) < 0.02 * np.linalg.norm(expected)
        assert (double.count("compiles"), program.stats.cpu_runs) == (compiles, 0)
        assert program.device == "ane"
