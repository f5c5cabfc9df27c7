"""The gradient of each op, in `RULES`.

A rule gives a gradient for every argument that can have one. Those that nothing needs are dead
code, which never reaches the compiler.
"""

from . import elementwise, movement, products, reductions, windows  # noqa: F401
from .node import RULES, Node

__all__ = ["RULES", "Node"]
