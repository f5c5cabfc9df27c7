"""Graphs with inputs and weights from 1e-8 to 1e8, against NumPy in float64."""

import aneext
from strained_graphs import StrainedGraph


def test_the_cpu_is_right_wherever_fp32_is_well_conditioned():
    errors = {}
    for seed in range(200):
        case = StrainedGraph.draw(seed)
        errors[seed] = case.error(aneext.compile(case.graph(), device="cpu", threads=1))
    judged = {seed: error for seed, error in errors.items() if error is not None}
    assert len(judged) >= 170
    assert {seed: error for seed, error in judged.items() if error > 0.002} == {}
