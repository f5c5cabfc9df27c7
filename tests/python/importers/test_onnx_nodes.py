"""The onnx package's own node tests, for every op that the importer claims."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import aneext
from aneext.importers.onnx import ops
from onnx_models import onnx_runtime, save

NUMERIC = ["BOOL", "FLOAT16", "FLOAT", "DOUBLE"]
NUMERIC += [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
PORT_TYPES = {getattr(TensorProto, name) for name in NUMERIC}
# Its expected value counts what rounding up adds as padding. ONNX Runtime and PyTorch do not.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
# It turns on digits that float32 lacks. Importing a model with float64 ports warns of that.
NEEDS_FLOAT64 = "test_log1p_near_negative_one_float64"

pytestmark = pytest.mark.filterwarnings("ignore:.*will run in float32")


def is_claimed(model):
    node, *others = model.graph.node
    return not others and not node.domain and node.op_type in ops.supported()


def port_types(model):
    return {port.type.tensor_type.elem_type for port in [*model.graph.input, *model.graph.output]}


def as_array(data):
    array = onnx.numpy_helper.to_array(data) if isinstance(data, TensorProto) else np.asarray(data)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def as_published(model, inputs):
    pass


def with_constant_operands(model, inputs):
    """As real models are: weights, axes and sizes are initializers."""
    for port, data in list(zip(model.graph.input, inputs, strict=True))[1:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(as_array(data), port.name))


def with_free_dimensions(model, inputs):
    with_constant_operands(model, inputs)
    for port in model.graph.input[:1]:
        for axis, dim in enumerate(port.type.tensor_type.shape.dim):
            if port.type.tensor_type.elem_type != TensorProto.INT64:  # Those are shapes.
                dim.dim_param = f"n{axis}"


def compare(case, got, expected):
    assert got.shape == expected.shape, f"shape {got.shape}, not {expected.shape}"
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(got, expected)
        return
    # The references round after each step in the narrow types, and the CPU computes in fp32.
    tolerances = case.rtol, max(case.atol, 1e-6)
    if TensorProto.BFLOAT16 in port_types(case.model):
        tolerances = 2e-2, 1e-2
    elif TensorProto.FLOAT16 in port_types(case.model):
        tolerances = 3e-3, 1e-3
    np.testing.assert_allclose(got, expected, *tolerances)


def outcome(case, change, folder):
    """One of passed, refused and wrong, and the reason."""
    ((inputs, expected),) = case.data_sets
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    change(model, inputs)
    try:
        program = aneext.compile(save(model, folder), device="cpu", threads=1)
        feed = dict(zip(program.inputs, map(as_array, inputs), strict=False))
        if case.name == DISPUTED:
            expected = onnx_runtime(case.model, feed)
        for got, wanted in zip(program.run(feed).values(), expected, strict=True):
            compare(case, got, as_array(wanted))
    except aneext.Error as error:
        return "refused", str(error)
    except AssertionError as error:
        return "wrong", " ".join(str(error).split())
    return "passed", ""


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = load_model_tests(kind="node")
    return [case for case in every if is_claimed(case.model) and case.name != NEEDS_FLOAT64]


def run_all(cases, change, folder):
    outcomes = {case.name: outcome(case, change, folder) for case in cases}
    assert {name: why for name, (kind, why) in outcomes.items() if kind == "wrong"} == {}
    return {name: why for name, (kind, why) in outcomes.items() if kind == "refused"}


# One test, since making the cases takes longer than running them, and each worker would.
def test_cases_pass_or_are_refused_by_name(cases, tmp_path):
    numeric = [case for case in cases if port_types(case.model) <= PORT_TYPES]
    refused = run_all(cases, as_published, tmp_path)
    assert [why for why in refused.values() if "is malformed" in why] == []
    passed = [case for case in numeric if case.name not in refused]
    assert len(passed) >= 0.97 * len(numeric), refused
    assert len({case.model.graph.node[0].op_type for case in passed}) >= 150

    assert len(run_all(passed, with_constant_operands, tmp_path)) == 0
    assert len(run_all(passed, with_free_dimensions, tmp_path)) <= 0.01 * len(passed)
