"""`run`, `check`, `convert` and `config`."""

import json
from pathlib import Path

import numpy as np
import pytest

import aneext
from mil_text import program

A = np.arange(6, dtype=np.float32).reshape(2, 3)
B = np.array([1.0, 2.0, 300.0])
PARAMS = "tensor<fp32, [?, 3]> a, tensor<fp32, [3]> b"
DIFFERENCE = "tensor<fp32, [?, 3]> y = sub(x = a, y = b);"


@pytest.fixture(autouse=True)
def _files(here):
    Path("one.mil").write_text(program(DIFFERENCE, PARAMS))
    square = "tensor<fp32, [3]> file = mul(x = b, y = b);"
    Path("two.mil").write_text(program(DIFFERENCE + square, PARAMS, "y, file"))
    np.save("a.npy", A)
    np.save("b=é.npy", B)
    np.save("b.npy", B)
    np.savez("both.npz", b=B, a=A)


@pytest.mark.parametrize(
    "inputs", [["both.npz"], ["a.npy", "b=é.npy"], ["b=b.npy", "a=a.npy"], ["b.npy", "a=a.npy"]]
)
def test_run_reads_and_writes_arrays(inputs, here, device):
    code, out, _ = here("run", "one.mil", *inputs, "-o", "Y.NPY", "--device", device, "--json")
    assert code == 0
    np.testing.assert_array_equal(np.load("Y.NPY"), A - B)
    result = json.loads(out)
    assert result["outputs"]["y"]["min"] == -298
    assert [part["device"] for part in result["placement"]] == [device]


def test_options_can_come_between_the_files(here):
    code, out, _ = here("run", "one.mil", "--device", "cpu", "a.npy", "-o", "y.npy", "b.npy")
    assert (code, out[:12]) == (0, "1 op on cpu:")
    np.testing.assert_array_equal(np.load("y.npy"), A - B)


def test_repeated_inputs_add_up(here):
    assert here("check", "one.mil", "--inputs", "a=a.npy", "--inputs", "b=b.npy")[0] == 0


def test_a_file_that_is_no_model_gets_a_hint_and_is_not_quoted(here):
    code, _, errors = here("run", "both.npz")
    assert code == 1
    assert errors.endswith("an .mlpackage, or a folder with model.mil)\n")
    assert "^" not in errors


def test_run_writes_several_outputs(here):
    code, out, _ = here("run", "two.mil", "both.npz", "-o", "out.npz", "--device", "cpu")
    assert code == 0
    assert "90000" in out
    written = np.load("out.npz")
    np.testing.assert_array_equal(written["y"], A - B)
    np.testing.assert_array_equal(written["file"], B * B)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["one.mil", "a.npy"], "b"),
        (["one.mil", "both.npz", "a=a.npy"], "given twice"),
        (["one.mil", "a.npy", "b.npy", "b.npy"], "have no name"),
        (["one.mil", "one.mil"], "no .npy or .npz"),
        (["one.mil", "absent.npy"], "error: 'absent.npy': No such file"),
        (["one.mil", "."], "error: '.': Is a directory"),
        (["one.mil", "both.npz", "-o", "y.csv"], "must end in"),
        (["two.mil", "both.npz", "-o", "y.npy"], "write them to an .npz"),
    ],
)
def test_run_explains_a_mistake(arguments, message, here):
    code, out, err = here("run", *arguments)
    assert (code, out) == (2, "")
    assert message in err


def test_check_fails_on_an_overflow(here):
    code, out, _ = here("check", "two.mil", "--shape", "a=2x3", "--strict", "--mil", "out.mil")
    assert code == 0
    assert "M4" in out
    assert "mul(" in Path("out.mil").read_text()
    code, out, _ = here("check", "two.mil", "--chip", "M1", "--inputs", "a.npy", "b.npy", "--json")
    assert code == 1
    assert json.loads(out)["divergence"]["finding"]["op"] == "mul"


def test_a_strict_check_fails_on_a_cpu_op(here):
    Path("sort.mil").write_text(program("tensor<int32, [2]> y = argsort(x = x);"))
    assert [here("check", "sort.mil", *flag)[0] for flag in ([], ["--strict"])] == [0, 1]


def test_convert_saves_a_program(here):
    assert here("convert", "one.mil", "saved", "--shape", "a=2,3", "--io-dtype", "float16")[0] == 0
    saved = aneext.compile("saved", device="cpu")
    assert saved.inputs["a"][1:3] == ((2, 3), np.float16)
    np.testing.assert_array_equal(saved(A, B), A - B)


def test_config_prints_one_folder_for_a_script(here):
    folders = json.loads(here("config", "--json")[1])
    assert here("config", "--cmake-dir")[1] == folders["cmake_dir"] + "\n"
    assert Path(folders["cmake_dir"]).is_relative_to(folders["library_dir"])
