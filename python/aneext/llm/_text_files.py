"""The tokenizer, chat template and end tokens of a Hugging Face folder."""

from __future__ import annotations

import json
import re
import reprlib
import stat
from pathlib import Path
from typing import Any, NoReturn

from .._errors import CompileError
from .._kinds import kind_of, why_not
from ._checkpoint import TextFormat
from ._markers import END_NAMES, is_marker

FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "config.json",
)

MAX_BYTES = 1 << 27  # Several times the largest tokenizer.

_ADDED_TOKENS = re.compile(r'"added_tokens"\s*:\s*(?=\[)')
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(_read(path))
    except (ValueError, RecursionError) as error:
        _refuse(path, f"it is not valid JSON: {error}")
    if not isinstance(value, dict):
        _refuse(path, "it does not hold a JSON object")
    return value


def read_text_format(folder: Path) -> TextFormat:
    settings = _optional(folder / "tokenizer_config.json")
    special_tokens = _special_tokens(folder, settings)
    template = _template(folder, settings)
    model_ends = _stated_ends(folder / "config.json")
    ends = _stated_ends(folder / "generation_config.json") or set(model_ends)
    if not (folder / "tokenizer.json").exists():
        problem = f"there is no 'tokenizer.json' in {str(folder)!r}, so only token ids can be used"
        return TextFormat("", template, special_tokens, sorted(ends), problem)
    tokenizer, added = _tokenizer(folder, settings)
    ids = {token["content"]: token["id"] for token in added}
    for token in added:
        is_control = token.get("special") or is_marker(token["content"])
        if is_control and (token["content"] in END_NAMES or token["id"] in model_ends):
            ends.add(token["id"])
    if (eos := special_tokens.get("eos_token")) is not None:
        if eos not in ids:
            ids = _vocabulary(folder / "tokenizer.json")
        if eos in ids:
            ends.add(ids[eos])
    return TextFormat(tokenizer, template, special_tokens, sorted(ends))


def _tokenizer(folder: Path, settings: dict[str, Any]) -> tuple[str, list[dict[str, Any]]]:
    """The JSON with the added tokens of `settings` in it, and all added tokens."""
    path = folder / "tokenizer.json"
    text = _read(path)
    # Only this list is decoded, since all of a large vocabulary would take most of a second.
    if (match := _ADDED_TOKENS.search(text)) is None:
        return text, []
    try:
        listed, end = json.JSONDecoder().raw_decode(text, match.end())
        added = {token["id"]: token for token in listed}
    except (ValueError, RecursionError, TypeError, KeyError):
        _refuse(path, "its 'added_tokens' are damaged")
    try:
        for key, token in (settings.get("added_tokens_decoder") or {}).items():
            flags = {flag: bool(token.get(flag)) for flag in _FLAGS}
            added[int(key)] = {"id": int(key), "content": token["content"], **flags}
        merged = [added[index] for index in sorted(added)]
    except (ValueError, TypeError, KeyError, AttributeError):
        _refuse(folder / "tokenizer_config.json", "its 'added_tokens_decoder' is damaged")
    if not all(isinstance(token.get("content"), str) for token in merged):
        _refuse(path, "its 'added_tokens' are damaged")
    if merged != listed:
        text = text[: match.end()] + json.dumps(merged) + text[end:]
    return text, merged


def _vocabulary(path: Path) -> dict[str, int]:
    model = read_json(path).get("model")
    vocabulary = model.get("vocab") if isinstance(model, dict) else None
    return vocabulary if isinstance(vocabulary, dict) else {}


def _special_tokens(folder: Path, settings: dict[str, Any]) -> dict[str, str]:
    older = _optional(folder / "special_tokens_map.json")
    # As in transformers, the older file wins only over settings of its own age.
    entries = older | settings if "added_tokens_decoder" in settings else settings | older
    if isinstance(extra := entries.get("extra_special_tokens"), dict):
        entries |= extra
    tokens = {}
    for name, entry in entries.items():
        text = entry.get("content") if isinstance(entry, dict) else entry
        if name.endswith("_token") and isinstance(text, str):
            tokens[name] = text
    return tokens


def _template(folder: Path, settings: dict[str, Any]) -> str:
    if (path := folder / "chat_template.jinja").exists():
        return _read(path)
    path, template = folder / "tokenizer_config.json", settings.get("chat_template")
    if not template:
        path = folder / "chat_template.json"
        template = _optional(path).get("chat_template") or ""
    if isinstance(template, list) and all(isinstance(entry, dict) for entry in template):
        template = next((t.get("template") for t in template if t.get("name") == "default"), "")
    elif isinstance(template, dict):
        template = template.get("default", "")
    if not isinstance(template, str):
        _refuse(path, "its 'chat_template' is not text")
    return template


def _stated_ends(path: Path) -> set[int]:
    config = _optional(path)
    ends: set[int] = set()
    for section in (config, config.get("text_config")):
        if isinstance(section, dict) and (stated := section.get("eos_token_id")) is not None:
            ids = stated if isinstance(stated, list) else [stated]
            if not all(type(index) is int for index in ids):
                _refuse(path, f"its 'eos_token_id', {reprlib.repr(stated)}, is not a token id")
            ends.update(index for index in ids if index >= 0)  # Some write -1 for none.
    return ends


def _optional(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _read(path: Path) -> str:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait.
            _refuse(path, "it is not a regular file")
        if status.st_size > MAX_BYTES:
            _refuse(path, f"it is past the limit of {MAX_BYTES:,} bytes")
        content = path.read_bytes()
        text = content.decode("utf-8-sig")
    except OSError as error:
        _refuse(path, error.strerror or str(error))
    except UnicodeDecodeError:
        _refuse(path, why_not("json", content, "it is not UTF-8 text"))
    if (kind := kind_of(content)).name in ("lfs", "html", "error"):
        _refuse(path, str(kind))
    return text


def _refuse(path: Path, cause: str) -> NoReturn:
    raise CompileError(f"cannot read {str(path)!r}: {cause}") from None
