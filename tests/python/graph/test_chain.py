"""`chain`: several programs as one."""

import numpy as np
import pytest

import aneext
from onnx_models import parse, save

X = np.array([[1.0, -2.0, 3.0, 0.5]], np.float16)


def graph(inputs, dtype="float16", shape=X.shape, **outputs):
    g = aneext.Graph()
    values = [g.input(name, shape, dtype) for name in inputs.split()]
    for name, build in outputs.items():
        g.output(name, build(*values))
    return g


def run(chained, **inputs):
    return {k: v.tolist() for k, v in aneext.compile(chained, device="cpu").run(inputs).items()}


def test_a_chain_is_one_dispatch(double):
    weight = np.random.default_rng(0).standard_normal((4, 4)).astype(np.float16)
    layer = graph("x", y=lambda x: abs(x @ weight))
    program = aneext.compile(aneext.chain(layer, layer, layer), device="ane")
    assert [segment.device for segment in program.placement] == ["ane"]
    expected = X.astype(np.float64)
    for _ in range(3):
        expected = abs(expected @ weight)
    np.testing.assert_allclose(program(X), expected, rtol=0.01, atol=0.02)


def test_every_kind_of_source_joins_and_floats_are_cast(tmp_path):
    first = aneext.compile(graph("x", a=lambda x: x + 1), device="cpu")
    second = save(parse("(float[n, 4] p) => (float[n, 4] q) { q = Mul(p, p) }"), tmp_path)
    third = str(graph("u", v=lambda u: u - 2))
    assert run(aneext.chain(first, second, third), x=X) == {"v": ((X + 1) ** 2 - 2).tolist()}


def test_names_come_before_order_and_what_is_left_becomes_a_port():
    first = graph("x mask", a=lambda x, m: x * m, b=lambda x, m: x + 1, spare=lambda x, m: -x)
    second = graph("b a mask extra", y=lambda b, a, mask, extra: b - a + mask * extra)
    results = run(aneext.chain(first, second), x=X, mask=X * 0 + 2, extra=X)
    assert results == {"y": (X + 1).tolist(), "spare": (-X).tolist()}


def test_links_name_the_pairs():
    first = graph("x", low=lambda x: x - 1, high=lambda x: x + 1)
    second = graph("p q", y=lambda p, q: p - q)
    assert run(aneext.chain(first, second), x=X)["y"] == [[-2] * 4]
    assert run(aneext.chain(first, second, links={"p": "high", "q": "low"}), x=X)["y"] == [[2] * 4]
    with pytest.raises(aneext.InputError, match="'p': 'hihg'"):
        aneext.chain(first, second, links={"p": "hihg"})


def test_each_link_keeps_its_own_states_and_parameters():
    g = aneext.Graph()
    total = g.state("total", X.shape)
    added = g.read_state(total) + g.input("x", X.shape, "float16") * g.parameter("w", X * 0 + 1)
    g.output("y", g.coreml_update_state(total, added))
    program = aneext.compile(aneext.chain(g, g), device="cpu")
    program.set_parameters({"w_2": X * 0 + 2})
    request = program.request()
    request.inputs["x"][...] = X
    request.run()
    request.run()
    assert list(request.states) == ["total", "total_2"]
    np.testing.assert_array_equal(request.outputs["y"], 6 * X)


def test_a_program_joins_with_its_parameters_as_they_are_now():
    g = aneext.Graph()
    g.output("y", g.input("x", ()) * g.parameter("w", 1.0))
    program = aneext.compile(g, device="cpu")
    program.set_parameters({"w": 3.0})
    assert run(aneext.chain(program, program), x=2.0) == {"y": 18}


def test_loops_and_free_dimensions_carry_over():
    g = aneext.Graph()
    x = g.input("x", (None,))
    g.output("y", g.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, h + x), (0, x))[1])
    assert run(aneext.chain(g, g), x=[1.0, 2.0]) == {"y": [16, 32]}


@pytest.mark.parametrize("other", [{"shape": (1, 5)}, {"shape": (4,)}, {"dtype": "int32"}])
def test_ports_that_do_not_fit_are_named(other):
    with pytest.raises(aneext.CompileError, match=r"program 2 of the chain: input 'p' takes"):
        aneext.chain(graph("x", y=lambda x: x), graph("p", q=lambda p: p, **other))


def test_a_free_output_must_fit_a_fixed_input_when_it_runs(device):
    free = graph("x", shape=(None, 4), y=lambda x: x + 1)
    program = aneext.compile(aneext.chain(free, graph("p", q=lambda p: p * 2)), device=device)
    np.testing.assert_array_equal(program(X), (X + 1) * 2)
    with pytest.raises(aneext.InputError, match=r"input p.*3 and 1"):
        program(X.repeat(3, 0))


def test_a_link_leaves_the_other_joints_to_match_by_name():
    first = graph("x", high=lambda x: x + 1)
    second = graph("p", other=lambda p: -p, p=lambda p: p * 2)
    chained = aneext.chain(first, second, graph("p", y=lambda p: p + 1), links={"p": "high"})
    assert run(chained, x=X)["y"] == ((X + 1) * 2 + 1).tolist()


def test_the_options_that_a_chain_cannot_keep_are_named():
    g = graph("x", shape=("rows", 4), y=lambda x: x * 2)
    program = aneext.compile(g, emulate="M4", buckets={"rows": (2,)}, samples=[X], cpu_ops=["mul"])
    with pytest.warns(RuntimeWarning, match=r"again: buckets=\{'rows': \[2\]\}, samples, cpu_ops"):
        aneext.chain(g, program)
