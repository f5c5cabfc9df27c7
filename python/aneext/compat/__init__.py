"""Stand-ins for ONNX Runtime's `InferenceSession` and coremltools' `MLModel`."""

from ._mlmodel import MLModel
from ._session import InferenceSession

__all__ = ["InferenceSession", "MLModel"]
