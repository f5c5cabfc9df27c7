"""Each engine segment reports its own strides, so two may disagree about a shared tensor."""

import numpy as np
import pytest

import aneext

RNG = np.random.default_rng(0)
W = (RNG.normal(size=(300, 300)) / 17).astype(np.float16)


def two_segments(dtype):
    """The second reads an input, a parameter, a state and a result that the first has too."""
    g = aneext.Graph()
    x, state = g.input("x", (64, 300), dtype), g.state("s", (64, 300), dtype)
    shared = (x, g.parameter("p", np.zeros((64, 300), dtype)), old := g.read_state(state))
    first = g.linear(shared[0] + shared[1] + shared[2], W.astype(dtype))
    flipped = g.gather(first, g.input("order", (64,), "int32"), axis=0)
    y = g.linear(flipped + first + shared[0] + shared[1] + shared[2], W.astype(dtype))
    g.write_state(state, g.slice_update(old, y[:2], [0, 0], [2, 300]))
    g.output("first", first)
    g.output("y", y)
    return g


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_tensor_is_rearranged_for_the_second_segment(double, dtype):
    double.inject("wider_rows")
    program = aneext.compile(two_segments(dtype), device="ane", allow_cpu=True)
    assert [segment.device for segment in program.placement] == ["ane", "cpu", "ane"]
    x, order = RNG.normal(size=(64, 300)).astype(dtype), np.arange(64)[::-1]
    stages = [e.kind for e in program.profile({"x": x, "order": order}).entries if e.kind != "op"]
    assert stages[stages.index("segment") + 2] == "conversion"

    def expected(state, p):
        first = (x + p + state) @ W.T.astype(float)
        return first, (first[order] + first + x + p + state) @ W.T.astype(float)

    request, state = program.request(), np.zeros(x.shape)
    request.inputs["x"][...], request.inputs["order"][...] = x, order
    with program.queue() as queue:
        for p in (0, 0.5, -1):
            program.set_parameters({"p": np.full(x.shape, p)})
            np.testing.assert_allclose(program(x, order), expected(0, p), atol=0.03)
            queue.submit(request).result()
            outputs = [np.asarray(tensor) for tensor in request.outputs.values()]
            np.testing.assert_allclose(outputs, expected(state, p), atol=0.1)
            state[:2] = outputs[1][:2]
