import numpy as np
import pytest

import aneext
from oversized import OVERSIZED


@pytest.mark.parametrize("limit", OVERSIZED)
def test_input_past_a_limit_is_refused(limit):
    make, message = OVERSIZED[limit]
    with pytest.raises(aneext.Error, match=message):
        program = aneext.compile(make(), device="cpu")
        program(*(np.zeros(spec.shape, spec.dtype) for spec in program.inputs.values()))


@pytest.mark.parametrize(
    ("sizes", "message"),
    [(range(1, 34), "32 combinations"), ([0], "positive sizes"), ([2**31 - 1], "limit of 16 GiB")],
)
def test_buckets_past_a_limit_are_refused_in_a_manifest_too(sizes, message, tmp_path):
    g = aneext.Graph()
    g.output("y", g.relu(g.input("x", ("length", 8))))
    with pytest.raises(aneext.Error, match=message):
        aneext.compile(g, device="cpu", buckets={"length": list(sizes)})
    aneext.compile(g, device="cpu", buckets={"length": [7]}).save(tmp_path)
    manifest = tmp_path / "aneext.manifest"
    manifest.write_text(manifest.read_text().replace("[1]>([7])", f"[{len(sizes)}]>({[*sizes]})"))
    with pytest.raises(aneext.Error, match=message):
        aneext.compile(tmp_path, device="cpu")
