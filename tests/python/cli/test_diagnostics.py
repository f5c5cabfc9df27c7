"""`doctor`, `classes`, `cache` and `selftest`, and the frame around every command."""

import getpass
import json
import os
import re
import socket
import subprocess
import sys

import pytest

from aneext._check.rules import rules
from aneext.cli import _COMMANDS, main
from aneext.cli.selftest.privacy import anonymize
from aneext.cli.selftest.runner import run_in_child
from engine_cases import compile_affine, entries, run_python

CHANGED = {"ANEEXT_DOUBLE_ENCODING": "_ANEModel modelAttributes"}
WRONG_STRIDES = "wrong_strides=1"


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANEEXT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))


def elsewhere(*arguments, **environment):
    """Runs a command in a process whose engine starts up differently."""
    command = [sys.executable, "-m", "aneext", *arguments]
    done = subprocess.run(
        command, env={**os.environ, **environment}, capture_output=True, text=True
    )
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize("command", ["", *(each.__name__.rpartition(".")[2] for each in _COMMANDS)])
def test_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert ("--json" if command else "Exit codes") in capsys.readouterr().out


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "nonsense",
        "cache trim --mb nan",
        "selftest --wait -1",
        "run absent.mil",
        "bench --depths 128",
    ],
)
def test_bad_usage_is_an_error_like_any_other(here, arguments):
    code, output, errors = here(*arguments.split(), "--json")
    assert (code, json.loads(output)["error"], errors.count("\n")) == (2, "InputError", 1)
    assert "--help" in errors


def test_a_failed_clear_prints_one_json_document(here, monkeypatch):
    stuck = [(b"/cache/key", "verified", 100, 0, False)]
    monkeypatch.setattr("aneext._core.list_cache", lambda root: stuck)
    monkeypatch.setattr("aneext._core.trim_cache", lambda root, limit: 0)
    code, output, _ = here("cache", "clear", "--json")
    assert (code, json.loads(output)["error"]) == (1, "PermissionError")


def test_an_error_is_one_line_and_also_json(here):
    code, output, errors = here("selftest", "[bold]no\nsuch\x1b", "--json")
    assert code == 2
    assert re.fullmatch(r"aneext: error: there is no check '\[bold\]no.*\n", errors)
    assert json.loads(output)["error"] == "InputError"


@pytest.mark.parametrize("command", ["doctor", "classes", "selftest"])
def test_without_an_engine_each_says_so(double, command):
    code, output, errors = elsewhere(command, ANEEXT_DOUBLE="")
    assert code == 3
    assert "needs macOS on Apple silicon" in output + errors
    assert "Traceback" not in errors
    assert "Simulated" not in output


def test_doctor_finds_a_healthy_double_and_says_simulated(double, here):
    code, output, _ = here("doctor")
    assert code == 0
    assert output.startswith("Simulated")
    for words in ("Apple M4, 16 cores", "+[_ANEClient sharedConnection]", "the right answer"):
        assert words in output


@pytest.mark.parametrize(
    ("environment", "expected", "words", "advice"),
    [
        (CHANGED, 1, "modelAttributes] is d@:d, not @@:", "in-memory route"),
        ({"ANEEXT_DOUBLE_SETTINGS": "vm=1"}, 3, "virtual machine", "Run on the host"),
        ({"ANEEXT_DOUBLE_SETTINGS": WRONG_STRIDES}, 1, "wrong: relative error", "selftest"),
        ({"ANEEXT_CACHE_DIR": "/dev/null/cache"}, 1, "cannot be written", "ANEEXT_CACHE_DIR"),
        ({"ANEEXT_COMPILE_TIMEOUT": "soon"}, 1, "must be a number", "Correct the variable"),
    ],
)
def test_doctor_reports_a_planted_fault_with_advice(double, environment, expected, words, advice):
    code, output, _ = elsewhere("doctor", "--json", **environment)
    found = [f for f in json.loads(output)["findings"] if f["status"] == "problem"]
    assert (code, len(found), json.loads(output)["simulated"]) == (expected, 1, True)
    assert words in found[0]["detail"]
    assert advice in found[0]["advice"]


def test_classes_lists_methods_and_encodings(double, here):
    code, output, _ = here("classes", "client")
    assert code == 0
    assert output.startswith("Simulated")
    assert "_ANEClient\n" in output
    assert "  -purgeCompiledModel:  v@:@\n" in output
    assert "_ANERequest" not in output


def test_classes_shows_what_changed_since_a_saved_listing(double, here, tmp_path):
    here("classes", "--save", "before.json")
    assert here("classes", "--diff", "before.json")[:2] == (
        0,
        "Simulated: this is the test double, not a Neural Engine.\n\nNothing has changed.\n",
    )
    listing = json.loads((tmp_path / "before.json").read_text())
    del listing["classes"]["_ANEClient"]["-purgeCompiledModel:"]
    listing["classes"]["_ANEGone"] = {}
    (tmp_path / "before.json").write_text(json.dumps(listing))
    code, output, _ = elsewhere("classes", "--diff", "before.json", "--json", **CHANGED)
    result = json.loads(output)
    assert (code, result["simulated"]) == (1, True)
    assert sorted(tuple(change.values()) for change in result["changes"]) == [
        ("added", "-[_ANEClient purgeCompiledModel:]", "", "v@:@"),
        ("changed", "-[_ANEModel modelAttributes]", "@@:", "d@:d"),
        ("removed", "_ANEGone", "class", ""),
    ]
    assert [check["method"] for check in result["unexpected"]] == ["-[_ANEModel modelAttributes]"]
    assert "removed  _ANEGone" in re.sub(" {2,}", "  ", here("classes", "--diff", "before.json")[1])


def test_a_diff_of_no_class_is_not_taken_for_no_change(double, here):
    here("classes", "--save", "before.json")
    code, _, errors = here("classes", "cleint", "--diff", "before.json")
    assert (code, errors) == (2, "aneext: error: no class has 'cleint' in its name\n")


@pytest.mark.parametrize("content", [b"", b"\xff", b"[]", b'{"classes": {"a": 1}}', None])
def test_classes_refuses_what_is_no_listing(here, tmp_path, content):
    if content is not None:
        (tmp_path / "saved").write_bytes(content)
    code, _, errors = here("classes", "--diff", "saved")
    assert (code, errors.count("\n")) == (2, 1)
    assert "saved" in errors


def test_cache_lists_trims_and_clears_all_but_what_is_in_use(engine, here):
    assert "0 programs" in here("cache")[1]
    compile_affine(0).close()
    compile_affine(1, verify=False).close()
    with compile_affine(2):
        programs = json.loads(here("cache", "--json")[1])["programs"]
        states = [(program["state"], program["in_use"]) for program in programs]
        assert states == [("verified", True), ("loaded", False), ("verified", False)]
        assert here("cache", "trim")[1].startswith("Removed 0.")
        megabytes = (programs[0]["bytes"] + programs[1]["bytes"] + 1) / 1e6
        assert programs[2]["key"] not in here("cache", "trim", "--mb", str(megabytes))[1]
        assert len(entries()) == 2
        assert here("cache", "clear")[0] == 0
        assert [entry.name for entry in entries()] == [programs[0]["key"]]
    assert json.loads(here("cache", "clear", "--json")[1])["removed"] == 1
    assert entries() == []


def outcomes(report):
    return {c["name"]: {o["outcome"] for o in c["observations"]} for c in report["checks"]}


def test_selftest_writes_a_simulated_report_with_no_personal_data(double, here, tmp_path):
    code, output, _ = here("selftest", "conformance", "R3", "R47")
    assert code == 0
    assert output.startswith("Simulated")
    text = (tmp_path / "aneext-selftest.json").read_text()
    report = json.loads(text)
    assert report["simulated"]
    assert report["passed"]
    assert outcomes(report) == {
        "conformance": {"correct"},
        "R3": {"correct", "refused"},
        "R47": {"skipped"},
    }
    for private in (getpass.getuser(), socket.gethostname(), str(tmp_path)):
        assert not re.search(rf"\b{re.escape(private)}\b", text)
    assert entries() == []


def test_selftest_leaves_no_refused_program_behind(double, here, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert "refused" in here("selftest", "R3")[1]
    assert not list(tmp_path.rglob("model.mil"))


def test_the_report_reaches_the_disk_before_each_check(double, here, tmp_path, monkeypatch):
    synced = []

    def sync(descriptor):
        if os.path.isdir(descriptor):  # The last step, after the file's own sync and its rename.
            synced.append((tmp_path / "report").read_text())

    monkeypatch.setattr(os, "fsync", sync)
    here("selftest", "R47", "R49", "-o", "report")
    assert [json.loads(text).get("running") for text in synced] == ["R47", "R49", None]


@pytest.mark.parametrize(
    ("settings", "arguments", "outcome"),
    [
        (WRONG_STRIDES, ["evaluation"], "wrong"),
        ("program_cap=0", ["evaluation"], "failed"),
        ("compile_seconds=60", ["R1", "--timeout", "0.5"], "timed out"),
        ("no_such_setting=1", ["R1"], "crashed"),
    ],
)
def test_selftest_reports_a_planted_fault(double, here, monkeypatch, settings, arguments, outcome):
    monkeypatch.setenv("ANEEXT_DOUBLE_SETTINGS", settings)
    code, output, _ = here("selftest", *arguments, "--json")
    assert code == 1
    assert outcomes(json.loads(output)) == {arguments[0]: {outcome}}


def test_every_check_gives_an_answer_on_the_double(double):
    """In one process, since a child for each takes ten times as long."""
    code = """
import tempfile
from aneext.cli.selftest.catalog import all_checks
from aneext.cli.selftest.trials import observe
os.environ["ANEEXT_SELFTEST_WAIT"] = "0.01"
seen = {}
for name, check in all_checks().items():
    os.chdir(tempfile.mkdtemp(dir=os.path.dirname(os.environ["ANEEXT_CACHE_DIR"])))
    outcomes = {found.outcome for step in check.steps() for found in observe(step)}
    seen[name] = sorted(outcomes - {"observed"})
    os.environ.pop("ANEEXT_ROUTE", None)
    os.environ.pop("ANEEXT_ENGINE_DEPTH", None)
say(seen)
"""
    [seen] = run_python(code)
    assert {name for name, rule in rules().items() if rule.grade != "measured"} <= set(seen)
    usual = ([], ["correct"], ["same bits"])
    assert {name: found for name, found in seen.items() if found not in usual} == {
        "R3": ["correct", "refused"],
        "R16": ["refused"],
        "R25": ["correct", "refused"],
        "R35": ["wrong"],
        "R44": ["correct", "wrong"],
        "R68": ["correct", "refused"],
        "R69": ["correct", "refused"],
        "R70": ["correct", "refused"],
    }


def test_the_depth_probe_lifts_the_limit_on_requests(double):
    observations = run_in_child("depth", 60)
    assert [seen.outcome for seen in observations] == ["correct", "correct"]
    assert observations[0].detail.endswith("127 at once")


def test_paths_are_taken_out_of_apples_messages(monkeypatch):
    monkeypatch.setenv("HOME", "/Users/Ada Lovelace")
    message = (
        "url=file:///var/folders/zz/x1/T/m/ (/Users/Ada Lovelace/work/model.mil): "
        "@model_path/weights/w.bin 3/4"
    )
    assert anonymize({"a": [message, 1]}) == {
        "a": ["url=<path> (<path>): @model_path/weights/w.bin 3/4", 1]
    }
