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


def inverse_dft(model, feed):
    y = np.fft.ifft(feed["x"].astype(np.float64) @ [1, 1j], axis=1)
    return [np.stack([y.real, y.imag], -1)]


# Cases that another oracle fails too. We meet that oracle, at the case's own tolerance.
DISPUTED = {
    # It counts what rounding up adds as padding. ONNX Runtime and PyTorch do not.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": onnx_runtime,
    # It expects rounding noise where the result is zero.
    "test_dft_inverse_opset19": inverse_dft,
}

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


def compare(case, port, got, expected):
    assert got.shape == expected.shape, f"shape {got.shape}, not {expected.shape}"
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(got, expected)
        return
    # The onnx package's own runner allows the same for bfloat16.
    is_bfloat16 = port.type.tensor_type.elem_type == TensorProto.BFLOAT16
    rtol = max(case.rtol, 2**-6) if is_bfloat16 else case.rtol
    np.testing.assert_allclose(got, expected, rtol, case.atol)


def outcome(case, change, folder):
    """One of passed, refused and wrong, and the reason."""
    ((inputs, expected),) = case.data_sets
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    change(model, inputs)
    try:
        program = aneext.compile(save(model, folder), device="cpu", threads=1)
        feed = dict(zip(program.inputs, map(as_array, inputs), strict=False))
        if case.name in DISPUTED:
            stated, expected = expected, DISPUTED[case.name](case.model, feed)
            assert not np.allclose(as_array(stated[0]), expected[0], case.rtol, case.atol)
        results = program.run(feed).values()
        for port, got, wanted in zip(model.graph.output, results, expected, strict=True):
            compare(case, port, got, as_array(wanted))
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
    return [case for case in every if is_claimed(case.model)]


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
    print(f"{len(passed) - len(DISPUTED)} of {len(numeric)} pass, and {len(DISPUTED)} are disputed")
    assert len(passed) >= 0.97 * len(numeric), refused
    assert len({case.model.graph.node[0].op_type for case in passed}) >= 150

    assert len(run_all(passed, with_constant_operands, tmp_path)) == 0
    assert len(run_all(passed, with_free_dimensions, tmp_path)) <= 0.01 * len(passed)
