"""Checkpoint files: safetensors, with a version."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from .._errors import Error, InputError
from .._extras import require
from .._kinds import kind_of
from .._writing import replacing
from ..graph._arrays import Array
from ._migration import Migration

_FORMAT = "aneext.checkpoint"
_VERSION = 2


def _safetensors() -> ModuleType:
    require("checkpoints", "a checkpoint", Error)
    import safetensors.numpy

    return safetensors


def write(path: Path, tensors: Mapping[str, Array], progress: Mapping[str, Any]) -> None:
    """Replace `path` whole, or not at all."""
    library = _safetensors()
    metadata = {"format": _FORMAT, "version": str(_VERSION), "progress": json.dumps(progress)}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A link such as `latest` leads to another checkpoint, which must stay.
        with replacing(path, follow_link=False) as stream:
            stream.write(library.numpy.save(dict(tensors), metadata))
    except OSError as error:
        raise Error(f"cannot write the checkpoint {str(path)!r}: {error.strerror}") from error


def read(
    path: Path, like: Mapping[str, Array], migration: Migration
) -> tuple[dict[str, Array], dict[str, Any]]:
    """The tensors, which have the names, shapes and types of `like`, and the progress."""
    library = _safetensors()
    subject = f"the checkpoint {str(path)!r}"
    try:
        with library.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != _FORMAT:
                raise InputError("Trainer.save did not write it")
            if metadata.get("version") not in ("1", str(_VERSION)):
                raise InputError(f"its version is {metadata.get('version')}; upgrade aneext")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["version"] == "1":
            tensors = migration.apply(tensors, like)
        progress = dict(json.loads(metadata["progress"]))
    except (OSError, KeyError, TypeError, ValueError, library.SafetensorError) as error:
        kind = kind_of(path)
        cause = f"it is {kind.what}" if kind.is_other_than("safetensors") else error
        raise InputError(f"cannot read {subject}: {cause}") from None
    for name in sorted({*tensors, *like}):
        found, wanted = (_describe(group.get(name)) for group in (tensors, like))
        if found != wanted:
            raise InputError(f"{name!r} is {found} in {subject}, but {wanted} in this trainer")
    return tensors, progress


def _describe(array: Array | None) -> str:
    return "absent" if array is None else f"{array.dtype} {array.shape}"
