"""`inspect`, on every kind of file, whole and damaged."""

import json
from pathlib import Path

import numpy as np
import pytest

import e5_samples
from mil_text import adds_weight, blob_file, blob_header, blob_record
from shared_files import shared


@pytest.fixture
def facts(here):
    def inspect(*arguments):
        assert here("inspect", *arguments)[0] == 0
        return json.loads(here("inspect", *arguments, "--json")[1])

    return inspect


def test_mil_is_shown_without_its_weights(facts):
    Path("m.mil").write_text(adds_weight())
    found = facts("m.mil")
    assert "missing" in found["remarks"][0]
    assert found["functions"]["main"]["inputs"] == {"x": "tensor<fp16, [4]>"}
    assert found["functions"]["main"]["ops"] == {"add": 1}


def test_a_package_shows_what_its_compiled_form_does(facts):
    package = facts(shared("corpus/mlpackage/silero-lut2.mlpackage"))["functions"]["main"]
    compiled = facts(shared("corpus/silero-lut2"))["functions"]["main"]
    assert package["ops"] == compiled["ops"]
    assert package["ops"]["lstm"] == 1
    assert package["outputs"] == compiled["outputs"]


def test_a_weight_file_lists_the_records_that_its_program_names(facts):
    folder = shared("corpus/silero-fp16")
    found = facts(folder / "weights/weight.bin")
    text = (folder / "model.mil").read_text()
    assert len(found["records"]) == text.count("BLOBFILE")
    assert all(f"({record['offset']})))" in text for record in found["records"])
    assert found["remarks"] == []


def test_a_hand_written_weight_file_gets_remarks(facts):
    Path("w.bin").write_bytes(blob_file(np.ones(3, "f2")) + blob_record(4, 2, 198) + b"ab")
    found = facts("w.bin")
    assert [(r["offset"], r["dtype"]) for r in found["records"]] == [(64, "fp16"), (134, "int8")]
    assert found["remarks"] == ["the header counts 1 records, but 2 are there"]


@pytest.mark.parametrize("name", ["concat", "conv", "relu", "sigmoid", "sum"])
def test_hwx_containers(name, facts):
    found = facts(shared(f"corpus/e5/hwx-{name}/model.hwx"))
    assert found["target"] == "H13 (M1)"
    assert "zin_ane_compiler v4.2.1" in found["compiler"]
    assert [s["name"] for s in found["segments"]].count("__FVMLIB") == len(found["ports"]) >= 2
    assert all(port["strides"][-1] == 2 for port in found["ports"].values())


def test_an_e5_file_is_named_where_known_and_otherwise_shown_as_structure(facts):
    Path("H14C.bundle").mkdir()
    Path("H14C.bundle/H14C.e5").write_bytes(e5_samples.dispatch())
    found = facts("H14C.bundle")["files"]["H14C.e5"]
    assert found["symbols"] == ["x", "résultat"]
    assert found["build_information"] == {"field_0": "built for a test"}
    assert found["format_version"] == 4
    assert [op["field_0"] for op in found["sections"]] == ["Cast", "AneInference", "Cast"]
    assert found["sections"][0]["field_1"]["numbers"] == 3
    assert found["sections"][0]["field_2"] == 7


def test_the_systems_e5_cache_is_listed(facts, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert facts("--e5-cache")["count"] == 0
    bundle = tmp_path / "Library/Caches/app/com.apple.e5rt.e5bundlecache/24A335/ab/cd.bundle"
    bundle.mkdir(parents=True)
    (bundle / "good.e5").write_bytes(e5_samples.dispatch())
    (bundle / "torn.e5").write_bytes(b"\1")
    good, torn = facts("--e5-cache")["files"].values()
    assert good["format_version"] == 4
    assert "truncated" in torn["error"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.e5", b"", "truncated"),
        ("a.e5", b"\xff" * 64, "no root table"),
        ("a.e5", e5_samples.shared_tables(30, 4), "passes the limit"),
        ("a.hwx", bytes(64), "0xbeefface"),
        ("a", b"\xce\xfa\xef\xbe" + b"\xff" * 28, "truncated"),
        ("a.bin", blob_file(np.ones(40, "f2"))[:-1], "truncated"),
        ("a.bin", blob_header() + blob_record(1, 0, 64), "lies before it"),
        ("a.txt", b"notes", "is no model"),
    ],
    ids=range(8),
)
def test_damage_is_named(name, content, message, here):
    Path(name).write_bytes(content)
    code, _, err = here("inspect", name)
    assert code == 1
    assert message in err


def test_deep_nesting_is_cut_off(facts):
    Path("a.e5").write_bytes(e5_samples.shared_tables(2000, 1))
    assert "nests deeper" in str(facts("a.e5"))
