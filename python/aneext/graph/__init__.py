"""Building programs in Python. `Graph` is the user's view of the builder that front ends share."""

from ._graph import Graph
from ._value import Value

__all__ = ["Graph", "Value"]
