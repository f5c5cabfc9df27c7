"""The lowerings of ATen ops to MIL, by topic. Importing this package registers them."""

from . import (  # noqa: F401
    control,
    creation,
    elementwise,
    indexing,
    layers,
    recurrent,
    reductions,
    sizes,
    views,
    windows,
)
