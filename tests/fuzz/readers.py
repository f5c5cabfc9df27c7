"""Usage: readers.py MODULE TARGET [libFuzzer's options]

Fuzzes one of the readers that are written in Python. Only `aneext.Error` may come out. MODULE is a
sanitized build of `aneext._core`, which takes the place of the installed one.
"""

import contextlib
import importlib.util
import sys
import tempfile
from pathlib import Path

import atheris
import protobuf_mutations

core = importlib.util.spec_from_file_location("aneext._core", sys.argv.pop(1))
sys.modules[core.name] = importlib.util.module_from_spec(core)
core.loader.exec_module(sys.modules[core.name])

with atheris.instrument_imports(include=["aneext"]):
    import aneext
    from aneext.cli import inspect
    from aneext.importers import import_model, mlpackage, onnx  # noqa: F401

# A file of each suffix is made from every input.
TARGETS = {
    "containers": (inspect.describe, [".hwx", ".bin", ".e5"], None),
    "models": (import_model, [".onnx", ".mlmodel"], protobuf_mutations.mutate),
}

if __name__ == "__main__":
    read, suffixes, mutate = TARGETS[sys.argv.pop(1)]
    folder = tempfile.TemporaryDirectory()

    def read_each_way(data):
        for suffix in suffixes:
            path = Path(folder.name, f"input{suffix}")
            path.write_bytes(data)
            with contextlib.suppress(aneext.Error):
                read(path)
            path.unlink()

    atheris.Setup(sys.argv, read_each_way, **({"custom_mutator": mutate} if mutate else {}))
    atheris.Fuzz()
