"""Tokens to text, one at a time.

`tokenizers.decoders.DecodeStream` cannot be flushed, decodes again all that it holds back, and
raises when a stray byte token follows a whole character. So tokens become bytes here.
"""

from __future__ import annotations

import codecs
import itertools
import re
from collections.abc import Sequence, Set
from typing import TYPE_CHECKING

from ._tokenizer_errors import tokenizer_errors

if TYPE_CHECKING:
    import tokenizers

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_MAX_PENDING_BYTES = 3  # Of a character in UTF-8.

# Byte-level BPE spells a printable byte as itself, and the others from U+0100 on.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_TO_LATIN_1 = dict(enumerate(_UNPRINTABLE, 0x100))


class TokenBytes(dict[int, bytes]):
    """What each token adds to a text that has begun, worked out when it is first seen."""

    def __init__(self, tokenizer: tokenizers.Tokenizer, hidden: Set[int]) -> None:
        super().__init__(dict.fromkeys(hidden, b""))
        self._tokenizer = tokenizer
        self._decode = tokenizer.decoder.decode if tokenizer.decoder else " ".join
        self._byte_level = self._decode(["aĠa"]) == "a a"

    def __missing__(self, token: int) -> bytes:
        self[token] = data = self._spell(token, ["a"])
        return data

    def at_start(self, token: int) -> bytes:
        """SentencePiece drops the space that it put before the text."""
        return self._spell(token, [])

    def _spell(self, token: int, before: list[str]) -> bytes:
        if (name := self._tokenizer.id_to_token(token)) is None:
            return b""
        with tokenizer_errors():
            text: str = self._decode([*before, name])[len(before) :]
        if "\ufffd" in text and "\ufffd" not in name:  # It holds a part of a character.
            if (
                self._byte_level
                and max(spelled := name.translate(_TO_LATIN_1), default="") <= "\xff"
            ):
                return spelled.encode("latin-1")
            if match := _BYTE_TOKEN.fullmatch(name):
                return bytes.fromhex(match[1])
        return text.encode()


class TextStream:
    """Gives whole characters only. Bytes that form none become U+FFFD."""

    def __init__(self, token_bytes: TokenBytes, before: Sequence[int]) -> None:
        """The text continues that of the tokens `before`, which may end within a character."""
        self._bytes = token_bytes
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        shown = filter(None, (token_bytes[token] for token in reversed(before)))
        last = list(itertools.islice(shown, _MAX_PENDING_BYTES))
        self._utf8.decode(b"".join(reversed(last)))
        self._begun = bool(last)

    def step(self, token: int) -> str:
        data = self._bytes[token]
        if data and not self._begun:
            self._begun = True
            data = self._bytes.at_start(token)
        return self._utf8.decode(data)

    def flush(self) -> str:
        """U+FFFD if the tokens ended within a character."""
        return self._utf8.decode(b"", final=True)
