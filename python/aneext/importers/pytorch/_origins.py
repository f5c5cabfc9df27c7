"""Where in the user's model a node comes from."""

from __future__ import annotations

import os
import re

import torch
from torch.fx import Node

from ...graph._origin import Origin, printable
from ._registry import name_of

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_LIBRARIES = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep)
_DYNAMO_ROOT = re.compile(r"^L\['\w+'\]\.?")


def origin_of(node: Node) -> Origin:
    """The last line outside PyTorch, and the module's path, as in `blocks.3.attention.softmax`."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    file, line = next((f for f in reversed(frames) if not f[0].startswith(_LIBRARIES)), ("", 0))
    path, kind = next(reversed((node.meta.get("nn_module_stack") or {}).values()), ("", ""))
    path = _DYNAMO_ROOT.sub("", path)
    if not (path and "torch.nn." in str(kind)):
        path = f"{path}.{name_of(node.target).split('.')[1]}".lstrip(".")
    return Origin(printable(file), int(line), printable(path))


def place_of(node: Node) -> str:
    file, line, label = origin_of(node)
    return f"{label!r} ({file}:{line})" if file else repr(label)
