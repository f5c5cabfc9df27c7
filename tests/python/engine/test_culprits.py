"""A segment that the engine fails on costs only the ops that are to blame."""

import re
import signal
import threading

import numpy as np
import pytest

import aneext
from engine_cases import Counts, Layers, age, entries, run_python

MARKS = (0.375, 0.625, 0.875)
MACHINE = re.escape("Apple M4 (OS build 00A000)")


def cpu_ops(program):
    return [op for segment in program.placement if segment.device == "cpu" for op in segment.ops]


def compile_aloud(graph, **options):
    """The program, and all that its warnings said."""
    with pytest.warns(RuntimeWarning, match="using the CPU") as caught:
        program = aneext.compile(graph, **options)
    return program, "\n".join(str(warning.message) for warning in caught)


def named(text):
    return sorted(int(number) for number in re.findall(r'(?:linear|add) "op(\d+)"', text))


def attempts(counts):
    return counts.compiles + counts.refusals


@pytest.mark.parametrize(("fault", "index"), [("refused", 76), ("wrong", 131)])
def test_one_op_of_200_goes_to_the_cpu_and_the_next_process_knows(
    double, monkeypatch, fault, index
):
    monkeypatch.setenv("ANEEXT_COMPILE_PAUSE", "1000")
    model = Layers(200, {index: MARKS[0]})
    double.plant(fault, model.pattern(index))
    counts = Counts(double)
    program, said = compile_aloud(model.graph())
    assert [segment.device for segment in program.placement] == ["ane", "cpu", "ane"]
    assert cpu_ops(program) == [model.kind(index)]
    assert model.is_right(program)
    for text in (said, program.placement[1].reason):
        assert named(text) == [index]
        assert re.search(MACHINE, text)
    assert "waiting" not in said
    # Both routes, a trivial program, eight halvings, the op, a twin, the rest, and two pieces.
    assert attempts(counts) <= 16
    assert not program.stats.cache_hit

    code = f"""
import warnings
model = Layers(200, {{{index}: {MARKS[0]}}})
double.plant("{fault}", model.pattern({index}))
with warnings.catch_warnings(record=True) as seen:
    program = aneext.compile(model.graph())
say(double.count("compiles") + double.count("refusals"), program.stats.cache_hit,
    model.is_right(program), [s.device for s in program.placement], str(seen[0].message))
"""
    *facts, warning = run_python(code)
    assert facts == [0, True, True, ["ane", "cpu", "ane"]]
    assert named(warning) == [index]
    assert "aneext cache clear" in warning


@pytest.mark.parametrize("fault", ["refused", "crashes", "unloadable", "wrong"])
@pytest.mark.parametrize("index", [0, 5, 11])
def test_any_fault_is_found_at_any_place(double, fault, index):
    model = Layers(12, {index: MARKS[0]})
    double.plant(fault, model.pattern(index))
    program, said = compile_aloud(model.graph(), device="ane", allow_cpu=True)
    assert (named(said), cpu_ops(program)) == ([index], [model.kind(index)])
    assert model.is_right(program)


@pytest.mark.parametrize("faults", [("refused",) * 2, ("wrong",) * 2, ("wrong", "refused")])
@pytest.mark.parametrize("guilty", [(2, 12), (5, 6)])
def test_two_guilty_ops_are_both_found(double, faults, guilty):
    model = Layers(16, dict(zip(guilty, MARKS, strict=False)))
    for fault, index in zip(faults, guilty, strict=True):
        double.plant(fault, model.pattern(index))
    program, said = compile_aloud(model.graph())
    assert named(said) == list(guilty)
    assert len(cpu_ops(program)) == 2
    assert model.is_right(program)
    counts = Counts(double)
    assert compile_aloud(model.graph())[0].placement == program.placement
    assert attempts(counts) == 0


@pytest.mark.parametrize(("fault", "moved"), [("refused", 1), ("wrong", 2)])
@pytest.mark.parametrize("pair", [(7, 8), (2, 3), (1, 12)])
def test_a_fault_that_needs_two_ops_is_traced_to_both(double, fault, moved, pair):
    model = Layers(16, dict(zip(pair, MARKS, strict=False)))
    double.plant(fault, *map(model.pattern, pair))
    program, said = compile_aloud(model.graph())
    assert named(said) == list(pair)
    assert cpu_ops(program) == [model.kind(index) for index in pair[-moved:]]
    assert model.is_right(program)


@pytest.mark.parametrize(
    ("fault", "ops"), [("refused", ["add"]), ("wrong", ["add"]), ("refused", ["conv", "add"])]
)
def test_what_fails_in_every_layer_is_not_searched_for_in_each(double, fault, ops):
    model = Layers(40)
    double.plant(fault, *ops)
    counts = Counts(double)
    program, _ = compile_aloud(model.graph())
    assert cpu_ops(program) == ["add"] * 20
    assert model.is_right(program)
    assert attempts(counts) <= 20 + 16  # The pieces, and one search.


def test_countless_small_pieces_do_not_fill_the_machine_with_programs(double):
    model = Layers(70)
    double.plant("refused", "add")
    counts = Counts(double)
    program, said = compile_aloud(model.graph())
    assert "also for the small pieces" in said
    assert program.device == "ane"
    assert attempts(counts) <= 16
    assert model.is_right(program)


def test_another_shape_tries_the_known_culprit_first(double):
    model = Layers(48, {41: MARKS[0]})
    double.plant("refused", model.pattern(41))
    program = aneext.compile(model.graph(batch=None))
    with pytest.warns(RuntimeWarning, match="op41"):
        assert model.is_right(program, batch=1)
    counts = Counts(double)
    with pytest.warns(RuntimeWarning, match="op41"):
        assert model.is_right(program, batch=2)
    assert cpu_ops(program) == ["add"]
    assert attempts(counts) == 7  # Both routes, a trivial program, the op, a twin, two pieces.


def test_the_compiles_are_bounded_however_many_ops_are_guilty(double):
    marks = {index: (2 * n + 1) / 16 for n, index in enumerate(range(1, 60, 4))}
    model = Layers(60, marks)
    for index in marks:
        double.plant("refused", model.pattern(index))
    counts = Counts(double)
    program, said = compile_aloud(model.graph())
    assert attempts(counts) <= 72
    assert "ran out of compiles" in said
    assert program.device == "ane"
    assert model.is_right(program)
    counts = Counts(double)
    compile_aloud(model.graph())
    assert attempts(counts) == 0


def test_without_allow_cpu_the_error_names_the_op(double):
    model = Layers(12, {7: MARKS[0]})
    double.plant("refused", model.pattern(7))
    for _ in ("searched", "remembered"):
        counts = Counts(double)
        with pytest.raises(aneext.DeviceError, match=f"allow_cpu.*{MACHINE}") as raised:
            aneext.compile(model.graph(), device="ane")
        assert named(str(raised.value)) == [7]
        assert (raised.value.domain, raised.value.code) == (
            "com.apple.appleneuralengine.compiler",
            1,
        )
        assert "CompilationFailure" in raised.value.text
    assert attempts(counts) == 0


def test_an_op_without_a_name_is_counted(double):
    g = aneext.Graph()
    g.output("y", g.abs(g.erf(g.relu(g.input("x", (4, 32), "float16")))))
    double.plant("refused", "erf")
    assert re.search(r"erf \(\S+test_culprits.py:\d+\) \(op 2 of 3\)", compile_aloud(g)[1])


def test_a_state_carries_on_around_a_culprit(double):
    g = aneext.Graph()
    total = g.state("total", (4, 32))
    x = g.input("x", (4, 32), "float16")
    updated = g.abs(g.read_state(total) + x, name="size") - 1
    g.write_state(input=total, data=updated)
    g.output("y", updated * 2)
    double.plant("wrong", "abs")
    program, said = compile_aloud(g)
    assert 'abs "size"' in said
    assert cpu_ops(program) == ["abs"]
    request, expected = program.request(), np.zeros((4, 32))
    for step in np.random.default_rng(0).integers(-8, 9, (3, 4, 32)):
        expected = np.abs(expected + step) - 1
        request.inputs["x"][...] = step
        request.run()
        np.testing.assert_array_equal(request.outputs["y"], expected * 2)


def test_ops_that_are_wrong_only_on_the_values_that_they_meet_are_all_found(double):
    """It first subtracts the peak. With 1 - peak it is still right, until `exp` overflows."""
    g = aneext.Graph()
    x = g.input("x", (4, 32))
    values = expected = np.random.default_rng(0).normal(size=(4, 32)).astype(np.float32)
    for layer in range(3):
        x = g.log_softmax(x + 8, name=f"softmax{layer}") * 0.5
        expected = (expected - np.log(np.exp(expected).sum(-1, keepdims=True))) / 2
    g.output("y", x)
    double.plant("wrong", "reduce_max")
    program, _ = compile_aloud(g)
    assert (cpu_ops(program), program.device) == (["log_softmax"] * 3, "ane")
    np.testing.assert_allclose(program(values), expected, atol=0.01)


def test_a_wrong_op_is_found_though_the_others_together_have_too_many_ports(double):
    g = aneext.Graph()
    x, shifts = g.input("x", (1, 2)), 4 + np.arange(128) / 16
    g.output("y", g.rms_norm(g.concat([g.relu(x + float(shift)) for shift in shifts], axis=0)))
    double.plant("wrong", "relu")
    double.plant("wrong", "reduce_max")
    program, _ = compile_aloud(g)
    rows = shifts[:, None] + [1, -1]
    expected = rows / np.sqrt(np.mean(rows**2, -1, keepdims=True))
    np.testing.assert_allclose(program([[1, -1]]), expected, atol=0.01)


def test_other_segments_are_not_compiled_again_and_trials_leave_nothing(double, tmp_path):
    rng = np.random.default_rng(0)
    first, second = rng.integers(-1, 2, (2, 512, 512)).astype(np.float16)
    order = rng.permutation(96).astype(np.int32)
    g = aneext.Graph()
    hidden = g.linear(g.input("x", (96, 512), "float16"), weight=first)
    hidden = g.gather(hidden, g.input("order", (96,), "int32"), axis=0)
    g.output("y", g.linear(g.sign(hidden), weight=second))
    double.plant("refused", "sign")
    programs, counts = double.count("programs"), Counts(double)
    program, _ = compile_aloud(g, cache=False, verify=False)
    assert cpu_ops(program) == ["gather", "sign"]
    assert counts.compiles == 3  # The first segment, a trivial program, and the last.
    assert double.count("programs") == programs + 2
    x = rng.integers(-1, 2, (96, 512)).astype(np.float32)
    np.testing.assert_array_equal(program(x, order), np.sign(x @ first.T)[order] @ second.T)
    program.close()
    assert len(list(tmp_path.rglob("model.mil"))) == 1  # For the bug report.


def test_an_engine_that_refuses_everything_blames_no_op(double):
    model = Layers(32)
    double.inject("compile_refused", rate=1)
    counts = Counts(double)
    program, said = compile_aloud(model.graph())
    assert (named(said), program.device, counts.refusals) == ([], "cpu", 4)
    assert model.is_right(program)


def test_a_refusal_that_does_not_recur_blames_no_op(double):
    double.inject("compile_refused", 2)
    assert named(compile_aloud(Layers(12).graph())[1]) == []
    assert aneext.compile(Layers(12).graph(), device="ane").device == "ane"


def age_verdicts():
    for entry in entries():
        for record in entry.glob("verdict.txt"):
            age(record)


@pytest.mark.parametrize("fault", ["refused", "crashes", "unloadable", "wrong"])
def test_an_op_that_a_passing_trouble_got_blamed_is_back_in_a_day(double, fault):
    model = Layers(4, {1: MARKS[0]})
    double.plant(fault, model.pattern(1))
    compile_aloud(model.graph())
    double.reset()
    age_verdicts()
    assert cpu_ops(aneext.compile(model.graph(), device="ane")) == []


def test_findings_are_kept_for_good_once_two_searches_agree(double):
    model = Layers(4, {1: MARKS[0], 3: MARKS[1]})
    for guilty, searches in ((1, True), (3, True), (3, True), (3, False)):
        double.reset()
        double.plant("refused", model.pattern(guilty))
        counts = Counts(double)
        assert (named(compile_aloud(model.graph())[1]), counts.refusals > 0) == ([guilty], searches)
        age_verdicts()


def test_ctrl_c_ends_a_search_before_its_next_compile(double, ctrl_c):
    def interrupt():
        double.wait_for("blocked", 1)  # The trivial program's first run.
        signal.raise_signal(signal.SIGINT)
        double.release()

    model = Layers(12, {7: MARKS[0]})
    double.plant("refused", model.pattern(7))
    counts, thread = Counts(double), threading.Thread(target=interrupt)
    double.hold(synchronous=True)
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        aneext.compile(model.graph())
    thread.join()
    assert attempts(counts) == 3
    assert named(compile_aloud(model.graph())[1]) == [7]


def test_exhaustion_starts_no_search(double):
    double.set(program_cap=0)
    counts = Counts(double)
    assert "no room" in compile_aloud(Layers(12).graph())[1]
    assert attempts(counts) == 1


def test_exhaustion_during_a_search_ends_it_and_is_not_remembered(double):
    model = Layers(12, {7: MARKS[0]})
    double.plant("refused", model.pattern(7))
    double.set(program_cap=0)
    program, said = compile_aloud(model.graph())
    assert (named(said), program.device) == ([], "cpu")
    double.set(program_cap=1000)
    assert named(compile_aloud(model.graph())[1]) == [7]


def test_a_wrong_op_stays_on_the_engine_without_verify(double):
    model = Layers(12, {7: MARKS[0]})
    double.plant("wrong", model.pattern(7))
    compile_aloud(model.graph())
    assert not model.is_right(
        aneext.compile(model.graph(), device="ane", verify=False, guard=False)
    )
    counts = Counts(double)
    assert model.is_right(compile_aloud(model.graph())[0])
    assert attempts(counts) == 0


@pytest.mark.parametrize("change", [{"ANEEXT_DOUBLE_CHIP": "M5"}, {"ANEEXT_DOUBLE_BUILD": "99Z9"}])
def test_another_chip_or_os_build_tries_afresh(double, change):
    model = Layers(12, {7: MARKS[0]})
    double.plant("refused", model.pattern(7))
    compile_aloud(model.graph())
    code = f"say(len(aneext.compile(Layers(12, {{7: {MARKS[0]}}}).graph()).placement))"
    assert run_python(code, **change) == [1]


DAMAGE = {
    "empty": lambda record: b"",
    "cut short": lambda record: record[:-9],
    "another op": lambda record: record.replace(b"\n1 7", b"\n1 3"),
    "another format": lambda record: record.replace(b"verdict 1", b"verdict 2"),
    "another version": lambda record: record.replace(b", aneext ", b", aneext 9"),
    "noise": lambda record: np.random.default_rng(0).bytes(500),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_record_only_costs_another_search(double, damage):
    model = Layers(12, {7: MARKS[0]})
    double.plant("refused", model.pattern(7))
    compile_aloud(model.graph())
    [record] = [path for entry in entries() for path in entry.glob("verdict.txt")]
    record.write_bytes(DAMAGE[damage](record.read_bytes()))
    for searches in (True, False):
        counts = Counts(double)
        program, said = compile_aloud(model.graph())
        assert (named(said), counts.refusals > 0) == ([7], searches)
        assert model.is_right(program)


def test_a_culprit_is_found_where_only_the_in_memory_route_works(double):
    model = Layers(12, {7: MARKS[0]})
    double.set(refuse_folder_route=1)
    double.plant("refused", model.pattern(7))
    program, said = compile_aloud(model.graph())
    assert (named(said), cpu_ops(program)) == ([7], ["add"])
    assert "Apple's compiler refused" in said
    assert model.is_right(program)
