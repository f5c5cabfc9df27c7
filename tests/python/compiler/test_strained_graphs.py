"""Graphs with inputs and weights from 1e-8 to 1e8, against NumPy in float64."""

from collections import Counter

import pytest

import aneext
from strained_graphs import TOLERANCE, StrainedGraph, guard_failure


def test_the_cpu_is_right_wherever_fp32_is_well_conditioned():
    errors = {}
    for seed in range(60):
        case = StrainedGraph.draw(seed)
        errors[seed] = case.error(aneext.compile(case.graph(), device="cpu", threads=1))
    judged = {seed: error for seed, error in errors.items() if error is not None}
    assert len(judged) >= 54
    assert {seed: error for seed, error in judged.items() if error > 0.002} == {}


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_the_guard_keeps_every_answer_right_as_inputs_grow_and_shrink(first):
    tally = Counter()
    for seed in range(first, first + 50):
        assert guard_failure(StrainedGraph.draw(seed), ("M1", "M4")[seed % 2], tally) is None, seed
    # Of 500 runs. Three inputs in five are strained on purpose.
    assert tally.total() >= 380
    assert tally["engine"] >= 0.55 * tally.total()


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_samples_make_graphs_right_on_other_inputs():
    """tests/models/test_many_strained_graphs.py has more."""
    on_engine = 0
    for seed in range(10):
        case = StrainedGraph.draw(seed)
        program = case.compile_with_samples(emulate=("M1", "M4")[seed % 2], threads=1)
        assert case.error(program) <= TOLERANCE, seed
        on_engine += any(part.reason.startswith("emulates") for part in program.placement)
    assert on_engine >= 8
