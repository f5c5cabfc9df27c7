"""The cases recorded from coremltools' own op tests."""

import json
import tarfile
from collections import Counter

import numpy as np
import pytest
import torch

import aneext
from aneext import _core
from aneext._core import Trait
from aneext.importers import import_model
from exact_mil import exact_outputs
from shared_files import needs_shared, shared
from unproven_forms import assert_proven

pytestmark = needs_shared
CASE_COUNT = 1094

# The cases that do not pass, by the hash that ends their names.
REFUSED = {
    "701e0f1d": "batch_norm.*is declared tensor<fp16",  # The package itself is ill-typed.
    "75a86e59": "crop_resize.*UNALIGN_CORNERS",
    "b7cd592e": "crop_resize.*UNALIGN_CORNERS",
    "3ee0e3e1": "matmul.*integer type",
    "1d801db8": "matmul.*integer type",
}
MISTYPED_LITERAL = ["180b20f4", "9a38b716", "cf0a2608", "dd290838"]
CHANNELS_IGNORED = "c0caf7e3"
ROUNDED_TO_FP16 = [
    *("2c6d071f", "81926b36", "467fd741"),  # conv
    *("137deb60", "2f9b67b1", "7bf07b0f", "3ef7e801", "5917c913"),  # conv_transpose
    *("7ceb92d7", "8a1f2563", "3ac2485b", "7b9ac2b3"),  # instance_norm
    *("1b99cded", "68d7f49e"),  # l2_norm
    *("5e472f08", "20617675", "56115ca5", "9e2a2547", "bb40761c"),  # lstm, rnn, gru
    *("37fee95e", "42bcb080", "f0282443"),  # add
]
EXCEPTIONS = {*REFUSED, *MISTYPED_LITERAL, CHANNELS_IGNORED, *ROUNDED_TO_FP16}


class Case:
    def __init__(self, folder):
        self.folder = folder
        self.package = folder / "model.mlpackage"
        self.facts = json.loads((folder / "case.json").read_text())

    def arrays(self, name):
        with np.load(self.folder / f"{name}.npz") as stored:
            return dict(stored)

    def limits(self):
        is_fp16 = self.facts["precision"] == "fp16"
        return {key: 2e-2 if is_fp16 else self.facts[key] for key in ("atol", "rtol")}

    def mismatch(self, expected=None, **options):
        """What is wrong with our outputs, or None."""
        with aneext.compile(self.package, device="cpu", threads=1, **options) as program:
            outputs = program.run(self.arrays("inputs"))
        expected = expected or self.arrays("expected")
        assert expected
        for name, want in expected.items():
            got = outputs[name]
            if got.shape != want.shape:
                return f"{name} has shape {got.shape}, not {want.shape}"
            if not np.allclose(got.astype(np.float64), want.astype(np.float64), **self.limits()):
                return f"{name} is {got.ravel()[:8]}, not {want.ravel()[:8]}"
        return None


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("op-cases")
    with tarfile.open(shared("op-cases.tar.xz")) as archive:
        for member in archive:
            if member.isfile():
                path = folder / member.name
                assert path.resolve().is_relative_to(folder.resolve())
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(archive.extractfile(member).read())
    return {path.parent.name[-8:]: Case(path.parent) for path in sorted(folder.rglob("case.json"))}


def test_at_least_97_percent_pass(cases):
    assert len(cases) == CASE_COUNT
    wrong = {
        case.folder.name: problem
        for key, case in cases.items()
        if key not in EXCEPTIONS and (problem := case.mismatch())
    }
    assert wrong == {}
    assert 1 - len(EXCEPTIONS) / CASE_COUNT >= 0.97


def test_the_unsupported_are_refused_by_name(cases):
    for key, message in REFUSED.items():
        with pytest.raises(aneext.CompileError, match=message):
            cases[key].mismatch()


def test_some_cases_hold_fp16_values_to_an_fp32_tolerance(cases):
    """The exact result, in the type of its port, fails each. We meet it at the same tolerance."""
    for key in ROUNDED_TO_FP16:
        case = cases[key]
        results, recorded = (
            exact_outputs(case.package, case.arrays("inputs")),
            case.arrays("expected"),
        )
        pairs = [
            (y.astype(port).astype(float), recorded[name]) for name, (y, port) in results.items()
        ]
        assert not all(np.allclose(*pair, **case.limits()) for pair in pairs), key
        assert all(np.allclose(*pair, atol=2e-3, rtol=2e-3) for pair in pairs), key
        exact = {name: y for name, (y, _) in results.items()}
        assert case.mismatch(exact, io_dtype="float32") is None, key


def test_some_cases_expect_7_899_for_7_9(cases):
    """The image holds 4 * row + column + 1, and the point lies at row 1.5, column 0.9."""
    for key in MISTYPED_LITERAL:
        ((name, expected),) = cases[key].arrays("expected").items()
        mistyped = np.isclose(expected, 7.899)
        assert mistyped.sum() == 1
        assert cases[key].mismatch({name: np.where(mistyped, 7.9, expected)}) is None


def test_one_case_normalises_without_the_neighbouring_channels(cases):
    case = cases[CHANNELS_IGNORED]
    x = torch.from_numpy(case.arrays("inputs")["x"])
    right = {
        f"local_response_norm_{index}": torch.nn.functional.local_response_norm(x, size).numpy()
        for index, size in enumerate([2, 3])
    }
    assert all(
        np.abs(right[name] - got).max() > 5e-3 for name, got in case.arrays("expected").items()
    )
    assert case.mismatch(right) is None


def test_the_engine_compiler_keeps_the_meaning_of_every_case_in_proven_forms(cases):
    """Against the CPU, which the tests above hold to the recorded values."""
    on_engine = 0
    for key, case in cases.items():
        if key in REFUSED:
            continue
        module, inputs = import_model(case.package), case.arrays("inputs")
        expected = aneext.compile(module, device="cpu", threads=1).run(inputs)
        program = aneext.compile(module, emulate="M1", guard=False, threads=1)
        for name, got in program.run(inputs).items():
            want = expected[name].astype(np.float64)
            limit = 0.01 * np.abs(want).max(initial=1)
            assert np.abs(got - want).max(initial=0) <= limit < np.inf, case.folder.name
        if any("emulates" in segment.reason for segment in program.placement):
            assert_proven(module)
            on_engine += 1
    assert on_engine > CASE_COUNT / 2


def test_the_recorded_results_bear_out_the_traits(cases):
    """Where every op of a case claims to keep within its data, the results must."""
    checked = Counter()
    for key, case in cases.items():
        if key in REFUSED:
            continue
        body, _, _ = import_model(case.package).function()
        ops = [op for op in body.ops if op.kind != "const"]
        moves = all(op.has(Trait.MOVES_DATA) for op in ops)
        if not all(op.has(Trait.MOVES_DATA) or op.has(Trait.WITHIN_DATA) for op in ops) or any(
            _core.role_of(op.kind, name) == _core.Role.DATA and values[0].is_constant
            for op in ops
            for name, values in op.arguments
        ):
            continue
        if not ops or any(op.kind == "cast" and "float" not in op.results[0].dtype for op in ops):
            continue
        data = np.concatenate([x.ravel() for x in case.arrays("inputs").values()]).astype(float)
        for y in case.arrays("expected").values():
            assert abs(y.astype(float)).max(initial=0) <= 1.002 * abs(data).max(), case.folder.name
            if moves:
                nearest = abs(np.unique(y)[:100, None] - data).min(-1)
                assert (nearest <= 0.002 * abs(data).max()).all(), case.folder.name
        checked.update({op.kind for op in ops})
    assert len(checked) >= 25, checked
