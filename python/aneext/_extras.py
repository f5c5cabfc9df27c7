"""The packages that only some features need, and the command that installs them."""

from __future__ import annotations

import importlib.util

from ._errors import CompileError, Error

# As in pyproject.toml. A hint names these and not the extra, which pip cannot find on an index.
EXTRAS = {
    "mlpackage": ["protobuf>=4.25"],
    "onnx": ["onnx>=1.16"],
    "torch": ["torch>=2.13"],
    "checkpoints": ["safetensors>=0.4"],
    "llm": [
        "gguf>=0.17",
        "huggingface_hub>=2",
        "jinja2>=3.1.6",
        "ml_dtypes>=0.5",
        "safetensors>=0.8",
        "tokenizers>=0.22,<1",
    ],
    "plots": ["matplotlib>=3.6"],
}
_MODULES = {"protobuf": "google.protobuf"}


def require(extra: str, purpose: str, error: type[Error] = CompileError) -> None:
    """Raises unless the extra's packages are installed. It imports none of them."""
    names = [requirement.partition(">=")[0] for requirement in EXTRAS[extra]]
    if missing := [name for name in names if not _is_installed(_MODULES.get(name, name))]:
        import shlex  # Every load comes through this module, and few fail.

        command = shlex.join(["pip", "install", *EXTRAS[extra]])
        raise error(f"{purpose} needs {', '.join(missing)}: {command}")


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:  # Its parent is missing.
        return False
