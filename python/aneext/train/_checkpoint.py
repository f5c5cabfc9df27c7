"""Checkpoint files: safetensors, with a version."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from .._errors import Error, InputError
from ..graph._arrays import Array

_FORMAT = "aneext.checkpoint"
_VERSION = 1


def _safetensors() -> ModuleType:
    try:
        import safetensors.numpy
    except ImportError:
        raise Error(
            "checkpoints need safetensors: install aneext with the extra [checkpoints]"
        ) from None
    return safetensors


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write(path: Path, tensors: Mapping[str, Array], progress: Mapping[str, Any]) -> None:
    """Replace `path` whole, or not at all."""
    library = _safetensors()
    metadata = {"format": _FORMAT, "version": str(_VERSION), "progress": json.dumps(progress)}
    # The name is fixed, so that what a killed run leaves behind is reused.
    partial = path.parent / f"{path.name}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(library.numpy.save(dict(tensors), metadata))
        _flush(partial)
        partial.replace(path)
        _flush(path.parent)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise Error(f"cannot write the checkpoint {str(path)!r}: {error}") from error


def read(path: Path, like: Mapping[str, Array]) -> tuple[dict[str, Array], dict[str, Any]]:
    """The tensors, which have the names, shapes and types of `like`, and the progress."""
    library = _safetensors()
    subject = f"the checkpoint {str(path)!r}"
    try:
        with library.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != _FORMAT:
                raise InputError("Trainer.save did not write it")
            if metadata.get("version") != str(_VERSION):
                raise InputError(f"its version is {metadata.get('version')}; upgrade aneext")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        progress = dict(json.loads(metadata["progress"]))
    except (OSError, KeyError, TypeError, ValueError, library.SafetensorError) as error:
        raise InputError(f"cannot read {subject}: {error}") from None
    for name in sorted({*tensors, *like}):
        found, wanted = (_describe(group.get(name)) for group in (tensors, like))
        if found != wanted:
            raise InputError(f"{name!r} is {found} in {subject}, but {wanted} in this trainer")
    return tensors, progress


def _describe(array: Array | None) -> str:
    return "absent" if array is None else f"{array.dtype} {array.shape}"
