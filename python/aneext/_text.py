"""Text that is safe to show."""

from __future__ import annotations


def escape(text: str, keep: str = "") -> str:
    """`text` with escapes for what is not printable, so that a name cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else repr(c)[1:-1] for c in text)
