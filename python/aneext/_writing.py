"""Writing a file so that a kill at any moment leaves the old one or the new one, whole."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import re
import stat
from collections.abc import Iterator
from typing import BinaryIO

_DESCRIPTORS = re.compile(r"/dev/fd|/proc/.+/fd")
_MAX_NAME_BYTES = 200  # Of the target's, in the temporary file's. File systems allow 255.


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], *, follow_link: bool = True) -> Iterator[BinaryIO]:
    """A stream whose content becomes the file `path` if the block ends without an error.

    A link is followed, or without `follow_link` replaced. A device or a pipe is written directly.
    An `OSError` names `path`.
    """
    name = os.fsdecode(path)
    try:
        target = _replaceable(name)
        if target is not None and not follow_link:
            target = os.path.join(os.path.realpath(os.path.dirname(name)), os.path.basename(name))
        with open(name, "wb") if target is None else _staged(target) as stream:
            yield stream
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), name) from None


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode())


def _replaceable(path: str) -> str | None:
    """Where `path` leads, or None if a rename there would not reach whoever reads it."""
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISREG(os.stat(path).st_mode):
            return None
    while True:  # `stat` has refused a loop of links.
        folder, name = os.path.split(path)
        # /dev/stdout may lead to a regular file, which the shell holds open.
        if not name or _DESCRIPTORS.fullmatch(os.path.realpath(folder)):
            return None
        if not os.path.islink(path):
            return os.path.join(os.path.realpath(folder), name)
        path = os.path.join(folder, os.readlink(path))


@contextlib.contextmanager
def _staged(target: str) -> Iterator[BinaryIO]:
    old = os.stat(target) if os.path.exists(target) and not os.path.islink(target) else None
    if old and not os.access(target, os.W_OK):  # A rename would not ask.
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    temporary, descriptor = _create_beside(target, 0o600 if old else 0o666)
    try:
        if old:
            # Not every user may give a file away, and not every file system has modes.
            for owner in (old.st_uid, -1), (-1, old.st_gid):
                with contextlib.suppress(OSError):
                    os.fchown(descriptor, *owner)
            with contextlib.suppress(OSError):
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
        with open(descriptor, "wb", closefd=False) as stream:
            yield stream
        os.fsync(descriptor)
        os.replace(temporary, target)
    except BaseException:
        _remove(temporary, descriptor)
        raise
    finally:
        os.close(descriptor)
    # So that the rename outlives a panic. Some file systems cannot sync a folder.
    with contextlib.suppress(OSError), _opened(os.path.dirname(target)) as folder:
        os.fsync(folder)


def _create_beside(target: str, mode: int) -> tuple[str, int]:
    """A new file, locked for as long as it is open.

    Its name is fixed unless another writer has that, so what a killed one left does not pile up.
    """
    folder, name = os.path.split(target)
    short = os.fsencode(name)[:_MAX_NAME_BYTES].decode(errors="ignore")
    temporary = usual = os.path.join(folder, f".{short}.aneext-partial")
    with contextlib.suppress(OSError), _opened(usual) as abandoned:
        fcntl.flock(abandoned, fcntl.LOCK_EX | fcntl.LOCK_NB)
        _remove(usual, abandoned)
    while True:
        with contextlib.suppress(FileExistsError):
            descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
            with contextlib.suppress(OSError):  # Where nothing locks, nothing is removed.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            # Until it was locked, another writer could take it for abandoned.
            if _is_named(temporary, descriptor):
                return temporary, descriptor
            os.close(descriptor)
        temporary = f"{usual}-{os.urandom(6).hex()}"


def _is_named(path: str, descriptor: int) -> bool:
    try:
        return os.path.samestat(os.lstat(path), os.fstat(descriptor))
    except FileNotFoundError:
        return False


def _remove(path: str, descriptor: int) -> None:
    with contextlib.suppress(OSError):
        if _is_named(path, descriptor):
            os.unlink(path)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
