"""A hint to install something is a command that works as it is written."""

import re
import shlex
import sys
from pathlib import Path

import pytest
import tomllib

import aneext
import aneext.llm
from aneext._extras import EXTRAS
from regression import make_trainer

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DECLARED = PROJECT["optional-dependencies"]


def test_the_hints_know_every_extra():
    assert EXTRAS == DECLARED


@pytest.mark.parametrize(
    ("extra", "module", "name", "use"),
    [
        ("onnx", "onnx", "a.onnx", aneext.compile),
        ("onnx", "onnx", "a.onnx", aneext.compat.InferenceSession),
        ("mlpackage", "google.protobuf", "a.mlmodel", aneext.check),
        ("mlpackage", "google.protobuf", "a.mlmodel", aneext.compat.MLModel),
        ("torch", "torch", "a.pt2", aneext.compile),
        ("llm", "tokenizers", "a.gguf", aneext.llm.load),
        ("checkpoints", "safetensors", "a", lambda path: make_trainer().save(path)),
    ],
)
def test_a_missing_package_is_named_with_its_command(
    extra, module, name, use, tmp_path, monkeypatch
):
    (tmp_path / name).write_bytes(bytes(8))
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(aneext.Error, match=f"needs {module.removeprefix('google.')}: ") as caught:
        use(tmp_path / name)
    assert shlex.split(str(caught.value).rpartition(": ")[2]) == [
        "pip",
        "install",
        *DECLARED[extra],
    ]


def test_no_hint_asks_an_index_for_aneext():
    files = [*ROOT.glob("python/**/*.py"), *ROOT.glob("examples/*.py")]
    assert files
    assert [f for f in files if re.search(r"install\W+aneext", f.read_text("utf-8"))] == []
