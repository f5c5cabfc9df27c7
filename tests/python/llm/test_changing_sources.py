"""A loaded language model needs its checkpoint no more."""

import os
import shutil

import pytest
from gguf import GGMLQuantizationType

from aneext import llm
from gguf_files import write_gguf
from language_models import logits_of, lowest_cosine, seeded_tokens


def overwrite(path):
    path.write_bytes(b"\x3c" * path.stat().st_size)


@pytest.mark.parametrize("change", [overwrite, lambda path: os.truncate(path, 0), os.unlink])
@pytest.mark.parametrize("kind", ["safetensors", "gguf"])
def test_the_answers_outlast_the_files(saved, kind, change, tmp_path):
    model, original = saved("mistral")
    source = folder = shutil.copytree(original, tmp_path / "model")
    if kind == "gguf":
        write_gguf(source := folder / "model.gguf", model, GGMLQuantizationType.F16)
    loaded, tokens = llm.load(source, device="cpu"), seeded_tokens(40)
    for path in folder.iterdir():
        change(path)
    assert lowest_cosine(loaded.logits(tokens), logits_of(model, tokens)) > 0.9999
