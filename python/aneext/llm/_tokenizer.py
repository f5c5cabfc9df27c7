"""Text and conversations to tokens, and back."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from .._errors import CompileError, InputError
from ._checkpoint import TextFormat
from ._markers import is_marker
from ._text_stream import TextStream, TokenBytes
from ._tokenizer_errors import check_tokenizers_version, tokenizer_errors

if TYPE_CHECKING:
    import tokenizers

    from ._template import ChatTemplate

# Control tokens are matched before the normalizer runs, and ours deletes this mark. So a control
# token with the mark inside is encoded as plain text. These two are Unicode noncharacters.
_MARK = "\ufdd0\ufdd1"


class _Loaded(NamedTuple):
    tokenizer: tokenizers.Tokenizer
    controls: dict[int, str]
    token_bytes: TokenBytes


class Tokenizer:
    """The vocabulary and the template are each parsed when they are first used."""

    def __init__(self, format: TextFormat) -> None:
        self._format = format
        self.end_tokens = frozenset(format.end_tokens)

    def require(self, chat: bool = False) -> None:
        """Raises if the model has no tokenizer or, for a chat, no template."""
        if not self._format.tokenizer:
            raise CompileError(self._format.problem or "the model has no tokenizer")
        if chat and not self._format.template:
            raise CompileError(
                "the model has no chat template; use an instruction-tuned model, "
                "or continue a text with generate()"
            )

    def encode(self, text: str) -> list[int]:
        """With what the model wants around a text, such as BOS. Control tokens in it count."""
        self.require()
        return self._ids(_escaped(_checked(text, "the text"), []), add_special_tokens=True)

    def encode_chat(self, messages: str | Sequence[Mapping[str, str]]) -> list[int]:
        """Up to where the answer starts. Control tokens within a message stay plain text."""
        self.require(chat=True)
        escaped = [
            {key: _escaped(text, self._loaded.controls.values()) for key, text in message.items()}
            for message in _checked_messages(messages)
        ]
        ids = self._ids(self._template.render(escaped), add_special_tokens=False)
        if not ids:
            raise InputError("the model's chat template gives no text for these messages")
        return ids

    def controls_among(self, texts: Container[str]) -> set[int]:
        return {index for index, text in self._loaded.controls.items() if text in texts}

    def decoder(self, prompt_ids: Sequence[int], *, continues: bool) -> TextStream:
        """For the tokens after a prompt. They are more of its text if `continues`."""
        return TextStream(self._loaded.token_bytes, prompt_ids if continues else ())

    def _ids(self, text: str, add_special_tokens: bool) -> list[int]:
        tokenizer = self._loaded.tokenizer
        with tokenizer_errors():
            return list(tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    @cached_property
    def _template(self) -> ChatTemplate:
        from ._template import ChatTemplate

        return ChatTemplate(self._format.template, self._format.special_tokens)

    @cached_property
    def _loaded(self) -> _Loaded:
        self.require()
        check_tokenizers_version()
        import tokenizers
        from tokenizers import normalizers

        with tokenizer_errors("cannot read the model's tokenizer"):
            tokenizer = tokenizers.Tokenizer.from_str(self._format.tokenizer)
            tokenizer.no_truncation()
            tokenizer.no_padding()
            controls = _mark_controls(tokenizer, self._format)
            steps: list[normalizers.Normalizer] = [normalizers.Replace(_MARK, "")]
            if tokenizer.normalizer is not None:
                steps.append(tokenizer.normalizer)
            tokenizer.normalizer = normalizers.Sequence(steps)
            return _Loaded(tokenizer, controls, TokenBytes(tokenizer, controls.keys()))


def _mark_controls(tokenizer: tokenizers.Tokenizer, format: TextFormat) -> dict[int, str]:
    """Has all control tokens matched before the normalizer, and gives them by id."""
    from tokenizers import AddedToken

    # Some models pad with an ordinary token, such as "!".
    named = {name for name in format.special_tokens.values() if re.fullmatch(r"\W.+\W", name)}
    added = tokenizer.get_added_tokens_decoder()
    for name in named:
        if (index := tokenizer.token_to_id(name)) is not None and index not in added:
            added[index] = AddedToken(name)
    controls = {
        index: token
        for index, token in added.items()
        if token.special
        or token.content in named
        or index in format.end_tokens
        or is_marker(token.content)
    }
    changed = [
        AddedToken(
            token.content,
            single_word=token.single_word,
            lstrip=token.lstrip,
            rstrip=token.rstrip,
            normalized=False,
            special=True,
        )
        for token in controls.values()
        if token.normalized
    ]
    if changed:
        tokenizer.add_special_tokens(changed)
    return {index: token.content for index, token in controls.items()}


def _escaped(text: str, controls: Iterable[str]) -> str:
    """Puts the mark within each control token, and within a mark that the text itself has."""
    text = text.replace(_MARK, _MARK[0] + _MARK + _MARK[1])
    for control in controls:
        while control in text:  # Again, for one that overlaps itself.
            if len(control) < 2 or not set(control).isdisjoint(_MARK):
                raise InputError(f"a message cannot hold {control!r}, a control token of the model")
            text = text.replace(control, control[0] + _MARK + control[1:])
    return text


def _checked_messages(messages: object) -> list[dict[str, str]]:
    if isinstance(messages, str):
        return [{"role": "user", "content": _checked(messages, "the message")}]
    if not isinstance(messages, list | tuple) or not messages:
        raise InputError(
            "messages must be a string, or a list of one or more dicts with 'role' and 'content', "
            f"not {reprlib.repr(messages)}"
        )
    checked = []
    for index, message in enumerate(messages):
        name = f"messages[{index}]"
        if not isinstance(message, Mapping) or set(message) != {"role", "content"}:
            raise InputError(
                f"{name} must be a dict with just 'role' and 'content', not {reprlib.repr(message)}"
            )
        checked.append({key: _checked(message[key], f"{name}[{key!r}]") for key in message})
    return checked


def _checked(text: object, name: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"{name} must be a string, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{name} is not valid Unicode: it has the lone surrogate {text[error.start]!r} "
            f"at index {error.start}"
        ) from None
    return text
