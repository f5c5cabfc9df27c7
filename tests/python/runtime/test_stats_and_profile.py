"""What a program reports of its compiling and its runs."""

import json

import numpy as np
import pytest

import aneext
from small_programs import doubling, lookup_then_layers, stateful

ONES = np.ones((3, 4))


def test_runs_are_counted_whichever_way_they_ran(device):
    program = aneext.compile(doubling((3, 4)), device=device)
    program.warm_up()
    program.profile({"x": ONES})
    assert program.stats.runs == 0
    program(ONES)
    program.request().run()
    with program.queue() as queue:
        queue.submit(ONES)
    stats = program.stats
    assert (stats.runs, stats.failures) == (3, 0)
    assert stats.compile_time > 0 and stats.load_time > 0
    assert device == "ane" or stats.engine_time is None


def test_the_engines_time_failures_and_cache(double):
    text = doubling((3, 41))
    first = aneext.compile(text)
    program = aneext.compile(text)
    assert (first.stats.cache_hit, program.stats.cache_hit) == (False, True)
    double.set(service_seconds=0.002)
    program(np.ones((3, 41)))
    assert program.stats.engine_time >= 0.002
    double.inject("failed")
    with pytest.raises(aneext.DeviceError) as error:
        program(np.ones((3, 41)))
    assert error.value.code == 8 and error.value.domain
    assert (program.stats.runs, program.stats.failures) == (2, 1)


def test_warm_up_reaches_the_engine_and_leaves_states_alone(double):
    program = aneext.compile(stateful())
    request = program.request()
    request.states["total"][...] = 5
    evaluations = double.count("evaluations")
    program.warm_up()
    assert double.count("evaluations") == evaluations + 1
    assert (request.states["total"][...] == 5).all()


def test_a_profile_covers_segments_and_ops(device, tmp_path):
    program = aneext.compile(lookup_then_layers()[0], device=device, allow_cpu=True)
    profile = program.profile({"ids": np.zeros((1, 96))})
    segments = [entry for entry in profile.entries if entry.kind == "segment"]
    ops = [entry for entry in profile.entries if entry.kind == "op"]
    assert [s.device for s in segments] == [s.device for s in program.placement]
    assert {"gather", "reduce_argmax"} <= {entry.op for entry in ops}
    for op in ops:
        assert any(
            s.start <= op.start and op.start + op.duration <= s.start + s.duration + 1e-9
            for s in segments
        )
    assert profile.total >= sum(s.duration for s in segments) > 0

    table = str(profile)
    assert "segment 0 on cpu" in table and "gather" in table and "100.0%  total" in table
    assert ("simulated" in table) == (device == "ane" and aneext.devices()[0].simulated)
    assert f"{len(ops) - 1} more" in profile.table(limit=1)

    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(e["ph"], e["name"], e["dur"]) for e in events] == [
        ("X", entry.name, entry.duration * 1e6) for entry in profile.entries
    ]
