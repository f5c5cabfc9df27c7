"""Small ONNX models from text, and ONNX Runtime's answers for them."""

import os

import numpy as np
import onnx

import aneext


def parse(graph, opset=21, **weights):
    """A model from ONNX's text syntax, with arrays as its initializers."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header}\nmain {graph}")
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def one_node(node, inputs, free=False, **weights):
    """A model of `node` for these inputs. With `free`, their first axes are symbolic."""
    model = parse(f"() => ({node.partition(' = ')[0]}) {{ {node} }}", **weights)
    for name, array in inputs.items():
        shape = [None if free and axis == 0 else size for axis, size in enumerate(array.shape)]
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, shape))
    return model


def save(model, folder):
    path = folder / "model.onnx"
    path.unlink(missing_ok=True)  # A program may still have the last one mapped.
    path.write_bytes(model.SerializeToString())
    return path


def onnx_runtime(model, inputs):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def check(model, folder, *feeds, tolerance=1e-5):
    """Compares with ONNX Runtime on each feed, and returns the MIL ops that a device is given."""
    path = save(model, folder)
    program = aneext.compile(path, device="cpu", threads=1)
    for inputs in feeds:
        results = program.run(inputs).values()
        for got, expected in zip(results, onnx_runtime(model, inputs), strict=True):
            assert got.shape == expected.shape
            np.testing.assert_allclose(got, expected, tolerance, tolerance, equal_nan=False)
    raised = aneext._core.raise_ops(aneext.importers.import_model(path), set())
    return [op.kind for op in raised.function()[0].ops]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)
