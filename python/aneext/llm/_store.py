"""A model's converted weights, which are kept in the compile cache and mapped from there."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import _core
from .._errors import CompileError, Error, warn
from .._progress import tracked
from .._writing import replacing
from . import _folder, _text_files
from ._architecture import EMBEDDING, HEAD, Architecture
from ._checkpoint import TextFormat
from ._gguf.split import parts

# Raise it when a source would be read or converted otherwise. It is part of an entry's key.
_FORMAT = 1
_MANIFEST = "weights.json"
_WEIGHTS = "weights.bin"


class Store:
    """Nothing reads the source's files once this is made."""

    def __init__(self, source: Path, compress: str | None) -> None:
        self._source, self._compress = source, compress
        self._stamps = _stamps(source)
        key = json.dumps([_FORMAT, _core.version(), compress, self._stamps])
        self._entry: _core.CacheEntry | None = None
        try:
            self._entry = _core.CacheEntry(hashlib.sha256(key.encode()).hexdigest()[:32])
        except Error as error:
            warn(f"the weights are converted at each load, since the cache failed: {error}")
            with tempfile.TemporaryDirectory() as folder:
                manifest = self._convert(Path(folder, _WEIGHTS))
                self._bytes = _core.IrBytes.map(os.fsencode(Path(folder, _WEIGHTS)))
        else:
            path = Path(os.fsdecode(self._entry.folder), _WEIGHTS)
            manifest = self._manifest_of(path) or self._entry.build(lambda: self._build(path))
            self._bytes = _core.IrBytes.map(os.fsencode(path))
        self.architecture = Architecture.from_json(manifest["architecture"])
        text = manifest["text"]
        self.text = TextFormat(*text) if text else _text_files.read_text_format(source)
        self._forms: dict[str, dict[str, Sequence[Any]]] = manifest["forms"]

    @property
    def size(self) -> int:
        return len(self._bytes)

    def constants(self, name: str) -> dict[str, _core.IrValue]:
        """The parts of a weight, as `_convert.Form` names them."""
        form = self._forms[EMBEDDING if name == HEAD and HEAD not in self._forms else name]
        return {
            part: _core.IrValue.constant(dtype, shape, self._bytes.slice(offset, size), name)
            for part, (dtype, shape, offset, size) in form.items()
        }

    def note(self, name: str) -> Any:
        """What `set_note` kept, or None if that is absent or damaged."""
        digest, _, text = (self._entry.note(name) if self._entry else b"").partition(b"\n")
        return json.loads(text) if digest == _digest(text).encode() else None

    def set_note(self, name: str, value: Any) -> None:
        if self._entry:
            text = json.dumps(value)
            self._entry.set_note(name, f"{_digest(text.encode())}\n{text}")

    def _manifest_of(self, path: Path) -> Any:
        """None if the weights have been touched since they were written."""
        manifest = self.note(_MANIFEST)
        return (
            manifest if manifest and path.exists() and manifest["stamp"] == _stamp(path) else None
        )

    def _build(self, path: Path) -> Any:
        if manifest := self._manifest_of(path):  # Another process was converting.
            return manifest
        path.unlink(missing_ok=True)  # Makes room. Whoever has it mapped keeps it whole.
        manifest = self._convert(path) | {"stamp": _stamp(path)}
        self.set_note(_MANIFEST, manifest)
        return manifest

    def _convert(self, path: Path) -> dict[str, Any]:
        from ._convert import write_weight

        if self._source.is_dir():
            (architecture, weights), text = _folder.read_checkpoint(self._source), None
        else:
            from ._gguf import file, model, tokenizer

            opened = file.GgufFile(self._source)
            architecture, weights = model.read_checkpoint(opened)
            text = tokenizer.read_text_format(opened.metadata)
        try:
            with replacing(path) as stream, tracked(list(weights), "Converting weights") as names:
                forms = {
                    name: write_weight(
                        stream, weights[name], self._compress, name in (EMBEDDING, HEAD)
                    )
                    for name in names
                }
        except OSError as error:
            raise CompileError(
                f"cannot write {str(path)!r}: {error.strerror}; ANEEXT_CACHE_DIR names the folder"
            ) from None
        if _stamps(self._source) != self._stamps:
            raise CompileError(f"{str(self._source)!r} changed while it was being read")
        return {"architecture": dataclasses.asdict(architecture), "text": text, "forms": forms}


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def _stamps(source: Path) -> list[Any]:
    """What changes when any file of the model does. The reader reports one that is missing."""
    if source.is_dir():
        _folder.read_config(source)
        paths = [source / _folder.CONFIG, *_folder.shards(source)]
    else:
        paths = parts(source)
    found = [(path, path.stat()) for path in paths if os.path.exists(path)]
    return [
        [os.path.realpath(p), s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino] for p, s in found
    ]
