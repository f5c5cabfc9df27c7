"""`run`, `check`, `convert` and `config`."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import aneext
from mil_text import adds_weight, program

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
    "inputs",
    [
        ["both.npz"],
        ["a.npy", "b=é.npy"],
        ["b=b=é.npy", "a.npy"],
        ["b=b.npy", "a=a.npy"],
        ["b.npy", "a=a.npy"],
    ],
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
    assert here("run", "both.npz")[2].endswith("give it as an input, and not as the model\n")
    Path("notes.txt").write_text("some notes\n")
    code, _, errors = here("run", "notes.txt")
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
        (["one.mil", "a.npy"], '"b" is missing'),
        (["one.mil", "both.npz", "a=a.npy"], "given twice"),
        (["one.mil", "a.npy", "b.npy", "b.npy"], "have no name"),
        (["one.mil", "one.mil"], "no .npy or .npz"),
        (["one.mil", "absent.npy"], "error: 'absent.npy': No such file"),
        (["one.mil", "a=absent.npy"], "error: 'absent.npy': No such file"),
        (["one.mil", "a=./lr=1.npy"], "error: './lr=1.npy': No such file"),
        (["both.npz", "absent.npy"], "error: 'absent.npy': No such file"),
        (["both.npz", "-o", "absent/y.npy"], "there is no folder 'absent'"),
        ([""], "'': No such file"),
        (["one.mil", "."], "error: '.': Is a directory"),
        (["one.mil", "both.npz", "-o", "y.csv"], "must end in"),
        (["two.mil", "both.npz", "-o", "y.npy"], "write them to an .npz"),
    ],
)
def test_run_explains_a_mistake(arguments, message, here):
    code, out, err = here("run", *arguments)
    assert (code, out) == (2, "")
    assert message in err


def with_flags(archive, offset, bits):
    """Sets bits in the first entry of a ZIP file's directory."""
    changed = bytearray(archive)
    changed[archive.index(b"PK\1\2") + offset] |= bits
    return changed


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("a.npy", lambda content: content[:-1]),
        ("a.npy", lambda content: content.replace(b"), }", b",   ")),
        ("a.npy", lambda content: content.replace(b"), }" + b" " * 20, b"0" * 20 + b"), }")),
        ("both.npz", lambda content: content[:-30]),
        ("both.npz", lambda content: with_flags(content, 8, 1)),
        ("both.npz", lambda content: with_flags(content, 10, 9)),
    ],
    ids=["cut", "header", "size", "cut archive", "encrypted", "deflate64"],
)
def test_a_damaged_input_is_named(file, damage, here):
    Path(file).write_bytes(damage(Path(file).read_bytes()))
    code, _, errors = here("run", "one.mil", file)
    assert code == 2
    assert f"cannot read '{file}'" in errors


def test_an_archive_of_something_else_is_refused(here):
    with zipfile.ZipFile("other.zip", "w") as archive:
        archive.writestr("a", "text")
    assert "'a' is no .npy file" in here("bench", "one.mil", "--inputs", "other.zip")[2]


def test_an_error_inside_a_model_is_not_quoted(here):
    Path("m.mil").write_text(adds_weight())
    for command in ("run", "inspect"):
        _, output, errors = here(command, "m.mil")
        assert "is missing" in output + errors
        assert "^" not in output + errors


def test_advice_names_the_flag(here):
    assert here("check", "one.mil")[2].endswith("fix it with --shape\n")


def test_an_empty_archive_does_not_pass_for_checked_inputs(here):
    np.savez("none.npz")
    code, _, errors = here("check", "one.mil", "--shape", "a=2,3", "--inputs", "none.npz")
    assert code == 2
    assert '"a"' in errors


def test_check_fails_on_an_overflow(here):
    code, out, _ = here("check", "two.mil", "--shape", "a=2x3", "--strict", "--mil", "out.mil")
    assert code == 0
    assert "M4" in out
    assert "mul(" in Path("out.mil").read_text()
    code, out, _ = here("check", "two.mil", "--chip", "M1", "--inputs", "a.npy", "b.npy", "--json")
    assert code == 1
    assert json.loads(out)["divergence"]["finding"]["op"] == "mul"


def test_check_judges_the_text_as_written(here):
    four = "tensor<fp16, [4]>"
    Path("tan.mil").write_text(program(f"{four} y = tan(x = x);", f"{four} x"))
    assert here("check", "tan.mil", "--strict")[0] == 0
    code, out, _ = here("check", "tan.mil", "--strict", "--verbatim")
    assert code == 1
    assert "R17" in out


def test_a_strict_check_fails_on_a_cpu_op(here):
    Path("sort.mil").write_text(program("tensor<int32, [2]> y = argsort(x = x);"))
    assert [here("check", "sort.mil", *flag)[0] for flag in ([], ["--strict"])] == [0, 1]


def test_convert_saves_a_program(here):
    assert here("convert", "one.mil", "saved", "--shape", "a=2,3", "--io-dtype", "float16")[0] == 0
    saved = aneext.compile("saved", device="cpu")
    assert saved.inputs["a"][1:3] == ((2, 3), np.float16)
    np.testing.assert_array_equal(saved(A, B), A - B)


def test_an_empty_path_is_not_the_current_folder(here):
    assert here("convert", "one.mil", "")[0] == 2
    assert not Path("model.mil").exists()


def test_config_prints_one_folder_for_a_script(here):
    folders = json.loads(here("config", "--json")[1])
    assert here("config", "--cmake-dir")[1] == folders["cmake_dir"] + "\n"
    assert Path(folders["cmake_dir"]).is_relative_to(folders["library_dir"])


def test_run_check_and_convert_take_samples(here):
    g = aneext.Graph()
    x = g.input("x", (2, 3))
    g.output("y", g.log(x * x + 1))
    aneext.compile(g, device="cpu").save("model")
    large = A * 1000
    np.save("x.npy", large)
    np.savez("x.npz", x=large / 2)
    expected = np.log1p(large * large)
    samples = ("--samples", "x.npy", "x.npz")

    assert here("check", "model", "--inputs", "x.npy")[0] == 1
    assert here("check", "model", "--strict", "--inputs", "x.npy", *samples)[0] == 0
    assert here("convert", "model", "saved", *samples)[0] == 0
    for model, options in (("model", samples), ("saved", ())):
        code, out, _ = here("run", model, "x.npy", "--emulate", "M4", "-o", "y.npy", *options)
        assert code == 0
        assert out.count("ops on") == out.count("emulates the M4") == 1
        np.testing.assert_allclose(np.load("y.npy"), expected, atol=0.02)
    code, _, error = here("convert", "model", "saved", "--samples", "b.npy")
    assert code != 0
    assert "samples[0]" in error
