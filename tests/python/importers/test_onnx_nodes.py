"""The onnx package's own node tests, for every op that the importer claims."""

import warnings

import numpy as np
import onnx
from onnx import TensorProto

import aneext
from aneext.importers.onnx import ops

NUMERIC = "BOOL INT8 UINT8 INT16 UINT16 INT32 UINT32 INT64 UINT64 FLOAT16 FLOAT DOUBLE"
PORT_TYPES = {getattr(TensorProto, name) for name in NUMERIC.split()}


def load_cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    return [case for case in cases if is_claimed(case.model)]


def is_claimed(model):
    node, *others = model.graph.node
    return not others and not node.domain and node.op_type in ops.supported()


def has_numeric_ports(model):
    ports = [*model.graph.input, *model.graph.output]
    return all(port.type.tensor_type.elem_type in PORT_TYPES for port in ports)


def as_array(data):
    array = onnx.numpy_helper.to_array(data) if isinstance(data, TensorProto) else np.asarray(data)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def compare(case, got, expected):
    assert got.shape == expected.shape
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(got, expected)
        return
    ports = [*case.model.graph.input, *case.model.graph.output]
    types = {port.type.tensor_type.elem_type for port in ports}
    # The references round after each step in these types, and the CPU backend computes in fp32.
    rtol, atol = case.rtol, max(case.atol, 1e-6)
    if TensorProto.BFLOAT16 in types:
        rtol, atol = 2e-2, 1e-2
    elif TensorProto.FLOAT16 in types:
        rtol, atol = 3e-3, 1e-3
    np.testing.assert_allclose(got, expected, rtol=rtol, atol=atol)


def outcome(case, path):
    """ "pass", or "refused" or "wrong" with the reason."""
    path.write_bytes(case.model.SerializeToString())
    try:
        program = aneext.compile(path, device="cpu", threads=1)
        for inputs, expected in case.data_sets:
            results = program.run(dict(zip(program.inputs, map(as_array, inputs), strict=True)))
            for got, wanted in zip(results.values(), expected, strict=True):
                compare(case, got, as_array(wanted))
    except aneext.Error as error:
        return "refused", str(error)
    except AssertionError as error:
        return "wrong", " ".join(str(error).split())[:300]
    return "pass", ""
