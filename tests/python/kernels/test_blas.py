"""The route that a Mac takes, with OpenBLAS for Accelerate."""

import os
import subprocess
import sys

SCRIPT = """
import numpy as np, aneext
assert ("BLAS" in aneext.devices()[1].description) == {uses_blas}
rng = np.random.default_rng(0)
shapes = (2, 32, 20, 30), (48, 32, 3, 3), (600, 48, 1, 1), (70, 600)
x, a, b, c = (rng.standard_normal(shape, np.float32) for shape in shapes)
g = aneext.Graph()
h = g.relu(g.conv(g.input("x", x.shape), a, bias=np.ones(48, "f4")))
g.output("y", g.linear(g.conv(h, b).transpose(0, 2, 3, 1), c))
patches = np.lib.stride_tricks.sliding_window_view(np.float64(x), (3, 3), (2, 3))
h = np.maximum(np.tensordot(patches, a, [(1, 4, 5), (1, 2, 3)]) + 1, 0)
expected = h @ b[:, :, 0, 0].T @ c.T
found = aneext.compile(g, device="cpu", threads=3)(x)
np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * abs(expected).max())
"""


def test_a_model_through_blas_and_without():
    for isa in ("blas", "portable"):
        command = [sys.executable, "-c", SCRIPT.format(uses_blas=isa == "blas")]
        subprocess.run(command, env=os.environ | {"ANEEXT_ISA": isa}, check=True)
