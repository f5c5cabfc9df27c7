"""Usage: seeds.py FOLDER

Writes the inputs that the fuzzers start from, a folder for each target.
"""

import contextlib
import hashlib
import re
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path

TESTS = Path(__file__).parents[1]
sys.path.append(str(TESTS / "python"))

from onnx.backend.test.loader import load_model_tests  # noqa: E402

import aneext  # noqa: E402
import e5_samples  # noqa: E402
from aneext.importers import import_model  # noqa: E402
from shared_files import SHARED  # noqa: E402

SAVED = ["model.mil", "aneext.manifest", "weights/weight.bin", "weights/parameters.bin"]


def add(target, content, largest=6000):
    if len(content) <= largest:
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / hashlib.sha1(content).hexdigest()).write_bytes(content)


def add_program(text):
    """Declared results lose their dimensions, so that a changed input or argument still parses."""
    declared = re.compile(r"(?<=, \[)[\d, ]+(?=\]> \w+(, [^=()]*)? = (?!const\())")
    add("text", text.encode())
    if len(text) % 4 == 0:  # `verbatim` takes only fixed ones.
        add("run", text.encode())
    add("run", declared.sub(lambda dims: re.sub(r"\d+", "?", dims[0]), text).encode())


def add_model(path, content):
    add("models", content, 3000)
    with contextlib.suppress(aneext.Error):
        add_program(str(import_model(path)))


def add_saved(folder):
    files = [(folder / name).read_bytes() for name in SAVED if (folder / name).exists()]
    add("saved", b"<<next file>>".join(files))
    add("text", files[1])
    for weights in files[2:]:
        add("containers", weights)


def add_public_files(scratch):
    for path in SHARED.glob("corpus/*/model.mil"):
        add_program(path.read_text())
    for path in SHARED.glob("corpus/e5/*/model.hwx"):
        add("containers", path.read_bytes(), 40_000)
    with tarfile.open(SHARED / "op-cases.tar.xz") as cases:
        cases.extractall(scratch, filter="data")
    for index, path in enumerate(sorted(scratch.rglob("model.mlpackage"))):
        add_model(path, next(path.rglob("model.mlmodel")).read_bytes())
        if index % 20 == 0:
            with contextlib.suppress(aneext.Error):
                aneext.compile(path, device="cpu").save(path.parent / "saved")
                add_saved(path.parent / "saved")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    add("containers", e5_samples.dispatch())
    add_saved(TESTS / "python/mil/saved/version-1")
    with tempfile.TemporaryDirectory() as folder:
        for case in load_model_tests(kind="node"):
            if "_expanded" not in case.name:
                Path(folder, "case.onnx").write_bytes(case.model.SerializeToString())
                add_model(Path(folder, "case.onnx"), case.model.SerializeToString())
                Path(folder, "case.onnx").unlink()
        if SHARED.is_dir():
            add_public_files(Path(folder))
