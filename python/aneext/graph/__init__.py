"""Building programs in Python."""

from ._builder import Graph
from ._chain import chain
from ._value import Value

__all__ = ["Graph", "Value", "chain"]
