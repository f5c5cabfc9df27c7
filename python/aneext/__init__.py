"""Run neural networks directly on the Apple Neural Engine, or on a fast CPU backend."""

from ._errors import CompileError, DeviceError, Error, InputError, ParseError, QueueFull

__all__ = ["CompileError", "DeviceError", "Error", "InputError", "ParseError", "QueueFull"]
