"""The estimate of a call's time, and its fit to timings that others recorded on engines."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import aneext
from aneext import _core
from aneext._source import read_source
from shared_files import shared

ROOT = Path(__file__).parents[3]
CHIPS = ["M1", "M2", "M3", "M4", "M5"]


@pytest.fixture(scope="module")
def fitting():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/fit_estimate.py")))


@pytest.fixture(scope="module")
def timings(fitting):
    return fitting.read_timings(shared("recordings"))


def costs_in(header):
    rows = re.findall(r"Chip::(\w+), \{(.*?)\}", header)
    return {chip: np.array(row.split(","), float) for chip, row in rows}


def model(build, *shapes):
    g = aneext.Graph()
    g.output("y", build(g, *(g.input(f"x{i}", s, "float16") for i, s in enumerate(shapes))))
    return g


def terms(build, *shapes, chip="M4"):
    return _core.estimate_terms(read_source(model(build, *shapes)).module, chip)


def assert_agrees(ratios):
    assert np.mean((ratios >= 0.5) & (ratios <= 2)) >= 0.85
    assert 0.8 <= np.median(ratios) <= 1.25


def test_programs_left_out_of_the_fit_are_estimated_well(fitting, timings):
    assert_agrees(fitting.held_out(timings, fitting.by_program(timings)))


def test_programs_that_do_the_same_work_are_left_out_together(fitting, timings):
    folds = set(zip((t.program for t in timings), fitting.by_program(timings), strict=True))
    fold = dict(folds)
    assert len(fold) == len(folds)
    assert fold["relu_256x4096"] == fold["gelu_256x4096"]
    assert fold["square_1024"] == fold["matmul_1024x1024x1024"]


def test_a_timing_left_out_has_no_part_in_its_estimate(fitting, timings):
    groups = [timing.program == "mha_512" or None for timing in timings]
    slowed = [
        t._replace(seconds=t.seconds * 100) if out else t
        for t, out in zip(timings, groups, strict=True)
    ]
    np.testing.assert_allclose(
        fitting.held_out(slowed, groups) * 100, fitting.held_out(timings, groups)
    )


def test_the_costs_and_the_manual_are_what_the_script_gives(fitting, timings):
    committed, fitted = costs_in(fitting.HEADER.read_text()), costs_in(fitting.header(timings))
    assert list(committed) == list(fitted) == CHIPS
    # One unit in the last of three digits.
    np.testing.assert_allclose(list(committed.values()), list(fitted.values()), rtol=0.01)
    assert fitting.validation(timings) in (ROOT / "docs/estimate.md").read_text("utf-8")


@pytest.mark.parametrize("verbatim", [True, False])
def test_check_agrees_with_the_timings(timings, verbatim):
    """The timings are of the programs as written, so a rewrite that adds work counts as a miss."""
    programs = {(timing.mil, timing.chip) for timing in timings}
    estimates = {key: aneext.check(*key, verbatim=verbatim).estimated_seconds for key in programs}
    assert_agrees(np.array([estimates[t.mil, t.chip] / t.seconds for t in timings]))


def test_a_term_that_no_timing_shows_takes_its_cost_from_the_other_chips(fitting, timings):
    assert not any(t.terms["reduced_bytes"] for t in timings if t.chip == "M3")
    term = list(timings[0].terms).index("reduced_bytes")
    costs = {chip: row[term] for chip, row in fitting.fit(timings, CHIPS).items()}
    own = costs.pop("M3")
    assert min(costs.values()) / 2 < own < max(costs.values())


@pytest.mark.parametrize("chip", CHIPS)
def test_the_estimate_is_the_terms_times_their_costs(chip, fitting):
    def build(g, x):
        return g.softmax(x + g.conv(x, np.ones((2048, 2048, 1, 1), np.float16)), axis=1)

    report = aneext.check(model(build, (1, 2048, 1, 2048)), chip)
    amounts = list(
        _core.estimate_terms(_core.parse_without_weights(report.mil.encode(), b""), chip).values()
    )
    costs = costs_in(fitting.HEADER.read_text())[chip]
    assert min(amounts) > 0
    assert report.estimated_seconds == pytest.approx(costs @ amounts)
    # No work is free.
    assert min(costs) > 9e-14


def test_the_terms_count_what_they_name():
    def build(g, x, y):
        scores = g.softmax(g.matmul(g.transpose(x, [1, 0]), y), axis=1)
        return g.reduce_sum(g.reshape(scores * np.ones(512, np.float16), [-1, 8]), axes=[1])

    found = terms(build, (32, 64), (32, 512))
    assert found.pop("weight_bytes") == pytest.approx(1024, abs=32)  # With the ops' options.
    assert found == {
        "calls": 1,
        "multiply_adds": 64 * 32 * 512,
        "spilled_multiply_adds": 0,
        "result_bytes": 2 * (64 * 32 + 64 * 512),
        "reduced_bytes": 3 * 2 * 64 * 512,
        "input_bytes": 2 * 32 * (64 + 512),
        "output_bytes": 2 * 64 * 64,
    }


def test_a_product_spills_only_if_neither_factor_fits_on_the_chip():
    def spilled(rows, chip):
        def build(g, x):
            return g.linear(x, np.ones((2000, 1000), np.float16), np.ones(2000, np.float16))

        found = terms(build, (rows, 1000), chip=chip)
        return found["spilled_multiply_adds"] / found["multiply_adds"]

    assert [spilled(1, "M1"), spilled(4000, "M1"), spilled(4000, "M5")] == [0, 0.5, 0]


@pytest.mark.parametrize(("count", "paid"), [(2, 0), (5, 3)])
def test_two_elementwise_ops_after_a_product_are_free(count, paid):
    def build(g, x):
        x = g.matmul(x, x) + np.ones(8, np.float16)
        for _ in range(count - 1):
            x = g.tanh(x)
        return x

    assert terms(build, (8, 8))["result_bytes"] == paid * 128
    assert terms(lambda g, x: g.matmul(x, x) + x, (8, 8))["result_bytes"] == 128


def test_a_later_chip_has_the_costs_of_the_last_with_timings():
    g = model(lambda g, x: g.relu(x), (256, 256))
    m4, m5, m6 = (aneext.check(g, chip).estimated_seconds for chip in ("M4", "M5", "M6"))
    assert m4 != m5 == m6


def test_a_compressed_weight_counts_as_it_is_stored():
    def build(g, x):
        indices = g.constant(np.zeros((512, 512), np.uint8), "uint4")
        return g.linear(x, g.constexpr_lut_to_dense(indices, np.ones((1, 1, 16, 1), np.float16)))

    found = terms(build, (1, 512))
    assert found["weight_bytes"] == pytest.approx(512 * 512 / 2, rel=0.01)
    assert found["result_bytes"] == 0
