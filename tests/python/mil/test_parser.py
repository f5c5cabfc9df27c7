"""MIL text: its ordinary spellings, its numbers, and the errors that point into it."""

import contextlib
import locale
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aneext
from aneext._core import Module
from mil_text import program

SCALES = program(
    "    fp32 half = const()[val = fp32(0.5)];\n    tensor<fp32, [2]> y = mul(x = x, y = half);"
)
X = np.array([3, -5], np.float32)


def constant(declared, literal, dtype):
    text = program(f"{declared} y = const()[val = {declared}({literal})];", params="")
    body, _, _ = Module.parse(str(Module.parse(text))).function()
    return np.frombuffer(body.results[0].data, dtype)


SPELLINGS = {
    "crlf": SCALES.replace("\n", "\r\n"),
    "cr": SCALES.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + SCALES,
    "tabs": SCALES.replace(" ", "\t"),
    "no final newline": SCALES.rstrip(),
    "one line": SCALES.replace("\n", " "),
    "leading blank lines": "\n\n  " + SCALES,
    "line comments": "// été; (\n" + SCALES.replace(";\n", '; # "x"\n'),
    "block comments": SCALES.replace(" = ", " /* a\n b */ = "),
    "trailing comma": SCALES.replace("y = half", "y = half,"),
    "exponent": SCALES.replace("0.5", "+5E-1"),
    "hex float": SCALES.replace("0.5", "0x1p-1"),
    "version 1.0": SCALES.replace("1.3", "1.0").replace("fp32(", "tensor<fp32, []>("),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_ordinary_spellings_mean_the_same(spelling, tmp_path):
    text = SPELLINGS[spelling]
    (tmp_path / "m.mil").write_bytes(text.encode())
    for source in (text, text.encode(), tmp_path / "m.mil"):
        assert aneext.compile(source, device="cpu")(X).tolist() == [1.5, -2.5]


def test_a_decimal_comma_locale_changes_nothing(tmp_path, monkeypatch):
    definition = 'LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n'
    if "de_DE" in subprocess.check_output(["locale", "-a"], text=True).split():
        name = "de_DE"
    else:
        name = "comma"
        (tmp_path / "definition").write_text(definition)
        command = ["localedef", "-c", "-i", tmp_path / "definition", tmp_path / name]
        subprocess.run(command, capture_output=True, check=False)  # It warns of missing sections.
        monkeypatch.setenv("LOCPATH", str(tmp_path))
    before = locale.setlocale(locale.LC_NUMERIC)
    locale.setlocale(locale.LC_NUMERIC, name)
    try:
        assert locale.localeconv()["decimal_point"] == ","
        assert aneext.compile(SCALES, device="cpu")(X).tolist() == [1.5, -2.5]
        assert "fp32(0x1.8p+0)" in str(Module.parse(SCALES.replace("0.5", "1.5")))
    finally:
        locale.setlocale(locale.LC_NUMERIC, before)


def test_every_half_survives_printing():
    halves = np.arange(65536, dtype=np.uint16).view(np.float16)
    halves = halves[~np.isnan(halves)]
    literal = "[" + ", ".join(float(value).hex() for value in halves) + "]"
    assert constant(f"tensor<fp16, [{len(halves)}]>", literal, "f2").tobytes() == halves.tobytes()


def test_decimals_next_to_a_tie_round_once():
    halves = np.arange(0x7BFF + 1, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = (halves[:-1] + halves[1:]) / 2
    values = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    found = constant(f"tensor<fp16, [{len(values)}]>", repr(values.tolist()), "f2")
    np.testing.assert_array_equal(found, values.astype(np.float16))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(width=32), min_size=1, max_size=8))
def test_floats_survive_printing(values):
    found = constant(f"tensor<fp32, [{len(values)}]>", repr(values), "f4")
    np.testing.assert_array_equal(found, np.array(values, np.float32))


Y = "tensor<fp32, [2]> y = "
MISTAKES = [
    # The line, with § before the place at fault, and what the message says.
    (Y + "relu(x = §z);", '"z" is not defined'),
    (Y + "§rellu(x = x);", "rellu"),
    (Y + "§relu(input = x);", "input"),
    (Y + "§add(x = x);", "y"),
    (Y + "relu(x = x, §x = x);", "given twice"),
    (Y + "§softmax(x = x)[axis = int32(0)];", "an argument of softmax, not an attribute"),
    (Y + "§relu(x = x)[x = fp32(0)];", "given twice"),
    (Y + "relu(x = x) §tensor", "expected ';'"),
    ("§tensor<fp32, [3]> y = relu(x = x);", r"declared tensor<fp32, \[3\]>, but relu gives"),
    ("§tensor<fp16, [2]> y = relu(x = x);", "declared tensor<fp16"),
    ("tensor<fp32, [2]> §x = relu(x = x);", '"x" is defined twice'),
    ("int8 y = const()[val = int8(1)]; int8 §y = const()[val = int8(2)];", "defined twice"),
    ("tensor<§float32, [2]> y = relu(x = x);", "expected a type"),
    ("tensor<fp32, [§-1]> y = relu(x = x);", r"write \? for a free one"),
    (Y + "add(x = x, y = §1.0);", "typed value"),
    (Y + "add(x = x, y = fp32(§1.0.0));", "expected a number"),
    (Y + "add(x = x, y = fp32(0§,5));", r"expected '\)'"),
    ("int8 y = const()[val = int8(§128)];", "out of range for int8"),
    (Y + "const()[val = tensor<fp32, [2]>(§[1])];", r"has shape \(1,?\)"),
    (Y + "const()[val = tensor<fp32, [2]>([1, 2, §3])];", "one value more"),
    (Y + "const()[val = tensor<fp32, [2, 2]>([[1, 2], §[3]])];", "this row has 1"),
    ('/* é */ string y = const()[val = string(§"open)];', "never ends"),
    ('string y = const()[val = string(§"\\q")];', "unknown escape"),
    ("§/* open", "never ends"),
]


@pytest.mark.parametrize(("line", "message"), MISTAKES)
def test_an_error_names_its_cause_and_place(line, message, tmp_path):
    path = tmp_path / "broken.mil"
    path.write_text(program(line.replace("§", "")), "utf-8")
    with pytest.raises(aneext.ParseError, match=message) as caught:
        aneext.compile(path, device="cpu")
    column = line.index("§") + 1
    assert (caught.value.line, caught.value.column) == (3, column)
    first, shown, caret = str(caught.value).splitlines()
    assert first.startswith(f"{path}:3:{column}: ")
    assert shown[caret.index("^") :].startswith(line[column:][:40])


def test_text_cut_anywhere_is_named_as_truncated():
    for length in range(len(SCALES.rstrip())):
        with pytest.raises(aneext.ParseError, match="truncated"):
            Module.parse(SCALES[:length])


def test_utf16_is_named(tmp_path):
    (tmp_path / "m.mil").write_text(SCALES, "utf-16")
    with pytest.raises(aneext.ParseError, match="UTF-16"):
        aneext.compile(tmp_path / "m.mil")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.integers(0, len(SCALES)), st.integers(0, 3), st.text('()[]<>{},;="x1 \n\0é', max_size=3))
def test_an_edited_program_is_refused_or_prints_stably(start, removed, inserted):
    module = None
    with contextlib.suppress(aneext.ParseError):
        module = Module.parse(SCALES[:start] + inserted + SCALES[start + removed :])
    if module is not None:
        assert str(Module.parse(str(module))) == str(module)
