import itertools
import json

import pytest
from gguf import TokenType
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer as Backend
from transformers import AutoTokenizer

from aneext import CompileError
from aneext.llm._gguf.tokenizer import read_text_format
from aneext.llm._tokenizer import Tokenizer
from small_tokenizers import BOS, EOS, TEMPLATE, byte_level, save, sentencepiece

seeded = settings(derandomize=True, deadline=None, max_examples=60)
PARTS = ["the", "user", " ", "  ", "\n", "'s", "42", "é", "日本", "🚀", BOS, EOS]
texts = st.lists(st.sampled_from(PARTS) | st.text("etaoin", max_size=6), max_size=8).map("".join)


def converted(backend, extra=(), **keys):
    """The metadata that a converter writes, with `extra` pairs of a token and its type."""
    model = json.loads(backend.to_str())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    types = [TokenType.BYTE if t.startswith("<0x") else TokenType.NORMAL for t in tokens]
    types[:3] = [TokenType.CONTROL] * 3
    entries = {
        "model": "llama" if model["byte_fallback"] else "gpt2",
        "pre": "gpt-2",
        "tokens": tokens + [token for token, _ in extra],
        "token_type": [int(kind) for kind in types + [kind for _, kind in extra]],
        "scores": [-float(index) for index in range(len(tokens) + len(extra))],
        "merges": [" ".join(pair) for pair in model["merges"]],
        "bos_token_id": 1,
        "eos_token_id": 2,
        "add_bos_token": True,
    } | keys
    metadata = {f"tokenizer.ggml.{k}": v for k, v in entries.items() if v is not None}
    return metadata | {"tokenizer.chat_template": TEMPLATE}


def load(metadata):
    return Tokenizer(read_text_format(metadata))


def text_of(tokenizer, ids):
    return "".join(map(tokenizer.decoder([], continues=False).step, ids))


@pytest.fixture(scope="module")
def bpe():
    return byte_level()


@pytest.fixture(scope="module")
def pieces():
    return sentencepiece()


@pytest.fixture(scope="module", params=["bytes", "always", "never"])
def pair(request, tmp_path_factory):
    backend = byte_level() if request.param == "bytes" else sentencepiece(request.param)
    folder = save(backend, tmp_path_factory.mktemp("tokenizer"))
    metadata = converted(backend, add_space_prefix=request.param == "always")
    return load(metadata), AutoTokenizer.from_pretrained(folder)


@seeded
@given(texts)
def test_it_is_the_tokenizer_that_was_converted(pair, text):
    ours, theirs = pair
    ids = ours.encode(text)
    assert ids == theirs(text).input_ids
    assert text_of(ours, ids) == theirs.decode(ids, skip_special_tokens=True)


def test_so_is_its_chat(pair):
    ours, theirs = pair
    messages = [{"role": "user", "content": "Hello world"}]
    expected = theirs.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    assert ours.encode_chat(messages) == expected


def test_merges_follow_the_scores_and_then_the_left(pieces):
    scores = {"xy": -5, "yz": -4, "xyz": -9, "zx": -3, "x": 0, "y": 0, "z": 0, "w": 0}
    scores |= {"w" * count: -20 for count in range(2, 6)}
    scores = {piece.upper(): float(score) for piece, score in scores.items()}
    metadata = converted(pieces, [(p, TokenType.NORMAL) for p in scores], add_space_prefix=False)
    metadata["tokenizer.ggml.scores"][384:] = scores.values()
    tokenizer = load(metadata)
    for text in [*map("".join, itertools.product("XYZ", repeat=5)), "W" * 7, "W" * 12]:
        parts = list(text)
        while joins := [
            (-scores[a + b], at)
            for at, (a, b) in enumerate(itertools.pairwise(parts))
            if a + b in scores
        ]:
            at = min(joins)[1]
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
        assert [metadata["tokenizer.ggml.tokens"][i] for i in tokenizer.encode(text)[1:]] == parts


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("gpt-2", "myCat|'|S| 12345|!/"),
        ("smollm", "myCat|'|S| |1|2|3|4|5|!/"),
        ("llama-bpe", "myCat|'S| |123|45|!/"),
        ("qwen2", "myCat|'S| |1|2|3|4|5|!/"),
        ("tekken", "my|Cat|'S| |1|2|3|4|5|!/"),
        ("gpt-4o", "my|Cat'S| |123|45|!/"),
    ],
)
def test_pre_tokenizers(bpe, name, words):
    backend = Backend.from_str(read_text_format(converted(bpe, pre=name)).tokenizer)
    found = backend.pre_tokenizer.pre_tokenize_str(words.replace("|", ""))
    assert "|".join(word for word, _ in found).replace("Ġ", " ") == words


@pytest.mark.parametrize(
    ("keys", "ids"),
    [
        ({"add_bos_token": None}, []),
        ({"add_bos_token": None, "pre": "llama-bpe"}, [1]),
        ({"add_bos_token": False, "pre": "llama-bpe"}, []),
        ({"add_eos_token": True}, [1, 2]),
    ],
)
def test_what_surrounds_a_text(bpe, keys, ids):
    assert load(converted(bpe, **keys)).encode("") == ids


def test_kinds_of_tokens(pieces):
    extra = [
        ("<end_of_turn>", TokenType.NORMAL),
        ("<|end|>", TokenType.USER_DEFINED),
        ("</s>", TokenType.USER_DEFINED),
        ("[PAD387]", TokenType.UNUSED),
        ("<stop>", TokenType.CONTROL),
    ]
    tokenizer = load(converted(pieces, extra, eot_token_id=388))
    assert tokenizer.end_tokens == {2, 384, 385, 388}
    text = "".join(token for token, _ in extra)
    assert [token for token in tokenizer.encode(text) if token >= 384] == [384, 385, 386, 388]
    assert [token for token in tokenizer.encode_chat(text) if token >= 384] == [386]
    assert text_of(tokenizer, range(384, 389)) == "</s>"


def test_phi_3_drops_the_space_after_a_marker(pieces):
    tokenizer = load(converted(pieces) | {"general.architecture": "phi3"})
    assert tokenizer.encode(f"{EOS}\nthe") == tokenizer.encode(f"{EOS}the")


def test_the_space_that_mistral_spells_is_not_doubled(pieces):
    metadata = converted(pieces, [("[INST]", TokenType.CONTROL)])
    metadata["tokenizer.chat_template"] = "[INST] {{ messages[0].content }}"
    assert load(metadata).encode_chat("the") == [384, pieces.token_to_id("▁the")]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"pre": "falcon"}, "pre-tokenizer, 'falcon', is not implemented"),
        ({"pre": None}, "no 'tokenizer.ggml.pre'"),
        ({"model": "bert"}, "kind, 'bert', is not implemented"),
        ({"tokens": None}, "no 'tokenizer.ggml.tokens'"),
        ({"tokens": [1]}, "wrong type"),
        ({"token_type": [1]}, "1 values for 384 tokens"),
        ({"merges": ["no such"]}, "damaged"),
        ({"bos_token_id": 384}, "no valid 'tokenizer.ggml.bos_token_id'"),
        ({"add_bos_token": "yes"}, "must be a bool"),
        ({"extra": [("a", TokenType.NORMAL)]}, "'a' comes twice"),
        ({"extra": [("\udc80", TokenType.NORMAL)]}, "not all UTF-8"),
    ],
)
def test_a_problem_leaves_token_ids_usable(bpe, keys, cause):
    tokenizer = load(converted(bpe, **keys))
    assert tokenizer.end_tokens == {2}
    with pytest.raises(CompileError, match=cause):
        tokenizer.require()
