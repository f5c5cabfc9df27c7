"""What `aneext.check` reports."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import aneext
from aneext._check.rules import rules, sources
from engine_checks import model, normal
from mil_text import adds_weight, blob_file, program

ROOT = Path(__file__).parents[3]
MIXED = program(
    "tensor<fp32, [2]> a = relu(x = x);\n"
    "tensor<fp32, [2]> b = softplus(x = a);\n"
    "tensor<fp32, [2]> c = sin(x = b);\n"
    "int32 y = reduce_argmax(x = c);"
)


def test_each_op_has_a_verdict_a_rule_and_a_line():
    report = aneext.check(MIXED, "M3")
    assert [(f.op, f.line, f.verdict, f.rule, f.segment) for f in report.findings] == [
        ("relu", 3, "accepted", "R12", 0),
        ("softplus", 4, "rewritten", "R37", 0),
        ("sin", 5, "uncertain", "R14", 0),
        ("reduce_argmax", 6, "cpu", "R16", 1),
    ]
    assert (report.chip, report.verdict, report.engine_share) == ("M3", "cpu", 0.75)
    assert report.findings[-1].name == "y"
    assert [bool(finding.advice) for finding in report.findings] == [False, False, True, True]


def test_the_table_leads_with_what_needs_attention():
    text = str(aneext.check(MIXED, "M3"))
    rows = re.findall(r"(?m)^(\w+) +(\w+) +line (\d) +(R\d+)", text)
    assert rows == [
        ("cpu", "reduce_argmax", "6", "R16"),
        ("uncertain", "sin", "5", "R14"),
        ("rewritten", "softplus", "4", "R37"),
    ]
    assert "estimated" in text
    assert "For R16" in text
    assert max(map(len, text.splitlines())) <= 100


def test_a_name_cannot_steer_the_terminal():
    g = model(lambda g, x: g.reduce_argmax(x, name="\x1b[2J\x9b"), x=normal(4))
    assert all(line.isprintable() for line in str(aneext.check(g)).splitlines())


def test_json_has_what_the_report_has():
    report = aneext.check(MIXED, inputs={"x": [1, 2]})
    data = json.loads(report.to_json())
    assert data == report.to_dict()
    assert [finding["verdict"] for finding in data["findings"]] == [
        finding.verdict for finding in report.findings
    ]
    assert [segment["device"] for segment in data["segments"]] == ["ane", "cpu"]
    assert data["output_errors"] == {"y": 0}


def test_the_mil_is_a_program_with_fp16_ports_of_rank_4():
    x = normal(2, 3)
    report = aneext.check(model(lambda g, x: g.softplus(x), x=x))
    legal = aneext.compile(report.mil, device="cpu")
    assert [(spec.name, spec.shape, spec.dtype) for spec in legal.inputs.values()] == [
        ("in00", (1, 1, 2, 3), "float16")
    ]
    np.testing.assert_allclose(legal(x[None, None])[0, 0], np.logaddexp(x, 0), atol=0.003)


def test_an_operand_past_the_on_chip_memory_is_a_warning():
    g = model(lambda g, x: g.linear(x, np.ones((1024, 1024), np.float32)), x=normal(1, 1024))
    assert ["R53" in text for text in aneext.check(g, "M1").warnings] == [True]
    assert aneext.check(g, "M5").warnings == ()


@pytest.mark.parametrize(
    ("op", "rule", "build"),
    [
        ("exp", "R34", lambda g, x: g.exp(x)),
        ("mul", "R28", lambda g, x: x * 4000.0),
        ("linear", "R29", lambda g, x: g.linear(x, np.full((4, 4), 500, np.float32))),
    ],
)
def test_inputs_show_the_first_overflow(op, rule, build):
    x = np.full(4, 20, np.float32)
    g = model(lambda g, x: g.tanh(build(g, g.relu(x)) * 2.0 + x), x=x)
    assert aneext.check(g, inputs={"x": x / 20}).divergence is None
    report = aneext.check(g, inputs={"x": x})
    first = report.divergence.finding
    assert (report.divergence.kind, first.op, first.rule) == ("overflow", op, rule)
    assert first is report.findings[1]
    assert report.verdict == "uncertain"
    assert "First overflow" in str(report)
    json.loads(report.to_json(), parse_constant=pytest.fail)


def test_inputs_show_the_first_op_that_strays():
    x = np.float32([0.1, 0.2, 0.3])
    g = model(lambda g, x: g.relu((x + 1000.0) - 1000.0), x=x)
    report = aneext.check(g, inputs={"x": x})
    assert (report.divergence.kind, report.divergence.finding.op) == ("drift", "sub")
    got = (x + 1000).astype(np.float16) - 1000
    error = np.linalg.norm(got - x) / np.linalg.norm(x)
    assert report.output_errors["y0"] == pytest.approx(error, rel=0.01)
    assert aneext.check(g, inputs={"x": x}, tolerance=1).divergence is None


def test_outputs_are_compared_with_the_model_as_it_was_written():
    """Each op is right here, but both values of the mask saturate at -65,504."""
    feed = {"q": np.zeros((2, 2), np.float32), "mask": np.array([True, False])}
    g = model(
        lambda g, q, mask: g.softmax(g.matmul(q, q) + g.select(mask, -1e5, -100016.0)), **feed
    )
    report = aneext.check(g, inputs=feed)
    assert report.output_errors["y0"] == pytest.approx(0.5**0.5, rel=0.01)
    assert (report.verdict, report.divergence.kind) == ("uncertain", "drift")
    assert '"y0"' in report.divergence.finding.message


def test_an_overflow_that_only_the_whole_model_has():
    """With the mask saturated, the two weights are equal."""
    feed = {"q": np.zeros((2, 2), np.float32), "mask": np.array([True, False])}
    g = model(
        lambda g, q, mask: (
            1.0 / (g.softmax(g.matmul(q, q) + g.select(mask, -1e5, -100016.0)) - 0.5)
        ),
        **feed,
    )
    divergence = aneext.check(g, inputs=feed).divergence
    assert divergence.kind == "overflow"
    assert "though no op does" in divergence.finding.message


def test_terms_that_are_too_small_for_a_product_are_found():
    x, weight = normal(8, 512, scale=0.003), normal(8, 512, scale=0.005)
    report = aneext.check(model(lambda g, x: g.linear(x, weight), x=x), inputs={"x": x})
    assert (report.divergence.kind, report.divergence.finding.rule) == ("drift", "R64")


def test_an_overflow_that_makes_an_index_invalid_is_still_reported():
    def build(g, x):
        index = g.cast(g.exp(g.linear(x, np.float32([[1]]))) * 1e-6, "int32")
        return g.gather(np.float32([1, 2]), index)

    x = np.float32([12])
    g = model(build, x=x)
    report = aneext.check(g, inputs={"x": x})
    assert (report.divergence.finding.op, report.output_errors) == ("exp", {"y0": np.inf})
    with pytest.raises(aneext.InputError, match="out of range"):
        aneext.check(g, inputs={"x": x + 4})


def test_random_values_are_no_drift():
    x = normal(64)
    g = model(lambda g, x: x + g.random_normal([64]), x=x)
    assert aneext.check(g, inputs={"x": x}).divergence is None


def test_a_model_that_computes_nothing():
    g = aneext.Graph()
    state = g.state("kept", (2,), "float16")
    g.write_state(state, g.read_state(state))
    report = aneext.check(g, inputs={})
    assert (report.findings, report.segments, report.verdict) == ((), (), "accepted")


def test_what_is_cured_is_not_reported():
    x = normal(2, 8, scale=5000)
    g = model(lambda g, x: x * g.rsqrt(g.reduce_mean(x * x, [-1], True)), x=x)
    assert aneext.check(g, inputs={"x": x}).divergence is None


def test_free_dimensions_come_from_shapes_or_inputs():
    g = aneext.Graph()
    g.output("y", g.linear(g.input("x", (None, 4)), normal(2, 4)))
    with pytest.raises(aneext.CompileError, match=r'"x".*shapes='):
        aneext.check(g)
    assert aneext.check(g, shapes={"x": (3, 4)}).segments[0].multiply_adds == 24
    assert aneext.check(g, inputs={"x": normal(5, 4)}).segments[0].multiply_adds == 40


def test_missing_weights_are_a_warning_unless_they_are_needed():
    assert "without its weights" in aneext.check(adds_weight()).warnings[0]
    with pytest.raises(aneext.CompileError, match=r"weight\.bin"):
        aneext.check(adds_weight(), inputs={"x": np.zeros(4)})
    weights = {"weights/weight.bin": blob_file(np.ones(4, np.float16))}
    assert aneext.check(adds_weight(), weights=weights, inputs={"x": np.zeros(4)}).warnings == ()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chip": "A9"}, "M1"),
        ({"chip": "M0"}, "M1"),
        ({"chip": "M4x"}, "M1"),
        ({"chip": ""}, "M1"),
        ({"chip": 4}, "chip"),
        ({"function": "other"}, "other"),
        ({"inputs": {}}, '"x" is missing'),
        ({"inputs": [1, 2]}, "inputs"),
        ({"inputs": {"z": [1, 2]}}, '"z"'),
        ({"inputs": {"x": [1, 2, 3]}}, r"\(3"),
        ({"inputs": {"x": "text"}}, '"x"'),
        ({"tolerance": float("nan")}, "tolerance"),
    ],
)
def test_a_wrong_option(options, message):
    with pytest.raises(aneext.InputError, match=message):
        aneext.check(MIXED, **options)


@pytest.mark.parametrize(("chip", "name"), [("M6", "M6"), ("m7 Max", "M7"), ("M12", "M12")])
def test_a_chip_after_m5_is_treated_as_m5(chip, name):
    g = aneext.Graph()
    g.output("y", g.conv(g.input("x", (1, 1, 1, 20)), np.ones((1, 1, 1, 15), np.float32)))
    report = aneext.check(g, chip)
    assert report.chip == name
    assert report.mil == aneext.check(g, "M5").mil != aneext.check(g, "M4").mil
    assert f"{name} is treated as M5" in str(report)
    y = aneext.compile(g, emulate=chip, guard=False)(np.ones((1, 1, 1, 20), np.float32))
    np.testing.assert_array_equal(y, np.full((1, 1, 1, 6), 15))


def test_every_rule_has_a_known_source_and_is_in_the_manual():
    assert list(rules()) == [f"R{number}" for number in range(1, 73)]
    tags = {source.partition("#")[0] for rule in rules().values() for source in rule.sources}
    assert tags == set(sources())
    command = [sys.executable, ROOT / "scripts" / "rule_docs.py", "--check"]
    assert subprocess.run(command, check=False).returncode == 0, "run scripts/rule_docs.py"


def test_inputs_need_not_suit_a_branch_that_they_do_not_take():
    g = aneext.Graph()
    x, wide = g.input("x", (None,)), g.input("wide", (), "bool")
    branches = (lambda: x.reshape(8, -1)[:2], lambda: x.reshape(3, -1)[:2])
    g.output("y", g.cond(wide, *branches))
    feed = {"x": np.arange(8, dtype=np.float32), "wide": True}
    assert aneext.compile(g, emulate="M4")(**feed).tolist() == [[0], [1]]
    assert aneext.check(g, inputs=feed).output_errors == {"y": 0}
