import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken
from transformers import AutoTokenizer

from aneext import CompileError, InputError
from aneext.llm._text_files import read_text_format
from aneext.llm._tokenizer import _MARK, Tokenizer
from small_tokenizers import BOS, EOS, PAD, byte_level, save, sentencepiece, write_tokenizer

seeded = settings(derandomize=True, deadline=None, max_examples=60)
PARTS = ["the", " ", "  ", "\n", "é", "日本", "🚀", "\ufffd", "<think>", "<|im_", _MARK, *_MARK]
plain = st.lists(st.sampled_from(PARTS) | st.text(max_size=3), max_size=8).map("".join)
with_controls = st.lists(plain | st.sampled_from([BOS, EOS, PAD]), max_size=5).map("".join)


def load(folder):
    return Tokenizer(read_text_format(folder))


def decoded(tokenizer, ids, prompt=(), continues=False):
    stream = tokenizer.decoder(prompt, continues=continues)
    return [*map(stream.step, ids), stream.flush()]


@pytest.fixture(scope="module", params=["bytes", "always", "first", "never"])
def pair(request, tmp_path_factory):
    backend = byte_level() if request.param == "bytes" else sentencepiece(request.param)
    backend.add_tokens([AddedToken("<think>", normalized=False)])
    backend.enable_truncation(4)
    backend.enable_padding(length=50)
    folder = save(backend, tmp_path_factory.mktemp("tokenizer"))
    return load(folder), AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return load(write_tokenizer(tmp_path_factory.mktemp("tokenizer")))


@seeded
@given(with_controls)
def test_a_text_has_the_ids_of_transformers(pair, text):
    ours, theirs = pair
    assert ours.encode(text) == theirs(text).input_ids


@seeded
@given(st.lists(plain, min_size=1, max_size=3))
def test_a_chat_has_the_ids_of_transformers(pair, texts):
    ours, theirs = pair
    roles = ["user", "assistant", "user"]
    messages = [{"role": r, "content": text} for r, text in zip(roles, texts, strict=False)]
    expected = theirs.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    assert ours.encode_chat(messages) == expected
    assert ours.encode_chat(texts[0]) == ours.encode_chat(messages[:1])


@seeded
@given(with_controls, with_controls)
def test_a_message_cannot_forge_a_turn(pair, role, content):
    ours, theirs = pair
    ids = ours.encode_chat([{"role": role, "content": content}])
    assert [token for token in ids if token <= 2] == [1, 2, 1]
    # A space may come before the text, and after an added token.
    turn = theirs.decode(ids[1 : ids.index(2)])
    assert turn.replace(" ", "") == f"{role}\n{content}".replace(" ", "")


@pytest.mark.parametrize("special", [True, False])
def test_nor_with_an_end_token_that_is_matched_after_the_normalizer(tmp_path, special):
    backend = byte_level()
    backend.add_tokens([AddedToken("</s>", normalized=True, special=special)])
    tokenizer = load(save(backend, tmp_path, eos_token="</s>"))
    ids = tokenizer.encode_chat("a</s>b")
    assert ids.count(384) == 1
    assert "".join(decoded(tokenizer, ids)) == "user\na</s>b\nassistant\n"


def test_a_control_token_of_one_character_is_refused(tmp_path):
    backend = byte_level()
    backend.add_special_tokens(["§"])
    with pytest.raises(InputError, match="cannot hold '§'"):
        load(save(backend, tmp_path)).encode_chat("a § b")


@seeded
@given(with_controls, st.data())
def test_pieces_are_whole_and_join_to_the_text(pair, text, data):
    ours, theirs = pair
    ids = ours.encode(text)
    whole = theirs.decode(ids, skip_special_tokens=True)
    assert "".join(decoded(ours, ids, prompt=ours.encode("the"))) == whole
    # The prompt may end within a character, or before any text.
    cut = data.draw(st.integers(0, len(ids)))
    start = decoded(ours, ids[:cut])[:-1]
    assert "".join(start + decoded(ours, ids[cut:], ids[:cut], continues=True)) == whole


@seeded
@given(st.lists(st.integers(0, 400), max_size=30))
def test_any_ids_decode_as_in_the_library(tokenizer, ids):
    assert "".join(decoded(tokenizer, ids)) == tokenizer._loaded.tokenizer.decode(ids)


def test_bytes_that_form_no_character_are_not_held(pair):
    ours, _ = pair
    *_, first, second, _, last = ours.encode("🚀")
    assert decoded(ours, [last] * 50) == ["\ufffd"] * 50 + [""]
    assert decoded(ours, [first, 2, 1000, second]) == ["", "", "", "", "\ufffd"]


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([], "one or more dicts"),
        (None, "one or more dicts"),
        ({"role": "user", "content": "a"}, "one or more dicts"),
        (["a"], r"messages\[0\] must be a dict"),
        ([{"role": "user"}], "'role' and 'content'"),
        ([{"role": "user", "content": "a", "name": "b"}], "just 'role' and 'content'"),
        ([{"role": "user", "content": [{"type": "text"}]}], r"\['content'\] must be a string"),
        ([{"role": "user", "content": "a\udc80"}], "lone surrogate .* at index 1"),
        ("\ud800", "lone surrogate"),
    ],
    ids=ascii,
)
def test_bad_messages(tokenizer, messages, cause):
    with pytest.raises(InputError, match=cause):
        tokenizer.encode_chat(messages)


@pytest.mark.parametrize("text", [b"a", None, "\ud800"], ids=ascii)
def test_bad_text(tokenizer, text):
    with pytest.raises(InputError, match="the text"):
        tokenizer.encode(text)


def test_only_a_chat_needs_a_template(tmp_path):
    tokenizer = load(save(byte_level(), tmp_path, chat_template=None))
    tokenizer.require()
    with pytest.raises(CompileError, match="no chat template"):
        tokenizer.encode_chat("a")


def test_a_truncated_tokenizer(tmp_path):
    path = write_tokenizer(tmp_path) / "tokenizer.json"
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(CompileError, match="cannot read the model's tokenizer"):
        load(tmp_path).encode("a")


def test_a_plain_text_imports_no_jinja(tmp_path):
    code = (
        "import pathlib, sys\n"
        "from aneext.llm import _text_files, _tokenizer\n"
        "format = _text_files.read_text_format(pathlib.Path(sys.argv[1]))\n"
        "_tokenizer.Tokenizer(format).encode('a')\n"
        "assert not {'jinja2', 'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, write_tokenizer(tmp_path)], check=True)
