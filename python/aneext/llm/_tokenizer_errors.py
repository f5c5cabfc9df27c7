"""`tokenizers` raises bare `Exception`s, and its panics do not even derive from that."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from .._errors import CompileError


@contextlib.contextmanager
def tokenizer_errors(
    prefix: str = "the model's tokenizer failed", kind: type[Exception] = CompileError
) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        cause = "its tokens are not all UTF-8" if isinstance(error, UnicodeError) else error
        raise kind(f"{prefix}: {cause}") from None


def check_tokenizers_version() -> None:
    """pip holds it to this only when it installs the extra."""
    from tokenizers import __version__ as version

    if not version.startswith("0."):
        raise CompileError(
            f"aneext.llm cannot use tokenizers {version}: pip install 'tokenizers<1'"
        )
