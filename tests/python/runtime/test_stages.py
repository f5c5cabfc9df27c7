"""Programs whose shapes depend on values. Expected values are NumPy's or ONNX Runtime's."""

import functools
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aneext
from engine_cases import Counts
from engine_checks import normal
from mil_text import program as mil_program
from onnx_models import check, onnx_runtime, parse, save

W, V = normal(64, 64, scale=0.125), normal(64, 64, scale=0.125, seed=1)


def rows_where(g, x, keep):
    return g.gather(x, g.non_zero(keep)[:, 0], axis=0)


def selecting(pooled=False):
    """A layer, the rows that `keep` marks, and if `pooled`, a layer over their sum."""
    g = aneext.Graph()
    h = g.relu(g.linear(g.input("x", (32, 64)), W))
    y = rows_where(g, h, g.input("keep", (32,), "int32"))
    g.output("y", g.linear(g.reduce_sum(y, axes=[0], keep_dims=True), V) if pooled else y @ V)
    return g


def case(count, pooled=False):
    x, keep = normal(32, 64, seed=count), np.zeros(32, np.int32)
    keep[np.random.default_rng(count).permutation(32)[:count]] = 1
    y = np.maximum(x @ W.T, 0)[keep == 1]
    return {"x": x, "keep": keep}, y.sum(0, keepdims=True) @ V.T if pooled else y @ V


def assert_near(got, expected):
    assert got.shape == expected.shape
    assert np.linalg.norm(got - expected) <= 0.005 * np.linalg.norm(expected)


def devices(program):
    return [segment.device for segment in program.placement]


@pytest.mark.parametrize("pooled", [False, True])
def test_the_engine_keeps_what_has_fixed_shapes_and_compiles_it_once(double, pooled):
    program = aneext.compile(selecting(pooled), cache=False)
    assert devices(program) == ["ane", "cpu", "ane"][: 2 + pooled]
    assert "non_zero" in program.placement[1].reason
    counts = Counts(double)
    for count in range(32, 0, -1):
        inputs, expected = case(count, pooled)
        assert_near(program(**inputs), expected)
    assert (counts.compiles, counts.evaluations) == (0, 32 * (1 + pooled))
    assert (program.stats.runs, program.stats.cpu_runs) == (32, 0)
    assert program.outputs["y"].shape == (1 if pooled else None, 64)


def test_nothing_is_found(device):
    inputs, expected = case(0)
    assert aneext.compile(selecting(), device=device, allow_cpu=True)(**inputs).shape == (0, 64)
    assert expected.shape == (0, 64)


def test_the_engine_alone_takes_inputs_that_decide_but_no_activation(engine):
    inputs, expected = case(5)
    assert_near(aneext.compile(selecting(), device=engine, guard=False)(**inputs), expected)
    g = aneext.Graph()
    g.output("y", g.non_zero(g.input("x", (32, 64)) @ W > 0))
    with pytest.raises(aneext.CompileError, match=r"(?s)allow_cpu.*the shape of non_zero"):
        aneext.compile(g, device=engine)


def test_a_size_that_follows_no_product_is_exact():
    g = aneext.Graph()
    count = (g.input("seconds", ()) * 16000.0).astype("int32")
    g.output("samples", g.range_1d(count, 0, 1))
    g.output("likely", g.non_zero(g.softmax(g.input("x", (3,)))))
    samples, likely = aneext.compile(g, emulate="M4", guard=False)(1.2345, [0, -30, -60])
    assert (len(samples), len(likely)) == (int(np.float32(1.2345) * 16000), 3)


def test_queue_and_threads(device):
    program = aneext.compile(selecting(), device=device, allow_cpu=True)
    cases = [case(count % 33) for count in range(80)]
    feeds = [inputs for inputs, _ in cases]
    with program.queue() as queue, ThreadPoolExecutor(4) as pool:
        for results in (queue.map(feeds), pool.map(program.run, feeds)):
            for result, (_, expected) in zip(results, cases, strict=True):
                assert_near(result["y"], expected)


def test_closing_lets_queued_calls_end():
    program = aneext.compile(selecting(), device="cpu")
    futures = [program.queue().submit(case(count)[0]) for count in range(12)]
    program.close()
    for count, future in enumerate(futures):
        assert_near(future.result()["y"], case(count)[1])


def test_requests_need_outputs_of_fixed_shapes(device):
    with pytest.raises(aneext.InputError, match=r'depend on the values.*"y" is \(\?, 64\).*queue'):
        aneext.compile(selecting(), device=device, allow_cpu=True).request()
    program = aneext.compile(selecting(pooled=True), device=device, allow_cpu=True)
    request = program.request()
    y = np.asarray(request.outputs["y"])
    with program.queue() as queue:
        for count, run in [(3, request.run), (9, lambda: queue.submit(request).result())]:
            inputs, expected = case(count, pooled=True)
            for name, array in inputs.items():
                np.asarray(request.inputs[name])[...] = array
            run()
            assert_near(y, expected)


def test_saved_pickled_and_profiled(tmp_path):
    inputs, expected = case(5)
    program = aneext.compile(selecting(), emulate="M4", samples=[inputs])
    program.save(tmp_path)
    for copy in (aneext.compile(tmp_path, device="cpu"), pickle.loads(pickle.dumps(program))):
        assert_near(copy(**case(7)[0]), case(7)[1])
    assert_near(program(**inputs), expected)
    ops = [row[3] for row in aneext.compile(selecting(), device="cpu")._profile(inputs)]
    assert ops.index("linear") < ops.index("non_zero") < ops.index("matmul")


def test_states_keep_their_order_and_change_only_if_the_run_ends(device):
    text = mil_program(
        """tensor<fp16, [4]> old = read_state(input = total);
        tensor<fp16, [4]> new = add(x = old, y = x);
        write_state(data = new, input = total);
        tensor<int32, [?, 1]> at = non_zero(x = x);
        tensor<fp16, [?]> picked = gather_nd(x = new, indices = at);
        tensor<fp16, [1]> first = gather(x = picked, indices = tensor<int32, [1]>([0]));
        tensor<fp16, [4]> newer = add(x = new, y = first);
        write_state(data = newer, input = total);
        tensor<fp16, [4]> y = read_state(input = total);""",
        params="state<tensor<fp16, [4]>> total, tensor<fp16, [4]> x",
    )
    request = aneext.compile(text, device=device, allow_cpu=True).request()
    total = np.zeros(4)
    for x in ([0, 1, 2, 0], [3, 0, 0, 0], [0, 0, 0, 0], [0, 0, 1, 1]):
        np.asarray(request.inputs["x"])[...] = x
        if any(x):
            request.run()
            total += x
            total += total[np.flatnonzero(x)[0]]
        else:
            with pytest.raises(aneext.InputError):
                request.run()
        np.testing.assert_array_equal(np.asarray(request.outputs["y"]), total)
        np.testing.assert_array_equal(np.asarray(request.states["total"]), total)


def test_parameters_reach_every_stage_and_can_decide_a_shape():
    g = aneext.Graph()
    w = g.parameter("w", np.float32([1, 0, 2]))
    g.output("y", rows_where(g, g.input("x", (3,)) * w, w) + g.reduce_sum(w))
    program = aneext.compile(g, device="cpu")
    assert program([1, 2, 3]).tolist() == [4, 9]
    program.set_parameters({"w": np.float32([0, 5, 0])})
    assert program([1, 2, 3]).tolist() == [15]


def test_a_cut_does_not_round_to_fp16():
    g = aneext.Graph()
    x = g.input("x", (3,), "float16")
    g.output("y", rows_where(g, x * 1000, x) / 2000)
    assert aneext.compile(g, device="cpu")([0, 100, 2]).tolist() == [50, 1]


def test_a_random_op_is_drawn_once_for_a_run():
    g = aneext.Graph()
    drawn = g.random_uniform([64]) + g.input("x", (64,))
    g.output("all", drawn)
    g.output("high", rows_where(g, drawn, drawn > 0.5))
    program = aneext.compile(g, device="cpu")
    runs = [program(np.zeros(64)) for _ in range(5)]
    for everything, high in runs:
        np.testing.assert_array_equal(high, everything[everything > 0.5])
    assert len({everything.tobytes() for everything, _ in runs}) == 5


def test_a_loop_can_decide_a_shape(tmp_path):
    model = parse(
        """(float x) => (float[n] y) {
        last, y = Loop(most, go, x) <body = step (int64 i, bool on, float a) => (bool more, float b,
          float out) { b = Add(a, a) more = Less(b, limit) out = Identity(b) }> }""",
        most=100,
        go=True,
        limit=np.float32(50),
    )
    check(model, tmp_path, *({"x": np.array(x, np.float32)} for x in (1, 20, 0.01)))


def test_suppression_takes_its_limit_and_thresholds_from_inputs(tmp_path):
    model = parse(
        """(float[1,40,4] boxes, float[1,3,40] scores, int64[1] most, float[1] iou, float[1] least)
        => (int64[n,3] y) { y = NonMaxSuppression(boxes, scores, most, iou, least) }"""
    )
    given = {"boxes": np.sort(normal(1, 40, 4)), "scores": normal(1, 3, 40)}
    feeds = [
        {**given, "most": np.array([most]), "iou": np.float32([iou]), "least": np.float32([least])}
        for most, iou, least in [(5, 0.5, 0), (50, 0.1, -1), (50, 0.7, given["scores"][0, 1, 2])]
    ]
    check(model, tmp_path, *feeds)


def test_a_length_from_many_rounded_activations_is_exact():
    g = aneext.Graph()
    durations = g.ceil(g.abs(g.linear(g.input("x", (32, 64)), W)) * 20)
    g.output("y", g.range_1d(g.reduce_sum(durations).astype("int32"), 0, 1))
    program = aneext.compile(g, emulate="M4")
    for x in (normal(32, 64, seed=seed) for seed in range(3)):
        assert len(program(x)) == np.ceil(np.abs(x @ W.T) * 20).sum()
    assert "ceil" in aneext.check(g).segments[0].reason


def magnifying(end):
    """`end` gets values that fp16 has rounded at 3000, and that have lost their 3000 since."""
    g = aneext.Graph()
    h = g.linear(g.input("x", (32, 64)), W) + 3000
    end(g, rows_where(g, h, g.input("keep", (32,), "int32")) - 3000)
    inputs, _ = case(20)
    return g, inputs, (inputs["x"] @ W.T)[inputs["keep"] == 1]


def test_a_later_stage_that_magnifies_rounding_is_noticed():
    g, inputs, expected = magnifying(lambda g, y: g.output("y", y))
    unguarded = aneext.compile(g, emulate="M4", guard=False)(**inputs)
    assert np.abs(unguarded - expected).max() > 0.5
    assert aneext.check(g, inputs=inputs).output_errors["y"] > 0.2
    program = aneext.compile(g, emulate="M4")
    for _ in range(6):
        assert program(**case(0)[0]).shape == (0, 64)
    with pytest.warns(aneext.PrecisionWarning, match='"y" is off by'):
        assert_near(program(**inputs), expected)
    assert_near(program(**inputs), expected)
    assert program.stats.cpu_runs == 2


def test_so_is_a_choice_that_it_makes_from_them():
    g, inputs, y = magnifying(lambda g, y: g.output("best", g.reduce_argmax(y, axis=1)))
    with pytest.warns(aneext.PrecisionWarning, match="what reduce_argmax .* reads is off"):
        np.testing.assert_array_equal(aneext.compile(g, emulate="M4")(**inputs), y.argmax(1))


def test_so_is_a_state_that_it_writes():
    def end(g, y):
        g.write_state(g.state("total", (64,), "float32"), g.reduce_max(y, axes=[0]))
        g.output("count", g.shape(y))

    g, inputs, y = magnifying(end)
    request = aneext.compile(g, emulate="M4").request()
    for name, array in inputs.items():
        request.inputs[name][...] = array
    with pytest.warns(aneext.PrecisionWarning, match='state "total" is off'):
        request.run()
    assert_near(np.asarray(request.states["total"]), y.max(0))


def test_each_branch_is_compared_with_fp32():
    g = aneext.Graph()
    x = g.input("x", (32, 64))
    h = g.linear(x, W) + 3000
    g.output("y", g.cond(x[0, 0] > 0, lambda: h, lambda: g.concat([h - 3000] * 2, 0)))
    program, x = aneext.compile(g, emulate="M4"), normal(32, 64)
    assert program(np.abs(x)).shape == (32, 64)
    with pytest.warns(aneext.PrecisionWarning):
        assert_near(program(-np.abs(x))[:32], -np.abs(x) @ W.T)


def test_a_count_that_fp16_gets_far_wrong_is_noticed():
    g = aneext.Graph()
    g.output("y", g.non_zero(g.softmax(g.input("x", (32, 64)) @ W * 6) > 1e-9))
    x = normal(32, 64)
    with pytest.warns(aneext.PrecisionWarning):
        found = aneext.compile(g, emulate="M4")(x)
    weights = np.exp(x.astype(float) @ W * 6)
    assert abs(len(found) - (weights / weights.sum(1, keepdims=True) > 1e-9).sum()) < 2


def test_an_overflow_in_a_stage_is_seen_by_check_guard_and_samples():
    inputs, expected = case(6)
    inputs["x"] *= 2e4
    assert aneext.check(selecting(), inputs=inputs).divergence.kind == "overflow"
    program = aneext.compile(selecting(), emulate="M4")
    with pytest.warns(aneext.PrecisionWarning):
        assert_near(program(**inputs), expected * 2e4)
    assert program.stats.cpu_runs == 1


def test_samples_rescale_a_stage():
    inputs, expected = case(6, pooled=True)
    inputs["x"] *= 1e4
    program = aneext.compile(selecting(pooled=True), emulate="M4", samples=[inputs])
    assert_near(program(**inputs), expected * 1e4)
    assert program.stats.cpu_runs == 0


def test_check_lists_every_stage_and_counts_with_inputs():
    inputs, _ = case(8)
    blind, seeing = aneext.check(selecting()), aneext.check(selecting(), inputs=inputs)
    for report in (blind, seeing):
        places = {f.op: report.segments[f.segment].device for f in report.findings}
        assert (places["linear"], places["non_zero"], places["matmul"]) == ("ane", "cpu", "cpu")
    assert "only with inputs" in blind.warnings[0] and not seeing.warnings
    assert [segment.multiply_adds for segment in seeing.segments] == [32 * 64 * 64, 8 * 64 * 64]
    assert 0 < seeing.output_errors["y"] < 0.005


BRANCHING = parse(
    """(float[b,n] x, int64 rate) => (float[b,64] y) {
    is_wide = Equal(rate, wide)
    y = If(is_wide) <then_branch = a () => (float[b,64] u) { u = MatMul(x, w) },
                     else_branch = c () => (float[b,64] v) { v = MatMul(x, narrow) }> }""",
    wide=16000,
    w=W,
    narrow=V[:32],
)


@pytest.mark.parametrize("fix", ["call", "shapes", "specialize"])
def test_check_shapes_and_a_call_agree_about_a_branch(double, tmp_path, fix):
    path, shapes = save(BRANCHING, tmp_path), {"x": (4, 64)}
    inputs = {"x": normal(4, 64), "rate": np.array(16000)}
    program = aneext.compile(path, shapes=shapes if fix == "shapes" else None)
    program = program.specialize(shapes) if fix == "specialize" else program
    assert_near(program(**inputs), onnx_runtime(BRANCHING, inputs)[0])
    assert program.stats.cpu_runs == 0 and program.device == "ane"
    assert aneext.check(path, inputs=inputs, shapes=shapes).engine_share == 1
    assert aneext.check(path, shapes=shapes).findings
    with pytest.raises(aneext.InputError):
        program(inputs["x"], 8000)


def test_a_branch_that_cannot_run_raises_only_if_it_is_taken(tmp_path):
    model = parse(
        """(float[n] x, bool f, int64[1] k) => (float[m] y, int64[1] size, float first) {
        y = If(f) <then_branch = a () => (float[m] u) {
            q = If(f) <then_branch = b () => (float[2,3] c) { r = ReduceSum(x) c = Expand(r, six) },
                       else_branch = d () => (float[2,3] e) { e = Reshape(x, six) }>
            flat = Reshape(q, all) u = Concat<axis=0>(flat, x) },
          else_branch = g () => (float[m] v) { v = Identity(x) }>
        size = Shape(y) some = Slice(x, start, k) any = Greater(k, start)
        first = If(any) <then_branch = h () => (float s) { s = Gather(some, zero) },
                         else_branch = i () => (float t) { t = Identity(nothing) }> }""",
        six=[2, 3],
        all=[-1],
        start=[0],
        zero=0,
        nothing=np.float32(-1),
    )
    cases = [(True, 0), (True, 2), (False, 0)]
    check(
        model, tmp_path, *({"x": normal(4), "f": np.array(f), "k": np.array([k])} for f, k in cases)
    )


def test_buckets_take_a_branch_whose_results_have_fixed_shapes():
    g = aneext.Graph()
    x, step = g.input("x", ("n", 64)), g.input("step", (), "int32")
    sums = [lambda w=w: g.reduce_sum(x @ w, axes=[0]) for w in (W, V)]
    g.output("y", g.cond(step > 0, *sums))
    x = normal(3, 64)
    assert_near(aneext.compile(g, buckets={"n": (8, 32)})(x, 0), (x @ V).sum(0))


def stepping():
    g = aneext.Graph()
    x, step = g.input("x", (4, 64)), g.input("step", (), "int32")
    g.output("y", g.cond(g.equal(step, 0), lambda: x @ W, lambda: x @ V))
    return g


def test_each_branch_is_compiled_once_and_serves_requests(double):
    request = aneext.compile(stepping(), cache=False).request()
    x = np.asarray(request.inputs["x"])[...] = normal(4, 64)
    for step in range(12):
        np.asarray(request.inputs["step"])[...] = step
        if step == 2:
            counts = Counts(double)
        request.run()
        assert_near(np.asarray(request.outputs["y"]), x @ (V if step else W))
    assert (counts.compiles, counts.evaluations) == (0, 10)


@pytest.mark.parametrize("strict", [False, True])
def test_a_setting_gets_a_few_programs_on_the_engine(double, strict):
    g = aneext.Graph()
    x, rows = g.input("x", (16, 64)), g.input("rows", (1,), "int32")
    g.output("y", g.slice_by_size(x, [0, 0], g.concat([rows + 1, g.constant([64])], 0)) @ W)
    program = aneext.compile(g, device="ane" if strict else "auto", verify=False)
    x, counts = normal(16, 64), Counts(double)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for count in range(12):
            assert_near(program(x, [count]), x[: count + 1] @ W)
    assert len(caught) == 1 and "8 programs" in str(caught[0].message)
    assert counts.loads == (12 if strict else 8)


STEPS = {
    "thrice": (
        lambda g, x, _: functools.reduce(
            lambda y, i: rows_where(g, y, y[:, i] > -0.9), range(3), x
        ),
        lambda x, _: x[(x > -0.9).all(1)],
    ),
    "positive": (lambda g, x, first: rows_where(g, x, x[:, 0] > 0), lambda x, _: x[x[:, 0] > 0]),
    "layer": (lambda g, x, first: x @ W[:3, :3] * 8, lambda x, _: x @ W[:3, :3] * 8),
    "twice": (lambda g, x, first: g.concat([x, -x], 0), lambda x, _: np.concatenate([x, -x])),
    "join": (lambda g, x, first: g.concat([first, x], 0), lambda x, a: np.concatenate([a, x])),
    "pool": (
        lambda g, x, first: first + g.reduce_sum(x, axes=[0]),
        lambda x, first: first + x.sum(0),
    ),
    "repeat": (
        lambda g, x, first: g.tile(x, g.stack([(first[0, 0] > 0).astype("int32") + 1, 1], 0)),
        lambda x, first: np.tile(x, (1 + (first[0, 0] > 0), 1)),
    ),
    "length": (lambda g, x, first: x + g.shape(x)[0].astype("float32"), lambda x, _: x + len(x)),
}


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=9), st.booleans())
def test_any_mix_of_fixed_and_free_ops(steps, emulated):
    g = aneext.Graph()
    first = value = g.input("x", (5, 3))
    for index, step in enumerate(steps):
        value = STEPS[step][0](g, value, first)
        g.output(f"y{index}", value)
    program = aneext.compile(g, **({"emulate": "M4"} if emulated else {"device": "cpu"}))
    for seed in range(3):
        expected = x = normal(5, 3, seed=seed)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", aneext.PrecisionWarning)  # This is about the cuts.
            results = program.run({"x": x})
        for step, got in zip(steps, results.values(), strict=True):
            expected = STEPS[step][1](expected, x)
            assert got.shape == expected.shape
            assert np.linalg.norm(got - expected) <= (1e-5, 0.05)[emulated] * np.linalg.norm(got)
