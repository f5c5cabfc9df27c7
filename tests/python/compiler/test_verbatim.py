"""`check` on a program as it is written, and against what Apple's compiler was recorded to say."""

import json
import lzma

import numpy as np
import pytest

import aneext
from engine_checks import devices, model, normal
from mil_text import program
from shared_files import shared


def half(*shape):
    return normal(*shape).astype(np.float16)


def records(name):
    with lzma.open(shared(f"recordings/{name}.jsonl.xz")) as lines:
        return [json.loads(line) for line in lines]


@pytest.mark.parametrize("verbatim", [False, True])
def test_no_program_that_apple_accepted_is_refused(verbatim):
    accepted = [record for record in records("verdicts") if record["verdict"] == "accepted"]
    runs = [(r, r["chips"][-1]) for r in accepted if "main<ios18>()" not in r["mil"]]
    programs = {record["id"]: record for record in records("programs")}
    timings = map(json.loads, shared("recordings/timings.jsonl").read_text().splitlines())
    oldest = {t["program"]: t["chip"] for t in sorted(timings, key=lambda t: t["chip"])[::-1]}
    runs += [(programs[name], chip) for name, chip in oldest.items()]
    assert len(runs) == 470 + 127
    for record, chip in runs:
        report = aneext.check(record["mil"], chip, verbatim=verbatim)
        assert (report.verdict != "cpu", devices(report)) == (True, ["ane"]), record["id"]
        # Doubting everything would pass too. These are bool ports, a long axis on M4, and silu.
        doubts = {finding.rule for finding in report.findings if finding.verdict == "uncertain"}
        assert doubts <= ({"R2", "R24", "R38"} if verbatim else set()), record["id"]


def test_no_well_formed_program_that_apple_refused_is_accepted():
    refused = [r for r in records("verdicts") if r["verdict"] == "refused" and not r["defect"]]
    assert len(refused) == 7
    for record in refused:
        for chip in record["chips"]:
            as_written = aneext.check(record["mil"], chip, verbatim=True)
            assert as_written.verdict in ("uncertain", "cpu"), record["id"]
            assert aneext.check(record["mil"], chip).verdict != "accepted", record["id"]


@pytest.mark.parametrize("name", ["unary_log_c64", "unary_clip_c64", "limit_W_16385"])
def test_a_recorded_refusal_that_aneext_repairs_is_rewritten(name):
    (text,) = [record["mil"] for record in records("verdicts") if record["id"] == name]
    assert aneext.check(text, "M1", verbatim=True).verdict == "cpu"
    (finding,) = aneext.check(text, "M1").findings
    assert finding.verdict == "rewritten"
    assert "as written" in finding.message


ONES = np.ones(2, np.float16)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda g, x: g.batch_norm(x, ONES, ONES), "sub, mul"),
        (lambda g, x: g.max_pool(x, [3, 4], [1, 1]), "reduce_max"),
        (lambda g, x: g.split(x, num_splits=2, axis=1)[0], "slice_by_size"),
        (lambda g, x: g.minimum(x.astype("float32"), 1e9), "limit"),
        (lambda g, x: x.astype("float32") + 1e-12, "6e-8"),
    ],
)
def test_an_op_that_does_not_stay_as_it_is_is_rewritten(build, words):
    last = aneext.check(model(build, x=half(1, 2, 3, 4))).findings[-1]
    assert last.verdict == "rewritten"
    assert words in last.message


@pytest.mark.parametrize(
    ("verdict", "rule", "build"),
    [
        ("accepted", "R12", lambda g, x: g.gelu(x)),
        ("accepted", "R11", lambda g, x: g.square(x)),
        ("cpu", "R2", lambda g, x: g.relu(x.astype("float32"))),
        ("cpu", "R14", lambda g, x: g.sin(x)),
        ("cpu", "R16", lambda g, x: g.cumsum(x)),
        ("cpu", "R17", lambda g, x: g.tan(x)),
        ("cpu", "R19", lambda g, x: g.relu(g.square(x))),
        ("cpu", "R19", lambda g, x: g.reduce_sum(x, [1]) * 0),
        ("cpu", "R23", lambda g, x: x.reshape(2, 2, 2, 2, 5, 10)),
        ("cpu", "R26", lambda g, x: g.conv(x, half(1, 2, 1, 14))),
        ("cpu", "R60", lambda g, x: g.conv(x, x[:, :, :1, :1])),
        ("cpu", "R69", lambda g, x: g.pixel_unshuffle(x, 2)),
        ("uncertain", "R21", lambda g, x: g.identity(g.relu(x))),
        ("uncertain", "R25", lambda g, x: g.conv(x, half(16385, 2, 1, 1))),
        ("uncertain", "R35", lambda g, x: g.scaled_dot_product_attention(x, x, x, half(2, 2))),
        ("uncertain", "R37", lambda g, x: g.softplus(x)),
        ("uncertain", "R39", lambda g, x: g.floor(x) * 2),
        ("uncertain", "R41", lambda g, x: x[..., 1:]),
        ("uncertain", "R67", lambda g, x: x * g.sigmoid(x)),
        ("uncertain", "R68", lambda g, x: g.pad(x, [1, 0, 0, 0, 0, 0])),
        ("uncertain", "R70", lambda g, x: g.max_pool(x, [1, 3], [1, 3])),
    ],
)
def test_the_verdict_as_written(verdict, rule, build):
    g = model(build, x=half(2, 2, 2, 100))
    report = aneext.check(g, "M1", verbatim=True)
    assert report.verdict == verdict
    assert (verdict, rule) in [(finding.verdict, finding.rule) for finding in report.findings]
    assert devices(report) == ["cpu" if verdict == "cpu" else "ane"]


@pytest.mark.parametrize(
    ("build", "inputs", "reason"),
    [
        (lambda g, x: g.reshape(x, [4]), {"x": half(4)}, "R9"),
        (lambda g, x: g.cast(x, "fp16"), {"x": np.int32([1])}, '"x" is int32'),
        (lambda g, x: [x + n for n in range(255)], {"x": half(4)}, "255"),
    ],
)
def test_ports_that_no_program_can_have(build, inputs, reason):
    report = aneext.check(model(build, **inputs), verbatim=True)
    assert report.verdict == "cpu"
    assert reason in report.segments[0].reason


def test_the_report_has_the_text_itself_and_every_op():
    four = "tensor<fp16, [4]>"
    text = program(f"{four} unread = silu(x = x);\n{four} y = relu(x = x);", f"{four} x")
    report = aneext.check(text, verbatim=True)
    assert report.mil == text
    assert [(f.line, f.verdict) for f in report.findings] == [(3, "uncertain"), (4, "accepted")]


def test_inputs_show_the_fault_that_the_passes_cure():
    x = np.float16([1, 20])
    g = model(lambda g, x: g.relu(g.softplus(g.abs(x))), x=x)
    assert aneext.check(g, inputs={"x": x}).divergence is None
    report = aneext.check(g, inputs={"x": x}, verbatim=True)
    assert (report.divergence.kind, report.divergence.finding.op) == ("drift", "softplus")
    lost = 20 / np.linalg.norm(np.logaddexp(0, [1, 20]))
    assert report.output_errors["y0"] == pytest.approx(lost, rel=0.001)


def test_a_state_is_judged_and_traced():
    g = aneext.Graph()
    state, x = g.state("total", (4,), "float16"), g.input("x", (4,), "float16")
    g.write_state(state, total := g.read_state(state) + x)
    g.output("y", g.relu(total))
    report = aneext.check(g, inputs={"x": half(4)}, verbatim=True)
    assert (report.verdict, report.output_errors) == ("uncertain", {"y": 0})


def test_shapes_must_be_those_that_are_written():
    g = aneext.Graph()
    g.output("y", g.relu(g.input("x", (None, 4), "float16")))
    with pytest.raises(aneext.InputError, match="fixed shapes"):
        aneext.check(g, verbatim=True)
    with pytest.raises(aneext.InputError, match="cannot go with verbatim"):
        aneext.check(g, shapes={"x": (2, 4)}, verbatim=True)
    with pytest.raises(aneext.InputError, match=r"not \(3"):
        aneext.check(model(lambda g, x: g.relu(x), x=half(4)), inputs={"x": half(3)}, verbatim=True)


@pytest.mark.parametrize(("chip", "verdict"), [("M1", "uncertain"), ("M4", "accepted")])
def test_8_bit_weights_are_doubted_where_they_have_a_fault(chip, verdict):
    def build(g, x):
        weight = g.constexpr_blockwise_shift_scale(np.ones((1, 2), np.int8), np.float16([[0.5]]))
        return g.linear(x, weight, np.zeros(1, np.float16))

    x = np.float16([[5000, 0]])
    g = model(build, x=x)
    assert aneext.check(g, chip, verbatim=True).verdict == verdict
    assert (aneext.compile(g, emulate=chip, verbatim=True)(x) == 2500) == (verdict == "accepted")


def test_a_product_of_rank_5_is_rewritten():
    g = model(lambda g, x: g.matmul(x, x), x=half(2, 2, 2, 4, 4))
    assert aneext.check(g, verbatim=True).verdict == "cpu"
    assert aneext.check(g).verdict == "rewritten"
