"""Names from a model or a file never reach a terminal with their control characters."""

import re
import warnings

import numpy as np
import pytest

import aneext
from aneext import _core
from onnx_models import parse

# C0, DEL, C1, and a bidirectional override and isolate. A raw newline would forge a line.
CONTROLS = "\x1b[31m\r\a\x7f\x9b\u202e\u2066"
NAME = f"é{CONTROLS}\nforged"
X = np.full((2, 64), 300, np.float32)


def assert_safe(text, names=True):
    assert not re.search("[\0-\t\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\nforged", text), text
    assert not names or "[31m" in text, text


def graph():
    """Every name in it is hostile, and it overflows fp16."""
    g = aneext.Graph()
    x = g.input(f"x{NAME}", (f"n{NAME}", 64))
    weight = g.constant(np.eye(64, dtype=np.float32) * 300, name=f"w{NAME}")
    y = g.linear(x, weight, name=f"op{NAME}") * g.parameter(f"p{NAME}", X[0])
    g.output(f"y{NAME}", y)
    g.output(f"z{NAME}", g.reduce_argmax(y, name=f"argmax{NAME}"))
    return g, x


def onnx_file(folder, op="Relu"):
    model = parse("(float[n, 64] x) => (float[n, 64] y) { y = Relu(x) }")
    (x,), (y,), (node,) = model.graph.input, model.graph.output, model.graph.node
    x.name = node.input[0] = f"x{NAME}"
    y.name = node.output[0] = f"y{NAME}"
    model.graph.name = model.producer_name = node.name = NAME
    node.op_type = op
    for port in (x, y):
        port.type.tensor_type.shape.dim[0].dim_param = f"n{NAME}"
    path = folder / f"{NAME}.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def test_what_objects_print_as(tmp_path):
    g, value = graph()
    program = aneext.compile(g, device="cpu", shapes={f"n{NAME}": 2})
    report = aneext.check(g, shapes={f"n{NAME}": 2}, inputs={f"x{NAME}": X})
    request = program.request()
    session = aneext.compat.InferenceSession(onnx_file(tmp_path))
    named = [value, program, program.inputs, program.profile({f"x{NAME}": X}), request.inputs]
    named += [report, report.findings, session.get_inputs()[0]]
    others = [g, request, program.queue(), program.placement, report.to_json(), session]
    for thing in named:
        assert_safe(repr(thing))
        assert_safe(str(thing))
    assert_safe(repr(g))
    for thing in [*others, session.get_modelmeta(), report.mil]:
        assert_safe(str(thing), names=False)


def test_errors(tmp_path):
    g, value = graph()
    program = aneext.compile(g, device="cpu")
    (tmp_path / f"{NAME}.mil").write_text(f"program(1.3) {{ {CONTROLS.replace(chr(13), '')}")
    mistakes = [
        lambda: program(),
        lambda: program(X[0]),
        lambda: program.run({NAME: X}),
        lambda: program.request(),
        lambda: program.set_parameters({f"p{NAME}": X}),
        lambda: g.input(f"x{NAME}", (1,)),
        lambda: g.matmul(value, value, name=NAME) + np.ones((3, 5, 7)),
        lambda: getattr(g, NAME),
        lambda: aneext.compile(g, function=NAME),
        lambda: aneext.compile(g, shapes={NAME: 1}),
        lambda: aneext.compile(g, cpu_ops=[NAME], emulate="M4", shapes={f"n{NAME}": 2}),
        lambda: aneext.compile(g, emulate=NAME),
        lambda: aneext.compile(tmp_path / f"{NAME}.mil"),
        lambda: aneext.compile(tmp_path / f"absent{NAME}"),
        lambda: aneext.compile(onnx_file(tmp_path, op=NAME)),
        lambda: aneext.llm.load(tmp_path / f"{NAME}.gguf"),
    ]
    for mistake in mistakes:
        with pytest.raises((aneext.Error, AttributeError, OSError)) as caught:
            mistake()
        assert_safe(str(caught.value), names=False)


def test_warnings_and_the_summary_of_compress(capsys):
    g, _ = graph()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        aneext.compile(g, emulate="M4", shapes={f"n{NAME}": 2}, allow_cpu=True)(X)
        aneext.compress(g, "int4", samples=[X])
    assert_safe("\n".join(str(warning.message) for warning in caught))
    assert_safe(capsys.readouterr().err, names=False)


def test_escaped_text_reads_back_as_mil():
    g = aneext.Graph()
    g.output("y", g.input("x", (1,)) + 1)
    note = '[buildInfo = dict<string, string>({{"k", "\x9b\u202e"}})]'
    text = str(g).replace("{", note + " {", 1)
    printed = str(_core.Module.parse(text))
    assert_safe(printed, names=False)
    assert "\\u202e" in printed
    assert str(_core.Module.parse(printed)) == printed


@pytest.mark.filterwarnings("always::aneext.PrecisionWarning")
@pytest.mark.parametrize("as_json", [[], ["--json"]])
def test_commands(here, tmp_path, as_json):
    model = onnx_file(tmp_path)
    saved = tmp_path / f"saved{NAME}"
    aneext.compile(graph()[0], device="cpu", shapes={f"n{NAME}": 2}).save(saved)
    np.save(tmp_path / "x.npy", X)
    commands = [
        (0, "inspect", model),
        (0, "inspect", saved),
        (0, "run", model, "x.npy", "--device", "cpu"),
        (0, "run", saved, "x.npy", "--emulate", "M4", "--allow-cpu"),
        (1, "check", saved, "--inputs", "x.npy"),
        (0, "convert", model, f"out{NAME}"),
        (2, "run", model, f"{NAME}.npy"),
        (2, "run", model, f"--{NAME}"),
        (2, "run", saved, "x.npy", "--function", NAME),
    ]
    for expected, *words in commands:
        code, out, err = here(*words, *as_json)
        assert code == expected, (words, err)
        assert_safe(out + err)
