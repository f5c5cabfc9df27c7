"""Graphs with inputs and weights from 1e-8 to 1e8, against NumPy in float64."""

import warnings

import aneext
from strained_graphs import SAMPLES, TOLERANCE, StrainedGraph

COUNT = 200


def test_samples_make_every_graph_right_on_them_and_on_other_inputs():
    judged = suits_fp16 = on_engine = 0
    for seed in range(COUNT):
        case = StrainedGraph.draw(seed)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", aneext.PrecisionWarning)
            program = case.compile_with_samples(emulate=("M1", "M4")[seed % 2], threads=1)
            reasons = [part.reason for part in program.placement]
            assert (case.error(program, SAMPLES) or 0) <= TOLERANCE, seed
            assert program.stats.cpu_runs == 0, seed
            error = case.error(program)
        if error is None:
            continue
        assert error <= TOLERANCE, seed
        judged += 1
        # No scale lets fp16 tell apart two scores in the thousands.
        if not any("scores so large" in reason for reason in reasons):
            suits_fp16 += 1
            on_engine += any(reason.startswith("emulates") for reason in reasons)
    print(f"of {judged} graphs, {suits_fp16} suit fp16, and {on_engine} of those use the engine")
    assert judged >= 0.9 * COUNT
    assert suits_fp16 >= 0.8 * judged
    assert on_engine >= 0.9 * suits_fp16
