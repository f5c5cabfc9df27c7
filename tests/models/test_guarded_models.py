"""The guard leaves alone the models that are right without it, and costs them little."""

import pytest
import zoo

import aneext

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("name", zoo.MODELS)
def test_a_hundred_real_inputs_stay_on_the_engine(name):
    with aneext.compile(zoo.onnx(name), emulate="M4") as program:
        placement, compile_time = program.placement, program.stats.compile_time
        for feed in zoo.varied_inputs(name):
            program.run(feed)
        program.warm_up(feed)
        assert (program.stats.runs, program.stats.cpu_runs) == (100, 0)
        assert (program.placement, program.stats.compile_time) == (placement, compile_time)


@pytest.mark.parametrize("name", zoo.MODELS)
def test_the_estimated_cost_of_the_guard(name):
    """docs/precision.md gives the range of what `-s` prints here."""
    reports = [aneext.check(zoo.onnx(name), samples=s) for s in (None, [zoo.inputs(name)])]
    plain, sampled = (report.guard_seconds / report.estimated_seconds for report in reports)
    print(f"{name}: {plain:.1%} without samples, {sampled:.1%} with")
    assert 0 < plain < 0.1
    assert 0 < sampled < 0.05
