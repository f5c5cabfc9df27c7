"""The tokenizer, chat template and end tokens in the metadata of a GGUF file."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import tokenizers
from gguf import TokenType

from .._checkpoint import TextFormat
from .._markers import END_NAMES, is_marker
from .._tokenizer_errors import check_tokenizers_version, tokenizer_errors

_Json = dict[str, Any]

MAX_TOKEN_LENGTH = 1 << 10  # Finding a token's merges takes the square of its length.

# A GGUF file only names its pre-tokenizer. These are the patterns of the models' tokenizer.json.
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT_2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def _words(digits: str) -> str:
    return "|".join(
        [_CONTRACTION, _LEAD + r"\p{L}+", digits, r" ?[^\s\p{L}\p{N}]+[\r\n]*", _SPACES]
    )


def _cased_words(digits: str, suffix: str = "") -> str:
    words = [f"{_LEAD}{_UPPER}*{_LOWER}+{suffix}", f"{_LEAD}{_UPPER}+{_LOWER}*{suffix}"]
    return "|".join([*words, digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*", _SPACES])


class _PreTokenizer(NamedTuple):
    patterns: list[str]  # Each splits what the one before it gave.
    ignore_merges: bool = False  # A word that is in the vocabulary is one token.
    add_bos: bool = False  # Unless the file says.
    nfc: bool = False


_PRE_TOKENIZERS = {
    name: pre_tokenizer
    for names, pre_tokenizer in {
        "llama-bpe llama3 llama-v3 falcon3": _PreTokenizer(
            [_words(r"\p{N}{1,3}")], ignore_merges=True, add_bos=True
        ),
        "dbrx smaug-bpe": _PreTokenizer([_words(r"\p{N}{1,3}")]),
        "qwen2 deepseek-r1-qwen": _PreTokenizer([_words(r"\p{N}")], nfc=True),
        "smollm starcoder refact": _PreTokenizer([r"\p{N}", _GPT_2]),
        "tekken pixtral": _PreTokenizer([_cased_words(r"\p{N}")], ignore_merges=True, add_bos=True),
        "gpt-2 phi-2": _PreTokenizer([_GPT_2]),
        "gpt-4o llama4": _PreTokenizer([_cased_words(r"\p{N}{1,3}", _CONTRACTION + "?")]),
    }.items()
    for name in names.split()
}

# The template's variables, by the names of their keys.
_VARIABLES = {"bos": "bos", "eos": "eos", "unknown": "unk", "padding": "pad"}


class _Unusable(Exception):
    """Why there can be no tokenizer."""


class _Vocabulary(NamedTuple):
    tokens: list[str]
    types: list[int]

    def ids(self, *types: int) -> dict[str, int]:
        pairs = enumerate(zip(self.tokens, self.types, strict=True))
        return {token: index for index, (token, kind) in pairs if kind in types}


def read_text_format(metadata: Mapping[str, Any]) -> TextFormat:
    check_tokenizers_version()
    stated = (metadata.get(f"tokenizer.ggml.{name}_token_id") for name in ("eos", "eot", "eom"))
    ends = {index for index in stated if type(index) is int and index >= 0}
    try:
        vocabulary = _vocabulary(metadata)
        controls = vocabulary.ids(TokenType.CONTROL)
        ends.update(controls[name] for name in END_NAMES & controls.keys())
        variables = {
            f"{variable}_token": vocabulary.tokens[index]
            for key, variable in _VARIABLES.items()
            if (index := _token_id(metadata, key, vocabulary)) is not None
        }
        template = _value(metadata, "tokenizer.chat_template", str, "")
        tokenizer = _tokenizer(metadata, vocabulary, template)
    except _Unusable as cause:
        problem = f"the GGUF file's tokenizer cannot be used, only token ids: {cause}"
        return TextFormat("", "", {}, sorted(ends), problem)
    return TextFormat(tokenizer, template, variables, sorted(ends))


def _vocabulary(metadata: Mapping[str, Any]) -> _Vocabulary:
    tokens = _list(metadata, "tokenizer.ggml.tokens", {str})
    if max(map(len, tokens), default=0) > MAX_TOKEN_LENGTH:
        raise _Unusable(f"a token is past the limit of {MAX_TOKEN_LENGTH:,} characters")
    types = _list(metadata, "tokenizer.ggml.token_type", {int}, len(tokens))
    return _Vocabulary(tokens, list(map(_type, tokens, types)))


def _type(token: str, stated: int) -> int:
    """Older converters did not mark the tokens around a turn as control tokens."""
    if not token:
        return TokenType.UNUSED
    if stated == TokenType.UNKNOWN or token in ("<start_of_turn>", "<end_of_turn>"):
        return TokenType.CONTROL
    if stated == TokenType.USER_DEFINED and is_marker(token):
        return TokenType.CONTROL
    return stated


def _tokenizer(metadata: Mapping[str, Any], vocabulary: _Vocabulary, template: str) -> str:
    # Unused tokens pad the embedding. Left out, they decode to nothing.
    ids: dict[str, int] = {}
    for index, token in enumerate(vocabulary.tokens):
        if vocabulary.types[index] != TokenType.UNUSED and ids.setdefault(token, index) != index:
            raise _Unusable(f"the token {reprlib.repr(token)} comes twice")
    model = _value(metadata, "tokenizer.ggml.model", str)
    if model == "gpt2":
        parts, add_bos = _byte_level(metadata)
    elif model == "llama":
        parts, add_bos = _sentencepiece(metadata, vocabulary, template), True
    else:
        raise _Unusable(f"its kind, {reprlib.repr(model)}, is not implemented")
    parts["model"] |= {"type": "BPE", "vocab": ids}
    # Phi-3's markers swallow the white space after them, which a GGUF file cannot say.
    rstrip = model == "llama" and metadata.get("general.architecture") == "phi3"
    parts["added_tokens"] = [
        {
            "id": index,
            "content": token,
            "special": vocabulary.types[index] == TokenType.CONTROL,
            "rstrip": rstrip and token not in ("<unk>", "<s>", "<|endoftext|>"),
            "lstrip": False,
            "single_word": False,
            "normalized": False,
        }
        for token, index in vocabulary.ids(TokenType.CONTROL, TokenType.USER_DEFINED).items()
    ]
    parts["post_processor"] = _post_processor(metadata, vocabulary, add_bos)
    text = json.dumps(parts, ensure_ascii=False, separators=(",", ":"))
    with tokenizer_errors("it is damaged", _Unusable):
        tokenizers.Tokenizer.from_str(text)
    return text


def _byte_level(metadata: Mapping[str, Any]) -> tuple[_Json, bool]:
    """The parts of the JSON, and whether a text starts with BOS by default."""
    name = _value(metadata, "tokenizer.ggml.pre", str)
    if (pre := _PRE_TOKENIZERS.get(name)) is None:
        raise _Unusable(f"its pre-tokenizer, {reprlib.repr(name)}, is not implemented")
    if _value(metadata, "tokenizer.ggml.add_space_prefix", bool, False):
        raise _Unusable("'tokenizer.ggml.add_space_prefix' is not implemented for byte-level BPE")
    splits = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in pre.patterns
    ]
    to_bytes = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": False,
    }
    merges = _list(metadata, "tokenizer.ggml.merges", {str})
    return {
        "normalizer": {"type": "NFC"} if pre.nfc else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, to_bytes]},
        "model": {"merges": merges, "ignore_merges": pre.ignore_merges},
        "decoder": to_bytes,
    }, pre.add_bos


def _sentencepiece(metadata: Mapping[str, Any], vocabulary: _Vocabulary, template: str) -> _Json:
    if _value(metadata, "tokenizer.ggml.remove_extra_whitespaces", bool, False):
        raise _Unusable("'tokenizer.ggml.remove_extra_whitespaces' is not implemented")
    scores = _list(metadata, "tokenizer.ggml.scores", {float, int}, len(vocabulary.tokens))
    model = {"merges": _merges(vocabulary, scores), "byte_fallback": True, "fuse_unk": True}
    unknown = _token_id(metadata, "unknown", vocabulary)
    # Without one, a character that has neither a token nor byte tokens would be dropped.
    model["unk_token"] = "<unk>" if unknown is None else vocabulary.tokens[unknown]
    normalizers: list[_Json] = [{"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    decoders: list[_Json] = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    pre_tokenizer = None
    if _value(metadata, "tokenizer.ggml.add_space_prefix", bool, True):
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
        if "[INST]" in template:
            # Mistral's templates spell the space after a control token, and it must not double.
            pre_tokenizer = {
                "type": "Metaspace",
                "replacement": "▁",
                "prepend_scheme": "always",
                "split": False,
            }
        else:
            normalizers.insert(0, {"type": "Prepend", "prepend": "▁"})
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": pre_tokenizer,
        "model": model,
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def _merges(vocabulary: _Vocabulary, scores: list[float]) -> list[tuple[str, str]]:
    """SentencePiece joins the two neighbours that give the best score, the leftmost of equals."""
    pieces = vocabulary.ids(TokenType.NORMAL, TokenType.USER_DEFINED)
    # Within a run such as one of spaces, the leftmost pair is the one with the longest left part.
    ranked = sorted(
        (-scores[index], -cut, index, piece[:cut], piece[cut:])
        for piece, index in pieces.items()
        for cut in range(1, len(piece))
        if piece[:cut] in pieces and piece[cut:] in pieces
    )
    return [(left, right) for *_, left, right in ranked]


def _post_processor(metadata: Mapping[str, Any], vocabulary: _Vocabulary, add_bos: bool) -> _Json:
    added = {}
    for name, default in (("bos", add_bos), ("eos", False)):
        if _value(metadata, f"tokenizer.ggml.add_{name}_token", bool, default):
            if (index := _token_id(metadata, name, vocabulary)) is None:
                raise _Unusable(f"it has no valid 'tokenizer.ggml.{name}_token_id'")
            added[name] = {"id": name, "ids": [index], "tokens": [vocabulary.tokens[index]]}
    single = [
        {"Sequence" if name == "A" else "SpecialToken": {"id": name, "type_id": 0}}
        for name in ("bos", "A", "eos")
        if name == "A" or name in added
    ]
    return {"type": "TemplateProcessing", "single": single, "pair": [], "special_tokens": added}


def _token_id(metadata: Mapping[str, Any], name: str, vocabulary: _Vocabulary) -> int | None:
    index = metadata.get(f"tokenizer.ggml.{name}_token_id")
    return index if type(index) is int and 0 <= index < len(vocabulary.tokens) else None


def _value(metadata: Mapping[str, Any], key: str, kind: type, default: object = None) -> Any:
    value = metadata.get(key, default)
    if value is None:
        raise _Unusable(f"it has no {key!r}")
    if type(value) is not kind:
        raise _Unusable(f"{key!r} is {reprlib.repr(value)}, and must be a {kind.__name__}")
    return value


def _list(
    metadata: Mapping[str, Any], key: str, kinds: set[type], length: int | None = None
) -> list[Any]:
    values: list[Any] = _value(metadata, key, list)
    if not set(map(type, values)) <= kinds:
        raise _Unusable(f"{key!r} holds values of the wrong type")
    if length not in (None, len(values)):
        raise _Unusable(f"{key!r} has {len(values)} values for {length} tokens")
    return values
