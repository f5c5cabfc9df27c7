"""Public test files, which lie beside the repository and not in it."""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"
_REASON = "the folder of public test files, ../shared, is absent"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason=_REASON)


def shared(relative):
    """The path of a public test file. Skips the test where the whole folder is absent."""
    if not SHARED.is_dir():
        pytest.skip(_REASON)
    return SHARED / relative
