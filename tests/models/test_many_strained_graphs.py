"""Graphs with inputs and weights from 1e-8 to 1e8, against NumPy in float64."""

from strained_graphs import SAMPLES, TOLERANCE, StrainedGraph

COUNT = 200


def test_samples_make_every_graph_right_on_them_and_most_on_other_inputs():
    """Samples cannot foresee a near tie of large scores, or the logarithm of a sum near 0."""
    judged = right = on_engine = 0
    for seed in range(COUNT):
        case = StrainedGraph.draw(seed)
        program = case.compile_with_samples(emulate=("M1", "M4")[seed % 2], threads=1)
        assert (case.error(program, SAMPLES) or 0) <= TOLERANCE, seed
        if (error := case.error(program)) is not None:
            judged += 1
            right += error <= TOLERANCE
            on_engine += any(part.reason.startswith("emulates") for part in program.placement)
    print(f"of {judged} graphs, {right} are right and {on_engine} use the engine")
    assert judged >= 0.9 * COUNT
    assert right >= 0.95 * judged
    assert on_engine >= 0.9 * judged
