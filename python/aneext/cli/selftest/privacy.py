"""Keeps the user's name and folders out of a report. Apple's messages can quote paths."""

from __future__ import annotations

import os
import re
import tempfile
from typing import Any

_ANY_PATH = re.compile(r"""(?:file://|(?<![\w@>.]))/[^\s"',;:()/]+/[^\s"',;()]*""")


def anonymize(value: Any) -> Any:
    """A copy of JSON data with every absolute path replaced."""
    if isinstance(value, dict):
        return {key: anonymize(item) for key, item in value.items()}
    if isinstance(value, list):
        return [anonymize(item) for item in value]
    if not isinstance(value, str):
        return value
    # These come first because they can hold spaces, where the pattern would stop.
    known = [tempfile.gettempdir(), os.path.expanduser("~"), os.environ.get("ANEEXT_CACHE_DIR", "")]
    for folder in sorted(known, key=len, reverse=True):
        if len(folder) > 1 and os.path.isabs(folder):
            value = value.replace(folder.rstrip("/"), "/private/folder")
    return _ANY_PATH.sub("<path>", value)
