"""Runs the main job with whichever aneext is installed. It needs nothing but NumPy."""

import numpy as np

import aneext

rng = np.random.default_rng(0)
weight = (rng.standard_normal((24, 40)) / 8).astype(np.float16)
batch = rng.standard_normal((3, 40)).astype(np.float16)
expected = np.maximum(batch.astype(np.float32) @ weight.T.astype(np.float32), 0)

graph = aneext.Graph()
graph.output("y", graph.relu(graph.linear(graph.input("x", batch.shape, "float16"), weight=weight)))
with aneext.compile(graph) as program, program.queue() as queue:
    for result in (program(batch), queue.submit(batch).result()):
        np.testing.assert_allclose(result, expected, atol=1e-2)
    print(f"aneext at {aneext.__file__} gives the right answers on the {program.device}")

if not aneext.is_available():
    try:
        aneext.compile(graph, device="ane")
    except aneext.DeviceError as error:
        print(error)
    else:
        raise SystemExit('device="ane" compiled with no engine')
