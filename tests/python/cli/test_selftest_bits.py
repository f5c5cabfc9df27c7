"""The probes whose outputs `aneext selftest` records."""

import hashlib
import json
import os
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import aneext
from aneext.cli.selftest import FORMAT, runner
from aneext.cli.selftest.bits import patterns
from aneext.cli.selftest.bits.checks import GROUPS
from aneext.cli.selftest.bits.draws import Draws
from aneext.cli.selftest.bits.probe import Probe, op
from aneext.cli.selftest.bits.recording import compare_bits, pack, unpack
from aneext.cli.selftest.privacy import anonymize

REPLAY = Path(__file__).parents[3] / "scripts/replay_selftest.py"


@pytest.fixture(scope="module")
def probes():
    return {name: list(group()) for name, (_, group) in GROUPS.items()}


@pytest.fixture
def replay(capsys, monkeypatch):
    def run(report, *options):
        Path("edited.json").write_text(json.dumps(report))
        monkeypatch.setattr(sys, "argv", ["replay", "edited.json", *options])
        return runpy.run_path(str(REPLAY))["main"](), capsys.readouterr().out

    return run


def test_the_draws_are_splitmix64():
    """Its first words for the seed 0, which is the CRC of no text."""
    draws = Draws("")
    words = [*draws.words(1).tolist(), *draws.words(2).tolist()]
    assert words == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


def test_the_operands_are_those_of_reports_already_written(probes):
    """A report holds no inputs. Give a changed probe a new subject, or raise the format."""
    digests = "".join(probe.digest() for group in probes.values() for probe in group)
    assert (FORMAT, hashlib.sha256(digests.encode()).hexdigest()[:16]) == (1, "1cdff783ee19a058")


def test_a_group_has_few_compiles_and_no_subject_twice(probes):
    for group in probes.values():
        assert len({probe.subject for probe in group}) == len(group) <= 20


def test_all_the_outputs_fit_in_a_megabyte(probes):
    outputs = [probe.emulate("M4") for group in probes.values() for probe in group]
    assert sum(len(pack(output)) for output in outputs) < 1e6


def test_any_bits_survive_the_report():
    bits = np.random.default_rng(0).permutation(2**16).astype(np.uint16).reshape(4, -1)
    recording = {"shape": list(bits.shape), "output": pack(bits.view(np.float16))}
    stored = json.loads(json.dumps(anonymize(recording)))
    np.testing.assert_array_equal(unpack(stored).view(np.uint16), bits)


def test_one_step_or_the_sign_of_a_zero_is_other_bits():
    x = np.float16([[1, 0, 2, 3]])
    probe = Probe("abs", op("abs"), [x])
    assert compare_bits(probe, x, "M4")[1:3] == ("same bits", "all 4 values")
    off = np.float16([[1 + 2**-9, -0.0, 2, 3]])
    assert compare_bits(probe, off, "M4")[1:3] == ("other bits", "2 of 4 values, by up to 2 steps")


def in_turn(rows):
    return np.cumsum(rows, 1, dtype=rows.dtype)[:, -1]


def in_pairs(rows):
    return rows[:, 0] if rows.shape[1] == 1 else in_pairs(rows[:, ::2] + rows[:, 1::2])


@pytest.mark.parametrize("accumulator", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("total", "together"),
    [(in_turn, lambda i, j: max(i, j) + 1), (in_pairs, lambda i, j: 2 ** (i ^ j).bit_length())],
)
def test_the_sums_give_their_order_away(accumulator, total, together):
    """`together` is the size of the smallest partial sum that holds both of two terms."""
    rows = patterns.summands(Draws("order"), 8)[:384]
    left = total(rows.astype(accumulator)).astype(np.float16) * np.float16(2**14)
    pairs = zip(rows.argmax(1).tolist(), rows.argmin(1).tolist(), strict=True)
    assert (8 - left).tolist() == [together(i, j) for i, j in pairs]


def test_the_products_give_their_weights_back(probes):
    """So a compressed weight shows how it was expanded."""
    probe = probes["bits-compressed"][0]
    weight = probe.weights["quantized_data"][:, :, 0, 0] * probe.weights["scale"][:, None]
    with aneext.compile(probe.graph(), device="cpu") as program:
        np.testing.assert_array_equal(probe.output_of(program)[0, :, 0, :32], weight)


def test_a_report_is_enough_to_replay_its_probes(double, here, replay, probes):
    code, output, _ = here("selftest", "bits-compressed")
    assert code == 0
    assert "the test double, which is no hardware result, in 4 of 4" in " ".join(output.split())
    report = json.loads(Path("aneext-selftest.json").read_text())
    observations = report["checks"][0]["observations"]
    assert report["format"] == FORMAT
    assert all(seen["recording"]["simulated"] for seen in observations)
    assert all(seen["detail"].endswith("(simulated)") for seen in observations)

    code, output = replay(report, "--save", "probes")
    assert (code, output.count("same bits"), output[:9]) == (0, 4, "Simulated")
    folder = Path("probes/bits-compressed/0-int8-weights")
    arrays = np.load(folder / "arrays.npz")
    again = aneext.compile(folder, emulate=report["engine"]["rules"], verbatim=True)(arrays["x"])
    assert again.tobytes() == arrays["y"].tobytes()

    changed = unpack(observations[0]["recording"])
    changed.view(np.uint16)[0, 0, 0, 0] += 1
    observations[0]["recording"]["output"] = pack(changed)
    observations[1]["recording"]["operands"] = "0"
    code, output = replay(report)
    assert (code, output.count("same bits")) == (1, 2)
    assert "other bits, 1 of 3,072 values" in output
    assert "it had other operands" in output


def test_an_engine_with_other_bits_is_an_answer_and_no_failure(double, here, monkeypatch):
    monkeypatch.setenv("ANEEXT_DOUBLE_SETTINGS", "wrong_strides=1")
    code, output, _ = here("selftest", "bits-pools", "--json")
    first = json.loads(output)["checks"][0]["observations"][0]
    assert (code, first["outcome"], first["recording"]["shape"]) == (
        0,
        "other bits",
        [1, 1024, 1, 1],
    )


def test_a_probe_that_crashes_or_fails_loses_no_other(double, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("""
import os
from aneext import DeviceError
from aneext.cli.selftest.bits.probe import Probe

def graph(probe, graph=Probe.graph):
    if probe.subject == "int8 weights in blocks":
        os.kill(os.getpid(), 9)
    if probe.subject == "4-bit palette":
        raise DeviceError("planted")
    return graph(probe)

Probe.graph = graph
""")
    monkeypatch.syspath_prepend(tmp_path)
    found = runner.run_in_child("bits-compressed", 60)
    assert [(seen.subject, seen.outcome, bool(seen.recording)) for seen in found] == [
        ("int8 weights", "same bits", True),
        ("int8 weights in blocks", "crashed", False),
        ("4-bit palette", "failed", False),
        ("sparse weights", "same bits", True),
    ]


def test_an_engine_that_no_longer_answers_is_not_asked_for_every_probe(monkeypatch):
    def hang(command, *_):
        log, first = command[-2], int(command[-1])
        Path(log).write_text(
            json.dumps({"step": first, "ahead": list("abcd")[first:]}) + os.linesep
        )

    monkeypatch.setattr(runner, "_run", hang)
    assert [seen[:2] for seen in runner.run_in_child("bits-pools", 1)] == [
        ("a", "timed out"),
        ("b", "timed out"),
        ("c", "skipped"),
        ("d", "skipped"),
    ]
