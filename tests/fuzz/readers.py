"""Usage: readers.py MODULE TARGET [libFuzzer's options]

Fuzzes one of the functions of `targets.py`. Only `aneext.Error` may come out of aneext. MODULE is a
sanitized build of `aneext._core`, which takes the place of the installed one.
"""

import importlib.util
import os
import sys
import tempfile
import warnings
from pathlib import Path

import atheris
import protobuf_mutations

core = importlib.util.spec_from_file_location("aneext._core", sys.argv.pop(1))
sys.modules[core.name] = importlib.util.module_from_spec(core)
core.loader.exec_module(sys.modules[core.name])

with atheris.instrument_imports(include=["aneext"]):
    import targets
    import value_mutations

    # aneext imports these on first use, which would be too late for their coverage.
    from aneext.importers import mlpackage, onnx  # noqa: F401
    from aneext.llm import _convert  # noqa: F401
    from aneext.llm._gguf import model, tokenizer  # noqa: F401

MUTATORS = {
    "checkpoints": value_mutations.mutate_json,
    "gguf": value_mutations.mutate_gguf,
    "manifests": value_mutations.mutate_manifest,
    "models": protobuf_mutations.mutate,
}

if __name__ == "__main__":
    name = sys.argv.pop(1)
    target = getattr(targets, name)
    scratch = tempfile.TemporaryDirectory()
    folder = Path(scratch.name, "input")
    folder.mkdir()
    os.environ.update(ANEEXT_CACHE_DIR=str(folder.with_name("cache")), HF_HUB_OFFLINE="1")
    warnings.simplefilter("ignore")
    options = {"custom_mutator": MUTATORS[name]} if name in MUTATORS else {}
    atheris.Setup(sys.argv, lambda data: target(data, folder), **options)
    atheris.Fuzz()
