"""Start-up: whether there is an engine, and why not."""

import re

import pytest

from engine_cases import run_python, start_python

TRY = """
engine = aneext.devices()[0]
try:
    outcome = is_right(compile_affine())
except aneext.DeviceError as error:
    outcome = str(error)
auto = compile_affine(device="auto")
say(engine.available, engine.reason, outcome, auto.device, is_right(auto), auto.stats.cache_hit)
"""


@pytest.mark.parametrize(
    ("environment", "reason"),
    [
        ({"ANEEXT_DOUBLE": ""}, "needs macOS on Apple silicon"),
        ({"ANEEXT_DOUBLE_SETTINGS": "vm=1"}, "virtual machine"),
        (
            {"ANEEXT_DOUBLE_ENCODING": "_ANERequest setCompletionHandler:"},
            r"-\[_ANERequest setCompletionHandler:\] is encoded d@:d, not v@:@\?",
        ),
    ],
)
def test_an_absent_engine_says_why(double, environment, reason):
    available, given, error, device, right, _ = run_python(TRY, **environment)
    assert not available
    assert re.search(reason, given)
    assert given in error
    assert (device, right) == ("cpu", True)


def test_a_framework_that_does_not_load_is_a_reason(double, tmp_path):
    code = f"os.environ['ANEEXT_DOUBLE'] = {str(tmp_path / 'none.so')!r}\n{TRY}"
    assert "does not load" in run_python(code)[1]


@pytest.mark.parametrize(
    ("method", "cached"),
    [
        ("_ANEModel modelAttributes", False),
        ("_ANEInMemoryModel hexStringIdentifier", True),
        ("_ANEDeviceInfo hasANE", True),
    ],
)
def test_one_changed_selector_costs_only_its_feature(double, method, cached):
    assert run_python(TRY, ANEEXT_DOUBLE_ENCODING=method) == [True, "", True, "ane", True, cached]


def test_changed_statistics_leave_the_engine_time_unknown(double):
    code = "p = compile_affine(); say(is_right(p), p.stats.engine_time)"
    changed = "_ANEPerformanceStats hwExecutionTime"
    assert run_python(code, ANEEXT_DOUBLE_ENCODING=changed) == [True, None]


def test_events_work_from_the_host_when_the_engine_takes_none(double):
    code = """
start, done = aneext.Event(), aneext.Event()
with compile_affine().queue() as queue:
    future = queue.submit(X, wait=(start, 1), signal=(done, 2))
    early = done.wait(2, 0.02)
    start.signal(1)
    say(early, done.wait(2, 10), bool((future.result() == X * weight(0) + weight(1)).all()))
"""
    changed = "_ANESharedEvents sharedEventsWithSignalEvents:waitEvents:"
    assert run_python(code, ANEEXT_DOUBLE_ENCODING=changed) == [False, True, True]


@pytest.mark.parametrize("default", [1, 0], ids=["default device", "listed device"])
def test_the_engine_gets_events_from_either_metal_device(double, default):
    code = """
with compile_affine(guard=False).queue() as queue:
    queue.submit(X, signal=(aneext.Event(), 1)).result()
"""
    settings = f"default_metal_device={default}"
    process = start_python(code, ANEEXT_TRACE="1", ANEEXT_DOUBLE_SETTINGS=settings)
    assert "signalEventWithValue:" in process.communicate(timeout=60)[1]


def test_the_chip_is_read_from_the_framework(double):
    code = "say(aneext.devices()[0].description, aneext.devices()[0].simulated)"
    assert run_python(code, ANEEXT_DOUBLE_CHIP="M2") == ["Apple M2", True]
    assert run_python(code, ANEEXT_DOUBLE_CHIP="M7") == ["Apple M7 (treated as M5)", True]


def test_trace_logs_each_call_with_arguments_and_time(double):
    code = """
with compile_affine() as program:
    double.inject("exception")
    try: program(X)
    except aneext.DeviceError: pass
os.environ["ANEEXT_ROUTE"] = "memory"
compile_affine().close()
"""
    _, log = start_python(code, ANEEXT_TRACE="1").communicate(timeout=60)
    lines = log.splitlines()
    assert all(re.fullmatch(r"aneext: [+-]\[_ANE.+\] \(.*\) -> .* in \d+ us", x) for x in lines)
    assert re.search(r"compileModel:.*kANEFModelType: kANEFModelMIL.*21, &error\) -> YES", log)
    assert re.search(r"evaluateWithModel:.* -> exception", log)
    assert re.search(r"modelWithMILText:.*\(<data>, .*data: <data>", log)
    assert "unloadModel:" in log
    assert start_python(code, ANEEXT_TRACE="0").communicate(timeout=60) == ("", "")


@pytest.mark.parametrize(("chip", "status"), [("M5", "ok"), ("M6", "warning"), ("M9", "warning")])
def test_doctor_says_when_a_chip_has_no_rules_of_its_own(double, chip, status):
    code = """
from aneext.cli.doctor import _examine_machine, describe_machine
say(*next(f for f in _examine_machine(describe_machine(), []) if f.subject == "engine"))
"""
    _, found, detail, advice = run_python(code, ANEEXT_DOUBLE_CHIP=chip)
    assert found == status
    assert (f"{chip} (treated as M5)" in detail) == ("selftest" in advice) == (status != "ok")
