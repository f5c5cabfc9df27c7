"""A file is read, or named, by its content and not by its suffix."""

import bz2
import functools
import gzip
import io
import json
import lzma
import os
import pickle
import re
import tarfile
import tempfile
import zipfile
from pathlib import Path

import flatbuffers
import gguf
import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
import torch

import aneext
from aneext import llm
from aneext._kinds import kind_of
from aneext.cli import main
from mil_text import WEIGHT_PATH, adds_weight, blob_file, program
from onnx_models import parse

W = np.arange(64, dtype=np.float32)
PAGE = b"\n<!DOCTYPE html>\n<html><body>" + b"Not found. " * 99


def adder(w=W):
    return parse("(float[64] x) => (float[64] y) { y = Add(x, w) }", w=w)


def write_gguf(path):
    writer = gguf.GGUFWriter(path, "llama")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def write_ort(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(path)
    options.add_session_config_entry("session.save_model_format", "ORT")
    onnxruntime.InferenceSession(adder().SerializeToString(), options)


def tflite():
    builder = flatbuffers.Builder()
    builder.StartObject(0)
    builder.Finish(builder.EndObject(), b"TFL3")
    return bytes(builder.Output())


def zipped(*names, content=b"x"):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.comment = b"made for a test"
        for name in names:
            archive.writestr(name, content)
    return stream.getvalue()


def write_tar(path):
    with tarfile.open(path, "w") as archive:
        archive.addfile(tarfile.TarInfo("program/model.mil"))


def through_stream(save):
    def write(path):
        with path.open("wb") as stream:
            save(stream, W)

    return write


# What the message must say, and the content or what writes it.
KINDS = {
    "safetensors": ("a safetensors file", safetensors.numpy.save({"w": W})),
    "gguf": ("a GGUF file; aneext.llm.load", write_gguf),
    "checkpoint": ("a PyTorch checkpoint", lambda path: torch.save({"w": torch.ones(2)}, path)),
    "old checkpoint": (
        "a PyTorch checkpoint",
        lambda path: torch.save(torch.ones(2), path, _use_new_zipfile_serialization=False),
    ),
    "torchscript": ("TorchScript", lambda path: torch.jit.script(torch.nn.Tanh()).save(path)),
    "pickle": ("a Python pickle", pickle.dumps(W)),
    "ort": ("ONNX Runtime's own format", write_ort),
    "onnx text": ("ONNX model in text form", onnx.printer.to_text(adder()).encode()),
    "tflite": ("a TFLite model", tflite()),
    "hdf5": ("an HDF5 file", b"\x89HDF\r\n\x1a\n" + bytes(88)),
    "keras": ("a Keras model", zipped("config.json", "model.weights.h5")),
    "npy": ("a NumPy array", through_stream(np.save)),
    "npz": ("NumPy arrays", through_stream(np.savez)),
    "zip": ("a zip archive; unzip", zipped("a.pt2", content=zipped("a/archive_format"))),
    "cut zip": ("a truncated zip archive", zipped("a")[:-1]),
    "gzip": ("a gzip file", gzip.compress(W.tobytes())),
    "bzip2": ("bzip2", bz2.compress(W.tobytes())),
    "xz": ("xz", lzma.compress(W.tobytes())),
    "tar": ("a tar archive", write_tar),
    "weights": ("a MIL weight file", blob_file(W)),
    "html": ("an HTML page", PAGE),
    "xhtml": ("an HTML page", b'<?xml version="1.0"?>\n<html lang="en">'),
    "json error": ("error message in JSON", json.dumps({"error": "No."}, indent=2).encode()),
    "xml error": ("error message", b'<?xml version="1.0"?><Error><Code>AccessDenied</Code>'),
    "plain error": ("error message", b"Entry not found"),
    "json": ("JSON text", json.dumps({"model_type": "llama"}).encode()),
    "lfs": ("a Git LFS pointer", b"version https://git-lfs.github.com/spec/v1\n"),
    "utf-16": ("UTF-16 text", adds_weight().encode("utf-16")),
    "empty": ("is empty", b""),
}


@functools.cache
def content_of(kind):
    made = KINDS[kind][1]
    if isinstance(made, bytes):
        return made
    with tempfile.TemporaryDirectory() as folder:
        made(path := Path(folder, "made.bin"))
        return path.read_bytes()


def refusal(read, source):
    with pytest.raises((aneext.CompileError, aneext.ParseError)) as caught:
        read(source)
    return str(caught.value)


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_is_named_whatever_it_is_called(kind, tmp_path, capsys):
    what, content = KINDS[kind][0], content_of(kind)
    readers = [aneext.compile, aneext.check, functools.partial(aneext.compress, method="int8")]
    for read in [*readers, aneext.compat.InferenceSession]:
        assert what in refusal(read, content)
    readers += [aneext.compat.InferenceSession, aneext.compat.MLModel]
    if kind not in ("gguf", "empty"):
        readers.append(llm.load)
    for name in ["a", "model.mil", "a.onnx", "a.pt2", "a.mlpackage", "a.gguf"]:
        (path := tmp_path / name).write_bytes(content)
        for read in readers:
            assert re.search(f"{re.escape(str(path))}.*{what}", refusal(read, path))
    assert what in refusal(aneext.compile, tmp_path)
    for command in ["run"] if kind == "weights" else ["run", "inspect"]:
        assert main([command, str(tmp_path / "a")]) == 1
        assert what in " ".join(capsys.readouterr().err.split())


def test_unknown_binary_data_is_not_quoted():
    message = refusal(aneext.compile, np.random.default_rng(0).bytes(999))
    assert "binary data" in message
    assert message.isascii()
    assert message.isprintable()


@pytest.mark.parametrize("name", [None, "759c3cd2", "model.mil", "a.pt2", "a.mlmodel"])
def test_onnx_is_read_whatever_it_is_called(name, tmp_path):
    model = adder()
    # The name lies where TFLite has its signature, and the graph comes far from the start.
    model.producer_name, model.doc_string = "TFL3", "About it. " * 9999
    source = model.SerializeToString()
    if name:
        (tmp_path / name).write_bytes(source)
        source = tmp_path / name
    assert np.array_equal(aneext.compile(source, device="cpu")(W), W + W)
    assert aneext.check(source).mil


def test_onnx_bytes_that_are_cut_are_named_as_onnx():
    assert re.search("truncated.*ONNX", refusal(aneext.compile, adder().SerializeToString()[:99]))


@pytest.mark.parametrize("name", ["a", "a.txt", "a.onnx", "a.pt2", "a.mlpackage"])
def test_mil_is_read_whatever_it_is_called(name, tmp_path):
    (path := tmp_path / name).write_text(program("tensor<fp32, [2]> y = add(x = x, y = x);"))
    assert aneext.compile(path, device="cpu")([1, 2]).tolist() == [2, 4]
    assert main(["inspect", str(path)]) == 0


def test_an_exported_program_is_read_only_under_its_own_suffix(tmp_path):
    path = tmp_path / "a.pt2"
    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(2),)), path)
    assert aneext.compile(path, device="cpu")([-1, 2]).tolist() == [0, 2]
    assert "can run a pickle" in refusal(aneext.compile, path.read_bytes())
    for name in ["759c3cd2", "a.onnx", "a.mil", "a.mlmodel", "a.safetensors", "weight.bin"]:
        path = path.rename(tmp_path / name)
        assert "can run a pickle" in refusal(aneext.compile, path)


def test_an_exported_program_may_have_very_many_members(tmp_path):
    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(2),)), tmp_path / "a.pt2")
    with (
        zipfile.ZipFile(tmp_path / "a.pt2") as few,
        zipfile.ZipFile(tmp_path / "b.pt2", "w") as many,
    ):
        for number in range(16_000):
            many.writestr(f"a/data/weights/weight_{number}", b"")
        for name in few.namelist():
            many.writestr(name, few.read(name))
    assert aneext.compile(tmp_path / "b.pt2", device="cpu")([-1, 2]).tolist() == [0, 2]


@pytest.mark.parametrize("as_zip", [True, False])
def test_a_checkpoint_is_never_unpickled(as_zip, tmp_path):
    class Telltale:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    for path in (tmp_path / "a.pt", tmp_path / "a.pt2"):
        torch.save(Telltale(), path, _use_new_zipfile_serialization=as_zip)
        assert "PyTorch checkpoint" in refusal(aneext.compile, path)
    assert not (tmp_path / "unpickled").exists()


def with_external_data(folder):
    onnx.save(
        adder(), folder / "a.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    return folder / "a.onnx"


@pytest.mark.parametrize("kind", ["html", "json error", "plain error", "lfs"])
def test_a_failed_download_is_not_taken_for_weights(kind, tmp_path):
    path = with_external_data(tmp_path)
    (tmp_path / "w").write_bytes(content_of(kind))
    assert KINDS[kind][0] in refusal(aneext.compile, path)
    with_weights = functools.partial(aneext.compile, weights={WEIGHT_PATH: content_of(kind)})
    assert KINDS[kind][0] in refusal(with_weights, adds_weight())


def test_another_kind_of_weight_file_is_named():
    weights = {WEIGHT_PATH: content_of("safetensors")}
    with pytest.raises(aneext.CompileError, match=r"weight\.bin.*it is a safetensors file"):
        aneext.compile(adds_weight(), weights=weights)


@pytest.mark.parametrize("start", [b"PK\3\4", b"\x1f\x8b\x08\0", b"\xff\xfe\0\0", b'{"a"'])
def test_raw_weights_may_start_like_another_kind(start, tmp_path):
    path = with_external_data(tmp_path)
    (tmp_path / "w").write_bytes(content := start + W[1:].tobytes())
    assert np.array_equal(aneext.compile(path, device="cpu")(W), W + np.frombuffer(content, "f4"))


def test_a_damaged_file_has_the_same_kind_on_disk_and_in_memory(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "a"
    for whole in (content_of("checkpoint"), content_of("npz"), adder().SerializeToString()):
        for _ in range(60):
            content = np.frombuffer(whole, np.uint8).copy()
            content[rng.integers(-120, 20, 4)] = rng.choice([0, 1, 0x80, 0xFF], 4)
            path.write_bytes(content[: rng.choice([len(whole), rng.integers(len(whole))])])
            assert kind_of(path) == kind_of(path.read_bytes())
