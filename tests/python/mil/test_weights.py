"""Weight files: Apple's layout, the known hand-written ones, damaged ones, and their paths."""

import numpy as np
import pytest

import aneext
from mil_text import WEIGHT_PATH, adds_weight, blob, blob_file, blob_header, blob_record, program

W = np.array([1, 2, -3, 0.5], np.float16)
X = np.full(4, 10, np.float16)
WHOLE = blob_file(W)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 136\n"


def run(source, **options):
    return aneext.compile(source, device="cpu", **options)(X).tolist()


def write_model(folder, weight_path=WEIGHT_PATH):
    (folder / "weights").mkdir(parents=True)
    (folder / "model.mil").write_text(adds_weight(weight_path))
    (folder / "weights/weight.bin").write_bytes(WHOLE)
    return folder


LAYOUTS = {
    "apple": (WHOLE, 64),
    "reserved bytes set": (WHOLE[:96] + b"\xaa" * 32 + WHOLE[128:], 64),
    "unaligned second record": (blob_file(-W[:3]) + blob_record(1, 8, 198) + W.tobytes(), 134),
    "no data offset": (blob_header() + blob_record(1, 0x80000, 0) + W.tobytes(), 64),
    "no header": (blob_record(1, 0x80000, 0) + W.tobytes(), 0),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_known_layouts_are_read(layout):
    content, offset = LAYOUTS[layout]
    assert run(adds_weight(offset=offset), weights={WEIGHT_PATH: content}) == (X + W).tolist()


DAMAGE = {
    "empty": (b"", 64, "truncated"),
    "cut in the record": (WHOLE[:100], 64, "truncated"),
    "cut in the data": (WHOLE[:-1], 64, "truncated"),
    "offset of the data": (WHOLE + bytes(64), 128, "addresses the 64-byte record"),
    "offset past the end": (WHOLE, 2**63 - 1, "truncated"),
    "data past the end": (blob_header() + blob_record(1, 8, 2**64 - 4), 64, "truncated"),
    "another type": (blob_file(W.astype(np.int16)), 64, "8 bytes of int16"),
    "another size": (blob_file(np.tile(W, 2)), 64, "16 bytes of fp16"),
    "another version": (blob_header(version=3) + WHOLE[64:], 64, "version 2"),
    "git lfs": (LFS_POINTER, 64, "Git LFS pointer"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_named(damage):
    content, offset, message = DAMAGE[damage]
    with pytest.raises(aneext.CompileError, match=message) as caught:
        run(adds_weight(offset=offset), weights={WEIGHT_PATH: content})
    assert "weights/weight.bin" in str(caught.value)
    assert ":3:" in str(caught.value)


def test_a_missing_weight_file_is_named(tmp_path):
    with pytest.raises(aneext.CompileError, match=r"weight\.bin.* is missing"):
        run(adds_weight())
    (write_model(tmp_path) / "weights/weight.bin").unlink()
    with pytest.raises(aneext.CompileError, match=r"weight\.bin.* is missing"):
        run(tmp_path)


@pytest.mark.parametrize(
    "name", ["with spaces", "模型 Ω", "MODEL.MLMODELC", 'q"uote', "program(1.3)"]
)
def test_any_folder_name_works(name, tmp_path):
    folder = write_model(tmp_path / name)
    (folder / "COPY.MIL").write_text(adds_weight())
    for source in (folder, str(folder), f"{folder}/", folder / "model.mil", folder / "COPY.MIL"):
        assert run(source) == (X + W).tolist()


@pytest.mark.parametrize("path", ["@model_path/../outside.bin", "{outside}", "@model_path/link"])
def test_a_path_cannot_leave_the_folder(path, tmp_path):
    outside = tmp_path / "outside.bin"
    outside.write_bytes(WHOLE)
    folder = write_model(tmp_path / "model", path.format(outside=outside))
    (folder / "link").symlink_to(outside)
    with pytest.raises(aneext.CompileError, match="leads out of the model's folder"):
        run(folder)


def test_the_hub_caches_links_work(tmp_path):
    repository = tmp_path / "models--someone--adder"
    folder = write_model(repository / "snapshots/0123/adder.mlmodelc")
    (repository / "blobs").mkdir()
    for number, name in enumerate(["model.mil", "weights/weight.bin"]):
        (folder / name).symlink_to((folder / name).rename(repository / f"blobs/{number}"))
    assert run(folder) == (X + W).tolist()


def test_coremltools_sub_byte_blobs_are_read(tmp_path):
    from coremltools.libmilstoragepython import _BlobStorageWriter

    values = np.array([-8, 7, -1, 0, 3], np.int8)
    writer = _BlobStorageWriter(str(tmp_path / "w.bin"))
    offset = writer.write_int4_data(values)
    del writer
    (tmp_path / "model.mil").write_text(
        program(
            "tensor<fp16, [5]> y = constexpr_blockwise_shift_scale(scale = tensor<fp16, [1]>([2]),"
            f" data = tensor<int4, [5]>({blob(offset, '@model_path/w.bin')}));",
            params="",
        )
    )
    assert aneext.compile(tmp_path, device="cpu")().tolist() == (values * 2).tolist()
