"""Ops that are imported through the function by which the ONNX standard defines them."""

from __future__ import annotations

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto

from ..._errors import CompileError
from ...graph import Value

BY_DEFINITION = frozenset(
    {
        "BlackmanWindow",
        "CenterCropPad",
        "GeGLU",
        "HammingWindow",
        "HannWindow",
        "MeanVarianceNormalization",
        "NegativeLogLikelihoodLoss",
        "SoftmaxCrossEntropyLoss",
        "SwiGLU",
    }
)


def _type_of(value: Value | None) -> bytes:
    if value is None:
        return b""
    element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    return onnx.helper.make_tensor_type_proto(element, value.shape).SerializeToString()


def definition(
    node: NodeProto, inputs: list[Value | None], given: dict[str, AttributeProto], opset: int
) -> tuple[FunctionProto, dict[str, AttributeProto]]:
    """The function for this node, and the defaults of its attributes."""
    if not onnx.defs.has(node.op_type, opset):
        raise CompileError(f"the installed onnx package does not define it for opset {opset}")
    schema = onnx.defs.get_schema(node.op_type, opset)
    if unknown := sorted(set(given) - set(schema.attributes)):
        raise CompileError(f"the attribute {unknown[0]!r} is not supported")
    defaults = {
        name: attribute.default_value
        for name, attribute in schema.attributes.items()
        if attribute.default_value.type
    }
    call = NodeProto(op_type=node.op_type, output=node.output, attribute=given.values())
    call.input.extend("" if value is None else f"x{i}" for i, value in enumerate(inputs))
    types = [_type_of(value) for value in inputs]
    body = b""
    if versions := schema.context_dependent_function_opset_versions:  # type: ignore[attr-defined]
        build = schema.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
        try:
            body = build(max(versions), call.SerializeToString(), types)
        except (onnx.defs.SchemaError, RuntimeError) as error:
            raise CompileError(f"this form is not supported: {error}") from None
    elif versions := schema.function_opset_versions:  # type: ignore[attr-defined]
        body = schema.get_function_with_opset_version(max(versions))  # type: ignore[attr-defined]
    if not body:
        raise CompileError("this form is not supported")
    return FunctionProto.FromString(body), defaults
