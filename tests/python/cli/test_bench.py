"""`aneext bench`. No test depends on how fast anything runs."""

import functools
import json
import os
import sys
import time
import types

import numpy as np
import pytest

import aneext
from aneext.cli import _synthetic
from aneext.cli.bench import plots, power, scaling, serving, timing
from aneext.cli.bench.experiment import Bench, Reading

QUICK = ["--quick", "--no-plots"]
EXPERIMENTS = "dispatch matmul conv cliff depth int8 weights blas compile queue energy".split()  # noqa: SIM905
SAMPLE = """
*** Sampled system activity (203.11ms elapsed) ***
CPU 0 frequency: 1260 MHz
CPU Power: {} mW
GPU Power: 2 mW
ANE Power: {} mW
Combined Power (CPU + GPU + ANE): 9999 mW
"""
SAMPLES = SAMPLE.format(9000, 0) + SAMPLE.format(400, 2000) + SAMPLE.format(600, 3000)


@pytest.fixture(autouse=True)
def _no_real_powermetrics(monkeypatch, tmp_path):
    monkeypatch.setattr(power, "PROGRAM", str(tmp_path / "powermetrics"))


@pytest.fixture
def powermetrics(monkeypatch, tmp_path):
    """Installs a fake with this shell text, which first records its process and its arguments."""

    def install(script, user=0):
        program = tmp_path / "powermetrics"
        program.write_text(f'#!/bin/sh\necho $$ "$@" > "$0.called"\n{script}\n')
        program.chmod(0o755)
        monkeypatch.setattr(power, "os", types.SimpleNamespace(**vars(os)))
        power.os.geteuid = lambda: user
        return tmp_path / "powermetrics.called"

    return install


@pytest.fixture
def bench(here):
    def run(*arguments, code=0):
        found, output, errors = here("bench", *arguments, *QUICK, "--json")
        assert found == code, (output, errors)
        return json.loads(output)

    return run


def points(report, name):
    [result] = [result for result in report["experiments"] if result["name"] == name]
    return result["points"]


def save(folder, build, *inputs):
    g = aneext.Graph()
    g.output("y", build(g, *(g.input(*port) for port in inputs)))
    aneext.compile(g, device="cpu").save(folder)
    return folder


@pytest.fixture
def model(tmp_path):
    weight = _synthetic.kernel(8, 4)
    return save(tmp_path / "m", lambda g, x: g.linear(x, weight), ("x", (None, 4), "float16"))


def test_every_experiment_but_idle_runs_and_names_its_device(device, bench, tmp_path):
    report = bench("--device", device)
    assert report == json.loads((tmp_path / "aneext-bench/results.json").read_text())
    assert [result["name"] for result in report["experiments"]] == EXPERIMENTS
    for result in report["experiments"][:-1]:
        if (result["name"], device) == ("blas", "ane"):
            assert "--device cpu" in result["points"][0]["skipped"]
            continue
        assert all(point["value"] > 0 for point in result["points"]), result
        for figure in result["published"]:
            assert figure["device"].startswith("M")
            assert figure["source"].startswith("github.com/")
    assert [p["x"] for p in points(report, "queue")] == [1, 1, 2, 4, 8, 16, 32, 64, 127]
    second = "cached" if device == "ane" else "again, uncached"
    assert {p["series"] for p in points(report, "compile")} == {"cold", second}
    simulated = device == "ane" and aneext.devices()[0].simulated
    assert (report["device"], report["simulated"]) == (device, simulated)
    assert ("not a Neural Engine" in report["measured_on"]) == (simulated or device == "cpu")


def test_rates_count_two_operations_for_each_multiply_add(monkeypatch):
    def one_millisecond(bench, source, verbatim):
        ops = [op for op in source._builder.body.ops if op.kind in ("conv", "matmul")]
        inner = [dict(op.arguments)["x"][0].shape[1 if op.kind == "conv" else -1] for op in ops]
        counted.append(2 * sum(np.prod(op.results[0].shape) * k for op, k in zip(ops, inner)))  # noqa: B905
        return Reading(1.0)

    monkeypatch.setattr(scaling, "latency", one_millisecond)
    for experiment in (scaling.MATMUL, scaling.CONV, scaling.CLIFF, scaling.DEPTH, scaling.INT8):
        counted = []
        found = [point.value for point in experiment.run(Bench("cpu", 0, quick=True))]
        assert found == pytest.approx([count / 1e-3 / 1e12 for count in counted])


def test_int8_reaches_the_engine_as_int8(double, bench, monkeypatch, tmp_path):
    monkeypatch.setenv("ANEEXT_CACHE_DIR", str(tmp_path / "kept"))
    monkeypatch.setattr(Bench, "compile", functools.partialmethod(Bench.compile, cache=True))
    bench("--only", "int8")
    texts = [path.read_text() for path in tmp_path.glob("kept/**/model.mil")]
    counts = {
        (mil.count("= constexpr_affine_dequantize("), mil.count("= quantize(")) for mil in texts
    }
    assert counts == {(0, 0), (8, 0), (8, 7)}


def test_a_busy_machine_is_pointed_out(here, monkeypatch):
    for load in (0, 1000):
        monkeypatch.setattr(os, "getloadavg", lambda load=load: (load, 0, 0))
        output = here("bench", "--device", "cpu", "--only", "energy", *QUICK)[1]
        assert ("busy" in output) == bool(load)


def test_a_program_that_computes_nothing_gets_no_time():
    with pytest.raises(aneext.Error, match="all zero"):
        timing.latency(Bench("cpu", 0), _synthetic.graph(lambda g, x: x - x))


def test_a_refused_program_fails_alone_and_never_falls_back(double, bench):
    double.inject("compile_refused", 2)
    failed, *rest = points(bench("--only", "matmul", code=1), "matmul")
    assert failed["value"] is None
    assert failed["error"]
    assert rest[-1]["value"] > 0


def test_the_users_cache_is_left_alone(double, bench, monkeypatch, tmp_path):
    monkeypatch.setenv("ANEEXT_CACHE_DIR", str(tmp_path / "cache"))
    bench("--only", "compile", "dispatch")
    assert os.environ["ANEEXT_CACHE_DIR"] == str(tmp_path / "cache")
    assert not list(tmp_path.glob("cache/**/model.mil"))


def test_idle_runs_last_and_only_with_its_flag(bench):
    assert "--idle" in bench("--only", "idle", code=2)["message"]
    report = bench("--device", "cpu", "--only", "queue", "--idle")
    assert [result["name"] for result in report["experiments"]] == ["queue", "idle"]
    assert all(point["value"] > 0 for point in points(report, "idle"))


def test_an_interruption_keeps_what_was_measured(here, monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(serving, "throughput", interrupt)
    assert here("bench", "--device", "cpu", "--only", "int8", "queue", *QUICK)[0] == 130
    report = json.loads((tmp_path / "aneext-bench/results.json").read_text())
    assert (report["running"], len(points(report, "int8"))) == ("queue", 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "latency"], "without a model"),
        ([".", "--only", "matmul"], "with a model"),
        (["--emulate", "M1"], "--emulate needs a model"),
        (["--threads", "0"], "--threads"),
    ],
)
def test_bad_arguments_are_named(bench, arguments, message):
    assert message in bench(*arguments, code=2)["message"]


def test_a_model_takes_its_shapes_from_inputs_or_the_flag(device, bench, model):
    assert "--shape x=N,4" in bench(model, code=2)["message"]
    np.save("x.npy", np.ones((3, 4)))
    assert "'z'" in bench(model, "--inputs", "z=x.npy", code=2)["message"]
    for source, made_up in ((["--inputs", "x.npy"], False), (["--shape", "x=3,4"], True)):
        report = bench(model, *source, "--device", device, "--depths", "4", "2")
        assert report["device"] == device
        assert report["model"]["inputs"] == {"x": {"shape": [3, 4], "made_up": made_up}}
        assert {point["series"] for point in points(report, "latency")} == {"call", "request"}
        assert [point["x"] for point in points(report, "queue")] == [1, 2, 4]


def test_percentiles_need_enough_runs(bench, model, monkeypatch):
    monkeypatch.setattr(serving, "time_runs", lambda *_: [n / 1e3 for n in range(21, 0, -1)])
    report = bench(model, "--shape", "x=1,4", "--device", "cpu", "--only", "latency")
    found = {point["x"]: point["value"] for point in points(report, "latency")}
    assert found == pytest.approx({"min": 1, "p50": 11, "p90": 19, "p99": None, "max": 21})


def test_a_queue_too_large_for_memory_is_skipped(bench, model, monkeypatch):
    monkeypatch.setattr(serving, "_QUEUE_BYTES", 50)
    report = bench(model, "--shape", "x=1,4", "--device", "cpu", "--depths", "2", "3")
    assert [bool(point["skipped"]) for point in points(report, "queue")] == [False, False, True]


def test_made_up_inputs_suit_indices_and_logarithms(here, tmp_path):
    def build(g, i, x):
        return g.gather(np.ones((1, 4), "f4"), i, validate_indices=True) / g.log(x)

    folder = save(tmp_path / "m", build, ("i", (2,), "int32"), ("x", (2, 4)))
    code, output, errors = here("bench", folder, "--device", "cpu", "--only", "latency", *QUICK)
    assert (code, errors) == (0, "")
    assert "Made-up inputs: i, x" in output


def test_a_model_whose_shapes_depend_on_values_is_called(bench, tmp_path):
    folder = save(tmp_path / "m", lambda g, x: g.non_zero(x), ("x", (4,)))
    report = bench(folder, "--device", "cpu", "--only", "latency")
    assert {point["series"] for point in points(report, "latency")} == {"call"}


def test_work_that_lands_on_the_cpu_is_never_the_engines(double, bench, model, tmp_path):
    sorting = save(tmp_path / "sorting", lambda g, x: g.argsort(x), ("x", (8,)))
    for arguments in ([sorting], [model, "--shape", "x=1,4", "--emulate", "M1"]):
        report = bench(*arguments, "--only", "latency")
        assert (report["device"], report["simulated"]) == ("cpu", False)
        assert report["measured_on"].startswith("the CPU")


def test_plots_say_whose_each_figure_is(double, bench):
    for device, ours in (("cpu", "This CPU"), ("ane", "Simulated")):
        report = bench("--device", device, "--only", "dispatch", "matmul")
        rows, curves = (plots.draw(report, result).axes[0] for result in report["experiments"])
        for axes, labels in (
            (rows, [label.get_text().split("\n")[1] for label in rows.get_yticklabels()]),
            (curves, curves.get_legend_handles_labels()[1]),
        ):
            assert {label.replace(",", ":").split(":")[0] for label in labels} == {
                ours,
                "Published",
            }
            assert any("M1 Neural Engine, github.com/sbryngelson/ane-guide" in s for s in labels)
            texts = [text.get_text() for text in axes.texts]
            assert ("SIMULATED" in texts) == (device == "ane")
            assert any("not a Neural Engine" in text for text in texts)


def test_plots_are_written_and_stale_ones_go(here, model, tmp_path):
    named = model.rename(tmp_path / "$\\nonsense{$ 模型")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/energy.png").touch()
    code, _, errors = here("bench", named, "--shape=x=1,4", "--device=cpu", "--quick", "-o", "out")
    assert (code, errors) == (0, "")
    written = {path.name: path.read_bytes()[1:4] for path in tmp_path.glob("out/*.png")}
    assert written == {"latency.png": b"PNG", "queue.png": b"PNG"}


@pytest.mark.parametrize(("setting", "most"), [("", 8), ("20", 20)])
def test_the_queue_experiment_says_how_deep_the_engine_was(
    double, bench, monkeypatch, setting, most
):
    monkeypatch.setenv("ANEEXT_ENGINE_DEPTH", setting)
    double.set(service_seconds=0.001)
    _, *queued = points(bench("--only", "queue", "--depths", "4", "64"), "queue")
    assert [point["details"]["engine depth"] for point in queued] == [4, most]
    # The double counts a finished request until its handler has returned.
    assert double.count("peak_in_flight") <= most + 1


def test_without_matplotlib_there_is_a_warning_and_json(here, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    code, _, errors = here("bench", "--device", "cpu", "--only", "int8", "--quick")
    assert code == 0
    assert "pip install 'matplotlib>=" in errors
    assert os.listdir(tmp_path / "aneext-bench") == ["results.json"]


@pytest.mark.parametrize(
    ("text", "watts"),
    [
        (SAMPLES, {"CPU": 0.5, "ANE": 2.5}),
        (SAMPLES.replace("Combined", "ANE Power: 4 W\nCombined", 1), {"CPU": 0.5, "ANE": 2.5}),
        ("CPU Power: 1,5 W\r\nANE Power: 0.25W", {"CPU": 1.5, "ANE": 0.25}),
        ("CPU Power: NaN mW\nANE Power: 12\nE-Cluster Power: 3 mW\nANE Power: 1", {}),
    ],
)
def test_powermetrics_text_is_parsed(text, watts):
    assert power.parse(text) == pytest.approx(watts)


def test_energy_runs_the_program_beside_powermetrics(double, bench, powermetrics):
    called = powermetrics(f"sleep 0.05; echo '{SAMPLES}'")
    before = double.count("evaluations")
    engine, cpu = points(bench("--only", "energy"), "energy")
    assert called.read_text().split()[1:] == [
        "--samplers",
        "cpu_power,ane_power",
        "-i",
        "200",
        "-n",
        "2",
    ]
    assert double.count("evaluations") >= before + 3
    assert (engine["x"], engine["value"], cpu["x"], cpu["value"]) == ("ANE", 2.5, "CPU", 0.5)
    assert engine["details"]["mJ per run"] == pytest.approx(2.5 * engine["details"]["ms"])
    [only] = points(bench("--only", "energy", "--device", "cpu"), "energy")
    assert only["x"] == "CPU"


def test_powermetrics_is_not_started_without_the_rights(bench, powermetrics):
    called = powermetrics("", user=501)
    [point] = points(bench("--only", "energy", "--device", "cpu"), "energy")
    assert "needs root" in point["skipped"]
    assert not called.exists()


@pytest.mark.parametrize(
    ("script", "message"),
    [("echo unknown sampler >&2; exit 64", "code 64: unknown sampler"), ("echo hi", "no power")],
)
def test_a_failing_powermetrics_is_reported(bench, powermetrics, script, message):
    powermetrics(script)
    [point] = points(bench("--only", "energy", "--device", "cpu", code=1), "energy")
    assert message in point["error"]


def test_a_hanging_powermetrics_is_ended(powermetrics, monkeypatch):
    called = powermetrics("exec sleep 60")
    monkeypatch.setattr(power, "_GRACE", -1)

    def wait_for_it():
        while not (called.exists() and called.read_text()):
            time.sleep(0.001)

    with pytest.raises(aneext.Error, match="did not end"):
        power.measure(wait_for_it, 0)
    with pytest.raises(ProcessLookupError):
        os.getpgid(int(called.read_text().split()[0]))
