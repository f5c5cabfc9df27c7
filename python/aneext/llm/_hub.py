"""From what the user calls a model to its folder or its GGUF file, fetched if need be."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from .._errors import CompileError, InputError
from .._kinds import kind_of
from . import _folder, _text_files
from ._gguf.split import parts

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:/(.+\.gguf))?")


def locate(name_or_path: str | os.PathLike[str]) -> Path:
    if not isinstance(name_or_path, str | os.PathLike) or name_or_path == "":
        raise InputError(f"the model must be a name or a path, not {name_or_path!r}")
    path = Path(os.path.expanduser(os.fsdecode(name_or_path)))
    if os.path.exists(path):
        return _local(path.absolute())
    match = _HUB_NAME.fullmatch(name_or_path) if isinstance(name_or_path, str) else None
    if not match or match[1].endswith((".gguf", ".safetensors")) or ".." in path.parts:
        raise CompileError(
            f"{str(path)!r} does not exist, and is no Hugging Face name, "
            "such as OWNER/MODEL or OWNER/MODEL/FILE.gguf"
        )
    repository, file = match.groups()
    if file:
        names = [str(PurePosixPath(part)) for part in parts(Path(file))]
        return _fetch(repository, names, names) / file
    small = [_folder.CONFIG, _folder.INDEX, *_text_files.FILES]
    folder = _fetch(repository, small, [_folder.CONFIG], _usual_files)
    _folder.read_config(folder)  # So that gigabytes are not fetched in vain.
    names = _folder.shard_names(folder)
    return _fetch(repository, names, names, revision=folder.name)


def _local(path: Path) -> Path:
    if not path.is_dir():
        if kind_of(path).name == "gguf":
            return path
        is_part = path.suffix == ".safetensors" or path.name == _folder.CONFIG
        if is_part and path.name not in (_folder.CONFIG, *_folder.shard_names(path.parent)):
            raise CompileError(f"{str(path)!r} must be named {_folder.WEIGHTS}, or be in an index")
        return path.parent if is_part else path
    files = sorted({parts(file)[0] for file in path.glob("*.gguf")})
    has_weights = any((path / name).exists() for name in (_folder.WEIGHTS, _folder.INDEX))
    if has_weights or not files:
        return path
    if len(files) > 1:
        names = ", ".join(repr(file.name) for file in files[:8])
        raise CompileError(f"{str(path)!r} has several GGUF files, so name one: {names}")
    return files[0]


def _usual_files(folder: Path) -> list[str]:
    """Without its weights, a snapshot may have only what some other program needed."""
    return ["tokenizer.json", "tokenizer_config.json", *_folder.shard_names(folder)]


def _fetch(
    repository: str,
    names: Sequence[str],
    required: Sequence[str],
    usual: Callable[[Path], list[str]] = lambda _: [],
    revision: str | None = None,
) -> Path:
    """The folder with those of `names` that exist. One that is whole needs no network."""
    from huggingface_hub import errors, snapshot_download

    def download(is_local: bool) -> Path:
        patterns = [glob.escape(name) for name in names]
        return Path(
            snapshot_download(
                repository, revision=revision, allow_patterns=patterns, local_files_only=is_local
            )
        )

    try:
        folder = download(is_local=True)
        if all((folder / name).exists() for name in [*required, *usual(folder)]):
            return folder
    except errors.LocalEntryNotFoundError:
        pass
    except errors.HFValidationError as error:
        raise CompileError(f"{repository!r} is no Hugging Face name: {error}") from None
    try:
        folder = download(is_local=False)
    except Exception as error:  # The HTTP client's own errors have no common base with the hub's.
        raise CompileError(f"cannot fetch {repository!r}: {_cause(error)}") from None
    for name in required:
        if not (folder / name).exists():
            advice = "; name a GGUF file as OWNER/MODEL/FILE.gguf" * (name == _folder.CONFIG)
            raise CompileError(f"cannot fetch {name!r} from {repository!r}{advice}")
    return folder


def _cause(error: BaseException) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, errors.GatedRepoError):
        return "it is gated; accept its terms on Hugging Face, and log in with `hf auth login`"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "there is no such folder or model; a private one needs `hf auth login`"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "it is not downloaded, and HF_HUB_OFFLINE is set"
    if isinstance(error, errors.HfHubHTTPError):
        response = error.response
        return f"Hugging Face answered {response.status_code} {response.reason_phrase}"
    if isinstance(error, OSError) and not isinstance(error, errors.LocalEntryNotFoundError):
        return str(error)
    return f"it is not downloaded, and Hugging Face cannot be reached ({error})"
