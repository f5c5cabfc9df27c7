"""A fixed shape that a program declares, where only a run's values give the true one."""

import numpy as np
import pytest

import aneext
from mil_text import program

X = np.arange(4, dtype=np.float32)
# Each declares 4096 elements: the op, the values of `n`, and the true result.
OVERSTATED = {
    "fill": ("fill(shape = n, value = fp32(1))", [3], np.ones(3)),
    "reshape": ("reshape(x = x, shape = n)", [4], X),
    "tile": ("tile(x = x, reps = n)", [2], np.tile(X, 2)),
    "topk": ("topk(x = x, k = n, return_indices = bool(false))", [2], [3, 2]),
    "pad": ("pad(x = x, pad = n)", [1, 2], np.pad(X, (1, 2))),
}


def overstating(kind):
    op, values, _ = OVERSTATED[kind]
    params = f"tensor<fp32, [4]> x, tensor<int32, [{len(values)}]> n"
    return program(f"tensor<fp32, [4096]> y = {op};", params)


@pytest.mark.parametrize("kind", OVERSTATED)
def test_the_values_decide_the_shape(kind):
    _, values, expected = OVERSTATED[kind]
    result = aneext.compile(overstating(kind), device="cpu")(X, np.int32(values))
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("kind", OVERSTATED)
@pytest.mark.parametrize("options", [{"device": "cpu"}, {"emulate": "M1", "guard": False}])
def test_a_verbatim_program_is_refused(kind, options):
    with pytest.raises(aneext.CompileError, match=f"{kind} .* known only while it runs"):
        aneext.compile(overstating(kind), verbatim=True, **options)


def test_a_loops_condition_is_one_bool_once_its_shape_is_known():
    loop = """
    tensor<fp32, [?]> y = while_loop(loop_vars = (x))
      (tensor<fp32, [?]> a) { tensor<bool, [?]> more = less(x = a, y = fp32(0)); } -> (more)
      (tensor<fp32, [?]> b) { } -> (b);
    """
    with pytest.raises(aneext.Error, match="a single bool"):
        aneext.compile(program(loop, "tensor<fp32, [?]> x"), device="cpu")(X)
