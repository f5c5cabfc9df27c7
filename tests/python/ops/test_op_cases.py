"""The cases recorded from coremltools' own op tests."""

import json
import tarfile

import numpy as np
import pytest

import aneext
from shared_files import needs_shared, shared

pytestmark = needs_shared
CASE_COUNT = 1094


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("op-cases")
    with tarfile.open(shared("op-cases.tar.xz")) as archive:
        for member in archive:
            if member.isfile():
                path = folder / member.name
                assert path.resolve().is_relative_to(folder.resolve())
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(archive.extractfile(member).read())
    return sorted(path.parent for path in folder.rglob("case.json"))


def mismatch(folder):
    """What is wrong with our outputs, or None."""
    case = json.loads((folder / "case.json").read_text())
    tolerance = {key: case[key] if case["precision"] == "fp32" else 2e-2 for key in ("atol", "rtol")}
    with np.load(folder / "inputs.npz") as given, np.load(folder / "expected.npz") as stored:
        inputs, expected = dict(given), dict(stored)
    assert expected
    with aneext.compile(folder / "model.mlpackage", device="cpu", threads=1) as program:
        outputs = program.run(inputs)
    for name, want in expected.items():
        got = outputs[name]
        if got.shape != want.shape:
            return f"{name} has shape {got.shape}, not {want.shape}"
        if not np.allclose(got.astype(np.float64), want.astype(np.float64), **tolerance):
            return f"{name} is {got.ravel()[:8]}, not {want.ravel()[:8]}"
    return None
