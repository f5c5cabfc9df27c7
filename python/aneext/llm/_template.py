"""Chat templates, rendered as transformers renders them. Jinja is imported with this module."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import nodes
from jinja2.exceptions import SecurityError, TemplateSyntaxError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.utils import Namespace

from .._errors import CompileError, InputError
from ._sandbox import Sandbox

MAX_SOURCE = 1 << 17  # Characters. Jinja compiles this many in a few seconds.


class ChatTemplate:
    """A template comes with a model, so it runs in a sandbox. Messages are only ever its data."""

    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        if len(source) > MAX_SOURCE:
            raise CompileError(
                f"the model's chat template is past the limit of {MAX_SOURCE:,} characters"
            )
        sandbox = Sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation]
        )
        sandbox.filters["tojson"] = _tojson
        sandbox.globals.update(
            raise_exception=_raise_exception,
            strftime_now=lambda format: datetime.now().strftime(format),
            # Functions, since a class would offer its unbound methods too.
            dict=lambda *args, **kwargs: dict(*args, **kwargs),
            namespace=lambda *args, **kwargs: _Namespace(dict(*args, **kwargs)),
        )
        self._special_tokens = special_tokens
        try:
            self._render = sandbox.load(source)
        except Exception as error:
            raise _failure(error) from None

    def render(self, messages: Sequence[Mapping[str, str]]) -> str:
        """The conversation, up to where the model's answer starts."""
        try:
            return self._render(
                self._special_tokens,
                messages=messages,
                add_generation_prompt=True,
                tools=None,
                documents=None,
            )
        except InputError:
            raise
        except Exception as error:  # A template is a program, and can fail in any way.
            raise _failure(error) from None


class _Namespace(Namespace):
    """Has no special attributes, which Python and Jinja would look up and call."""

    def __init__(self, values: dict[str, Any]) -> None:
        super().__init__()
        for name, value in values.items():
            _Namespace.__setitem__(self, name, value)

    def __setitem__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            raise SecurityError(f"it sets {name!r} of a namespace")
        super().__setitem__(name, value)


class _Generation(Extension):
    """`{% generation %}` marks the answers for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise_exception(message: object) -> NoReturn:
    raise InputError(f"the model's chat template refuses these messages: {message}")


def _failure(error: Exception) -> CompileError:
    if isinstance(error, SecurityError):
        return CompileError(f"the model's chat template is unsafe: {error}")
    if isinstance(error, TemplateSyntaxError):
        cause = f"line {error.lineno}: {error.message}"
    else:
        cause = f"{type(error).__name__}: {error}"
    return CompileError(f"the model's chat template is broken: {cause}")
