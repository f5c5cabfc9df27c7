"""The GGUF container: whole, split, truncated and damaged."""

import contextlib
import os
import struct

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from hypothesis import given, settings
from hypothesis import strategies as st

from aneext import CompileError
from aneext.llm._gguf.file import GgufFile
from aneext.llm._gguf.model import read_checkpoint
from gguf_files import write_entries, write_gguf
from language_models import seeded_model

KEYS = {
    "text": "héllo",
    "count": 7,
    "below": -3,
    "half": 0.5,
    "flag": True,
    "words": ["a", "", "b"],
}
TENSORS = {name: np.arange(48, dtype=np.float32).reshape(6, 8) + ord(name) for name in "xyz"}


@pytest.fixture
def path(tmp_path):
    return write_entries(tmp_path / "a.gguf", KEYS | TENSORS)


@pytest.fixture
def parts(tmp_path):
    write_entries(tmp_path / "a.gguf", KEYS | TENSORS, split_max_tensors=1)
    return [tmp_path / f"a-0000{n}-of-00003.gguf" for n in (1, 2, 3)]


def assert_whole(file):
    assert KEYS.items() <= file.metadata.items()
    assert file.tensors.keys() == TENSORS.keys()
    for name, values in TENSORS.items():
        assert (file.tensors[name].shape, file.tensors[name].type) == ((6, 8), Type.F32)
        np.testing.assert_array_equal(file.read_rows(name, 2, 5).view(np.float32), values[2:5])


def refusal(path):
    with pytest.raises(CompileError) as caught:
        GgufFile(path)
    assert str(path.parent) in str(caught.value)
    return str(caught.value)


def string(text):
    return struct.pack("<Q", len(text)) + text.encode()


def key(name, kind, value):
    return string(name) + struct.pack("<I", kind) + value


def tensor(name, axes=(8,), kind=Type.F32, offset=0):
    return string(name) + struct.pack(f"<I{len(axes)}QIQ", len(axes), *axes, kind, offset)


def container(keys=(), tensors=()):
    start = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys))
    return start + b"".join([*keys, *tensors]) + bytes(256)


def test_keys_and_rows_are_those_written(path):
    assert_whole(GgufFile(path))


def test_a_file_may_have_its_own_alignment(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "llama")
    writer.add_custom_alignment(256)
    writer.add_array("nested", [[1, 2], [3]])
    for name, values in TENSORS.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    file = GgufFile(tmp_path / "a.gguf")
    assert file.metadata["nested"] == [[1, 2], [3]]
    np.testing.assert_array_equal(file.read_rows("z", 0, 6).view(np.float32), TENSORS["z"])


def test_a_file_cut_anywhere_is_truncated(path):
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        assert "truncated" in refusal(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (b"PK\x03\x04" + bytes(40), "not a GGUF file"),
        (b"GGUF\x01\0\0\0" + bytes(40), "version 1"),
        (b"GGUF\0\0\0\x03" + bytes(40), "big-endian"),
        (b"GGUF" + struct.pack("<IQQ", 3, 1 << 60, 0), "claims"),
        (container([key("k", 0, b"a")] * 2), "the key 'k' comes twice"),
        (container([key("k", 99, b"")]), "unknown value type 99"),
        (container([key("k", 8, struct.pack("<Q", 1 << 62))]), "end in the key 'k'"),
        (container([key("k", 9, struct.pack("<IQ", 0, 1 << 62))]), "values of metadata"),
        (container([key("k", 9, struct.pack("<IQ", 9, 1) * 9)]), "nested"),
        (container([key("general.alignment", 0, b"\3")]), "not a power of two"),
        (container([], [tensor("t"), tensor("t", offset=32)]), "the tensor 't' comes twice"),
        (container([], [tensor("t", (1,) * 5)]), "5 axes"),
        (container([], [tensor("t", kind=999)]), "the type 999"),
        (container([], [tensor("t", kind=Type.Q4_0)]), "Q4_0 has blocks of 32"),
        (container([], [tensor("t", offset=4)]), "not aligned"),
        (container([], [tensor("t", (16,)), tensor("u", offset=32)]), "overlap"),
        (container([], [tensor("t", (1 << 63, 1 << 63))]), "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, content, message):
    (tmp_path / "a.gguf").write_bytes(content)
    assert message in refusal(tmp_path / "a.gguf").split("a.gguf")[-1]


def test_what_is_not_a_file(tmp_path):
    assert "No such file" in refusal(tmp_path / "a.gguf")
    os.mkfifo(tmp_path / "pipe.gguf")
    assert "not a regular file" in refusal(tmp_path / "pipe.gguf")


def test_a_file_that_changes_is_not_read(path):
    file = GgufFile(path)
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(CompileError, match=r"a\.gguf.*changed while"):
        file.read_rows("x", 0, 1)
    path.unlink()
    with pytest.raises(CompileError, match=r"a\.gguf.*No such file"):
        file.read_rows("x", 0, 1)


def test_any_part_opens_a_split_file(parts):
    for part in parts:
        assert_whole(GgufFile(part))


def test_a_missing_part_is_named(parts):
    parts[1].unlink()
    assert f"part 2 of 3, {parts[1].name!r}, is missing" in refusal(parts[0])


def test_a_renamed_part_is_not_taken_for_the_whole(parts):
    assert "'-00001-of-00003.gguf'" in refusal(parts[0].rename(parts[0].with_name("b.gguf")))


def test_parts_must_be_in_their_places(parts):
    parts[2].write_bytes(parts[1].read_bytes())
    assert "it is part 2 of 3" in refusal(parts[0])


@pytest.mark.parametrize(
    ("tensors", "message"), [({"x": TENSORS["x"]}, "'x' is also in"), ({}, "should hold 3")]
)
def test_a_part_of_another_model(parts, tensors, message):
    write_entries(parts[2], {"split.no": 2, "split.count": 3} | tensors)
    assert message in refusal(parts[0])


@pytest.fixture(scope="module", params=["llama", "gemma3", "phi3-longrope"])
def model_file(request, tmp_path_factory):
    model = seeded_model(request.param)
    return write_gguf(tmp_path_factory.mktemp("damaged") / "a.gguf", model, "Q4_0")


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(changes=st.dictionaries(st.integers(0, 2400), st.integers(0, 255), min_size=1, max_size=2))
def test_a_damaged_header_gives_no_other_kind_of_error(model_file, changes):
    content = bytearray(model_file.read_bytes())
    for position, byte in changes.items():
        content[position] = byte
    damaged = model_file.with_name("damaged.gguf")
    damaged.write_bytes(content)
    with contextlib.suppress(CompileError):
        for weight in read_checkpoint(GgufFile(damaged)).weights.values():
            weight.read(0, 1)
