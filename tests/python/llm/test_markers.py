"""Control tokens that a model's files declare wrongly, or not at all."""

import json

import pytest
from tokenizers import AddedToken

import small_tokenizers
from aneext import llm
from aneext.llm._sampling import Sampler
from aneext.llm._text_files import read_text_format
from aneext.llm._tokenizer import Tokenizer
from small_tokenizers import BOS, PAD, byte_level


def test_a_turn_ends_though_no_file_says_so(tmp_path):
    small_tokenizers.save(byte_level(), tmp_path, eos_token=PAD)
    (tmp_path / "config.json").write_text(json.dumps({"eos_token_id": 77}))
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": 0}))
    assert read_text_format(tmp_path).end_tokens == [0, 2]


@pytest.mark.parametrize(
    ("token", "is_control"), [("<\uff5cUser\uff5c>", True), ("<think>", False)]
)
def test_a_marker_in_a_message_stays_text(tmp_path, token, is_control):
    tokenizer = byte_level()
    tokenizer.add_tokens([AddedToken(token, normalized=False)])
    ids = Tokenizer(read_text_format(small_tokenizers.save(tokenizer, tmp_path))).encode_chat(token)
    assert (tokenizer.token_to_id(token) in ids) != is_control


def test_an_ordinary_token_may_pad(tmp_path):
    ours = Tokenizer(read_text_format(small_tokenizers.save(byte_level(), tmp_path, pad_token="!")))
    decoder = ours.decoder([], continues=False)
    assert "a != b!" in "".join(map(decoder.step, ours.encode_chat("a != b!")))


def test_a_control_token_can_be_a_stop(saved, monkeypatch):
    draws = iter([byte_level().token_to_id("a"), 1])
    monkeypatch.setattr(Sampler, "draw", lambda *_: next(draws))
    stream = llm.load(saved("mistral")[1], device="cpu").chat("Hello", stop=BOS)
    assert ("".join(stream), stream.finish_reason) == ("a", "stop")
