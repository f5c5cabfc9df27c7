"""Language models: `load` one, and `chat` with it."""

from ._model import Model, load
from ._stream import Stream

__all__ = ["Model", "Stream", "load"]
