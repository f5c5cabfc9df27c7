"""Random nodes. Where ONNX Runtime and ONNX's reference agree, aneext agrees or names a limit.

ANEEXT_RANDOM_NODES=500 makes a long run, of that many cases for each op.
"""

import os
import re
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import aneext
from onnx_models import onnx_runtime, save
from random_onnx import RECIPES, random_node

CASES = int(os.environ.get("ANEEXT_RANDOM_NODES", "6"))

# The refusals that the manual states, by the ops that may give them.
LIMITS = {
    "does not fit in int32": "Cast CastLike Einsum Pow ReduceProd Shrink Sub",
    r'input "x\d": the value .* does not fit int32': "Slice",
    "must have a fixed size; give shapes=": "AveragePool ConvTranspose LpPool MaxPool Squeeze",
}

pytestmark = pytest.mark.filterwarnings("ignore:.*will run in float32")


def matches(got, expected, slack=1):
    if [np.shape(x) for x in got] != [x.shape for x in expected]:
        return False
    for x, y in zip(got, expected, strict=True):
        if y.dtype.kind != "f":
            if not np.array_equal(x, y):
                return False
            continue
        tolerance = slack * (2e-3 if y.dtype == "float16" else 2e-5)
        peak = float(np.abs(y[np.isfinite(y)]).max(initial=1))
        if not np.allclose(x, y, tolerance, tolerance * min(peak, 10), equal_nan=True):
            return False
    return True


def agreed_answer(model, feed):
    """None if an oracle fails, as each does for many valid nodes, or if the two differ."""
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            reference = ReferenceEvaluator(model).run(None, feed)
            expected = onnx_runtime(model, feed)
            return expected if matches(reference, expected) else None
    except Exception:
        return None


def fault(op, model, feed, expected, folder):
    """Empty if aneext gives the answer, and None if it refuses by a limit."""
    try:
        program = aneext.compile(save(model, folder), device="cpu", threads=1)
        got = list(program.run(feed).values())
    except aneext.Error as error:
        is_stated = any(op in ops.split() and re.search(s, str(error)) for s, ops in LIMITS.items())
        return None if is_stated else str(error)
    return "" if matches(got, expected, slack=2) else f"gives {got}, not {expected}"


def test_random_nodes_agree_with_both_oracles(tmp_path):
    faults, passed = [], Counter()
    for op in RECIPES:
        # Each op gets its share of cases that have an answer, however many an oracle fails.
        seeds, judged = iter(range(20 * CASES)), 0
        while judged < CASES and (seed := next(seeds, None)) is not None:
            model, feed = random_node(op, seed)
            if (expected := agreed_answer(model, feed)) is None:
                continue
            judged += 1
            found = fault(op, model, feed, expected, tmp_path)
            passed[op] += found == ""
            if found:
                faults.append(f"{op}, seed {seed}: {found}\n{onnx.printer.to_text(model)}\n{feed}")
    print(f"{passed.total()} of {CASES * len(RECIPES)} cases of {len(RECIPES)} ops agree")
    assert not faults, "\n\n".join(faults[:10])
    assert [op for op in RECIPES if passed[op] < CASES / 2] == []
    assert passed.total() >= 0.95 * CASES * len(RECIPES)
