"""What each Python fuzzer does with an input, in a folder that is its own."""

import contextlib
import functools
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import small_models

import aneext
import aneext.llm
from aneext.cli import inspect
from aneext.importers import import_model
from aneext.llm._template import ChatTemplate

MESSAGES = [{"role": "system", "content": "a b"}, {"role": "user", "content": "ab\né"}]
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


def refusable():
    return contextlib.suppress(aneext.Error)


def read_each_way(read, suffixes, data, folder):
    for suffix in suffixes:
        path = folder / f"input{suffix}"
        path.write_bytes(data)
        with refusable():
            read(path)
        path.unlink()


containers = functools.partial(read_each_way, inspect.describe, [".hwx", ".bin", ".e5"])
models = functools.partial(read_each_way, import_model, [".onnx", ".mlmodel"])


def manifests(data, folder):
    """The manifest of one saved program, which then runs under emulation and is saved again."""
    if not (folder / "model.mil").exists():
        small_models.save_calibrated(folder)
    if re.search(rb"buckets_[^)]*\([^)]*(?<!\d)\d{4,9}(?!\d)", data):
        return  # Large buckets are legal, but slow.
    (folder / "aneext.manifest").write_bytes(data)
    with refusable():
        program = aneext.compile(folder, emulate=("M1", "M4")[len(data) % 2], threads=1)
        for length in (3, 4):
            shapes = [spec.shape for spec in program.inputs.values()]
            program(*(np.ones([size or length for size in shape]) for shape in shapes))
        program.save(folder / "again")


def forget_converted_weights():
    shutil.rmtree(os.environ["ANEEXT_CACHE_DIR"], ignore_errors=True)


def talk(path, size):
    compress = (None, None, "int8", "int4", "palette4")[size % 5]
    with refusable(), aneext.llm.load(path, context=64, compress=compress, threads=1) as model:
        with refusable():
            model.logits([0, 1])
        with refusable():
            list(model.generate("ab a", max_tokens=2, seed=0))
        list(model.chat(MESSAGES, max_tokens=2, seed=0))
    forget_converted_weights()


def gguf(data, folder):
    (folder / "model.gguf").write_bytes(data)
    talk(folder / "model.gguf", len(data))


def checkpoints(data, folder):
    try:
        files = dict(json.loads(data))
    except (ValueError, TypeError, RecursionError):
        return
    shutil.rmtree(folder)
    folder.mkdir()
    small_models.write_checkpoint(files, folder)
    talk(folder, len(data))


def templates(data, folder):
    with refusable():
        ChatTemplate(data.decode(errors="replace"), TOKENS).render(MESSAGES)


def emulated_logits(folder):
    with aneext.llm.load(folder, context=32, emulate="M4", threads=1) as model:
        return model.logits([1, 4, 5])


@functools.cache
def convert_once(folder):
    small_models.write_checkpoint(small_models.tiny_llama(), folder)
    forget_converted_weights()
    logits = emulated_logits(folder)
    shutil.copytree(os.environ["ANEEXT_CACHE_DIR"], folder / "whole")
    return logits


def store(data, folder):
    """Three bytes choose a place in a converted model. The rest go there, or else it ends there."""
    expected = convert_once(folder)
    forget_converted_weights()
    cache = Path(shutil.copytree(folder / "whole", os.environ["ANEEXT_CACHE_DIR"]))
    files = sorted(path for path in cache.rglob("*") if path.is_file())
    path = files[int.from_bytes(data[:1]) % len(files)]
    content, damage = path.read_bytes(), data[3:]
    at = int.from_bytes(data[1:3]) % (len(content) + 1)
    path.write_bytes(content[:at] + (damage and damage + content[at + len(damage) :]))
    np.testing.assert_array_equal(emulated_logits(folder), expected)
