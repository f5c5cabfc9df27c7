"""An ONNX model's ports and metadata, as ONNX Runtime reports them."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto
from onnx.helper import make_tensor_value_info

from .._program import Program, TensorSpec
from ..importers.onnx._file import element_type
from ..importers.onnx._ports import declared_shape, type_code

# These run in a narrower type, whose results are widened again.
_WIDE = (TensorProto.INT64, TensorProto.UINT32, TensorProto.UINT64, TensorProto.DOUBLE)
_NO_VERSION = 2**63 - 1


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def metadata(model: onnx.ModelProto) -> ModelMetadata:
    return ModelMetadata(
        producer_name=model.producer_name,
        graph_name=model.graph.name,
        graph_description=model.graph.doc_string,
        domain=model.domain,
        description=model.doc_string,
        version=model.model_version if model.HasField("model_version") else _NO_VERSION,
        custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
    )


def overridable_initializers(model: onnx.ModelProto) -> list[NodeArg]:
    if model.ir_version < 4:  # Until then every initializer had to be listed as an input.
        return []
    names = {tensor.name for tensor in model.graph.initializer}
    ports = [port for port in model.graph.input if port.name in names]
    return [NodeArg(port.name, _type_text(type_code(port)), declared_shape(port)) for port in ports]


class Ports:
    """The program's ports, with the types and the names of dimensions that the model declares."""

    def __init__(self, model: onnx.ModelProto, program: Program) -> None:
        inputs, outputs = {port.name: port for port in model.graph.input}, _typed_outputs(model)
        self.inputs = [_node_arg(inputs[name], spec) for name, spec in program.inputs.items()]
        self.outputs = [_node_arg(outputs[name], spec) for name, spec in program.outputs.items()]
        self.output_dtypes = {
            name: _dtype(outputs[name], spec) for name, spec in program.outputs.items()
        }


def _typed_outputs(model: onnx.ModelProto) -> Mapping[str, onnx.ValueInfoProto]:
    """An output may leave its type out, and the program cannot tell int64 from int32."""
    ports = {port.name: port for port in model.graph.output}
    if not all(map(type_code, ports.values())):
        known = {d for port in model.graph.input for d in declared_shape(port) if type(d) is str}
        with contextlib.suppress(onnx.shape_inference.InferenceError):
            for port in onnx.shape_inference.infer_shapes(model).graph.output:
                if not type_code(ports[port.name]):
                    # Inference makes up a name for each size that it cannot follow.
                    shape = [dim if dim in known else None for dim in declared_shape(port)]
                    ports[port.name] = make_tensor_value_info(port.name, type_code(port), shape)
    return ports


def _dtype(port: onnx.ValueInfoProto, spec: TensorSpec) -> np.dtype[Any]:
    code = type_code(port)
    if code in _WIDE and element_type(code) == spec.dtype.name:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    return spec.dtype


def _type_text(code: int) -> str:
    return f"tensor({TensorProto.DataType.Name(code).lower()})"


def _node_arg(port: onnx.ValueInfoProto, spec: TensorSpec) -> NodeArg:
    declared = declared_shape(port)
    if len(declared) != len(spec.shape):
        declared = list(spec.shape)
    shape = [dim if size is None else size for size, dim in zip(spec.shape, declared, strict=True)]
    code = onnx.helper.np_dtype_to_tensor_dtype(_dtype(port, spec))
    return NodeArg(port.name, _type_text(code), shape)
