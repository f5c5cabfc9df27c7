import json

import pytest
from transformers import AutoTokenizer

from aneext import CompileError
from aneext.llm._text_files import read_json, read_text_format
from aneext.llm._tokenizer import Tokenizer
from small_tokenizers import BOS, EOS, PAD, TEMPLATE, byte_level, save, write_tokenizer


def write(path, value):
    path.write_text(json.dumps(value))


def test_a_plain_folder(tmp_path):
    format = read_text_format(write_tokenizer(tmp_path))
    variables = {"pad_token": PAD, "bos_token": BOS, "eos_token": EOS}
    assert format == ((tmp_path / "tokenizer.json").read_text(), TEMPLATE, variables, [2], "")


def test_end_tokens_come_from_all_files(tmp_path):
    write(tmp_path / "config.json", {"eos_token_id": 9, "text_config": {"eos_token_id": 0}})
    assert read_text_format(write_tokenizer(tmp_path)).end_tokens == [0, 2, 9]
    # This file overrides the other, whose control tokens still count.
    write(tmp_path / "generation_config.json", {"eos_token_id": [7, 5]})
    assert read_text_format(tmp_path).end_tokens == [0, 2, 5, 7]


def test_an_eos_that_is_not_an_added_token(tmp_path):
    backend = byte_level()
    format = read_text_format(save(backend, tmp_path, eos_token="~"))
    assert format.end_tokens == [2, backend.token_to_id("~")]


def test_without_a_tokenizer_ids_still_end(tmp_path):
    write(tmp_path / "config.json", {"eos_token_id": 2})
    tokenizer = Tokenizer(read_text_format(tmp_path))
    assert tokenizer.end_tokens == {2}
    with pytest.raises(CompileError, match=f"no 'tokenizer.json' in '{tmp_path}'"):
        tokenizer.encode("a")


def test_where_the_template_comes_from(tmp_path):
    write(tmp_path / "chat_template.json", {"chat_template": "the processor's"})
    assert read_text_format(tmp_path).template == "the processor's"
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    write(tmp_path / "tokenizer_config.json", {"chat_template": named})
    assert read_text_format(tmp_path).template == "plain"
    (tmp_path / "chat_template.jinja").write_bytes("日本".encode())
    assert read_text_format(tmp_path).template == "日本"


@pytest.mark.parametrize("settings", [{}, {"added_tokens_decoder": {}}])
def test_the_older_map_of_special_tokens(tmp_path, settings):
    save(byte_level(), tmp_path, **settings)
    write(tmp_path / "special_tokens_map.json", {"eos_token": {"content": PAD}})
    expected = AutoTokenizer.from_pretrained(tmp_path)
    assert read_text_format(tmp_path).end_tokens == sorted({2, expected.eos_token_id})


def test_tokens_that_only_the_settings_add(tmp_path):
    added = {"384": {"content": "<|end|>", "special": True, "rstrip": True, "normalized": False}}
    save(byte_level(), tmp_path, added_tokens_decoder=added, eos_token="<|end|>")
    tokenizer = Tokenizer(read_text_format(tmp_path))
    text = "a<|end|>  b"
    assert tokenizer.encode(text) == AutoTokenizer.from_pretrained(tmp_path)(text).input_ids
    assert tokenizer.end_tokens == {2, 384}


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("config.json", b'{"a": ', "not valid JSON"),
        ("config.json", b"[" * 100_000, "not valid JSON"),
        ("config.json", b"[]", "not hold a JSON object"),
        ("config.json", b'{"eos_token_id": "2"}', "not a token id"),
        ("chat_template.jinja", b"\xff", "not UTF-8"),
        ("tokenizer.json", b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("tokenizer.json", b'{"added_tokens": [{"id"', "damaged"),
        ("tokenizer_config.json", b'{"chat_template": 1}', "not text"),
        ("tokenizer_config.json", b'{"added_tokens_decoder": {"1": 1}}', "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(tmp_path, name, data, cause):
    (write_tokenizer(tmp_path) / name).write_bytes(data)
    with pytest.raises(CompileError, match=f"cannot read '.*{name}': .*{cause}"):
        read_text_format(tmp_path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(CompileError, match=r"config\.json': No such file"):
        read_json(tmp_path / "config.json")


def test_a_version_of_tokenizers_with_another_api_is_named(tmp_path, monkeypatch):
    tokenizer = Tokenizer(read_text_format(write_tokenizer(tmp_path)))
    monkeypatch.setattr("tokenizers.__version__", "1.0.1")
    with pytest.raises(CompileError, match=r"tokenizers 1\.0\.1: pip install 'tokenizers<1'"):
        tokenizer.encode("a")
