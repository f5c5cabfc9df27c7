"""The lowerings of ONNX ops to MIL, by topic. Importing this package registers them."""

from .._definitions import BY_DEFINITION
from .._registry import LOWERINGS
from . import (  # noqa: F401
    attention,
    control,
    detection,
    elementwise,
    fused_attention,
    indexing,
    linear,
    normalization,
    quantization,
    recurrent,
    reductions,
    resampling,
    shapes,
    signals,
    slicing,
    windows,
)


def supported() -> list[str]:
    """Every op that can be imported. One outside the default domain has its domain in front."""
    return sorted({"Constant", *LOWERINGS, *BY_DEFINITION})
