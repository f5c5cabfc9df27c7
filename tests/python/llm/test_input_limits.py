"""Each of a language model's limits in docs/limits.md is refused before the work that it bounds."""

import json
import os
import struct
import time

import pytest

import aneext.llm
from aneext import CompileError
from aneext.llm import _sandbox
from aneext.llm._gguf import tokenizer as gguf_tokenizer
from aneext.llm._template import ChatTemplate
from aneext.llm._text_files import read_text_format
from aneext.llm._tokenizer import Tokenizer
from small_tokenizers import TEMPLATE, save, sentencepiece

MESSAGES = [{"role": "user", "content": "Hi"}]
BIG = "{% set big = 'a' * 10 ** 7 %}"
NAMESPACE = "{% set n = namespace(x='ab', y=3) %}{% for _ in range(99) %}"


@pytest.fixture
def quickly():
    start = time.thread_time()
    yield
    assert time.thread_time() - start < 1


def sparse_file(path, start, size):
    path.write_bytes(start)
    os.truncate(path, size)
    return path


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (struct.pack("<QQ", 65537, 0), "claims 65537 tensors"),
        (struct.pack("<QQQ", 0, 1, 2**27), "past 134,217,728 bytes"),
        (struct.pack("<QQQcIIQ", 0, 1, 1, b"a", 9, 8, 2**22 + 1), "past 4,194,304 values"),
    ],
    ids=["entries", "bytes", "values"],
)
def test_a_gguf_header(tmp_path, header, cause, quickly):
    with pytest.raises(CompileError, match=cause):
        aneext.llm.load(sparse_file(tmp_path / "model.gguf", b"GGUF\3\0\0\0" + header, 2**28))


def test_a_gguf_token(quickly):
    keys = {"model": "llama", "tokens": ["a" * 10**6], "token_type": [1], "scores": [0.0]}
    text = gguf_tokenizer.read_text_format({f"tokenizer.ggml.{k}": v for k, v in keys.items()})
    assert "limit of 1,024 characters" in text.problem


@pytest.mark.parametrize(
    ("name", "most"),
    [("num_hidden_layers", 1024), ("vocab_size", 2**22), ("head_dim", 4096)],
)
def test_a_setting(tmp_path, name, most, quickly):
    config = {"model_type": "gemma3_text", name: most + 1}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(CompileError, match=f"'{name}' must be a whole number from 1 to {most},"):
        aneext.llm.load(tmp_path)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "chat_template.jinja"])
def test_a_text_file(tmp_path, name, quickly):
    sparse_file(tmp_path / name, b"{}", 2**27 + 1)
    with pytest.raises(CompileError, match=f"{name}': .*limit of 134,217,728 bytes"):
        read_text_format(tmp_path)
    (tmp_path / name).unlink()
    os.mkfifo(tmp_path / name)
    with pytest.raises(CompileError, match=f"{name}': it is not a regular file"):
        read_text_format(tmp_path)


def test_a_context_past_the_models_own_costs_nothing(saved):
    with aneext.llm.load(saved("llama")[1], context=2**60, device="cpu") as model:
        assert model.context == 4096
        with pytest.raises(aneext.InputError, match="the model's limit"):
            model.logits([3] * 4097)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        pytest.param("a" * (2**17 + 1), "131,072 characters", id="source"),
        ("{{ 'a' * 10 ** 10 }}", "16,777,216 characters"),
        ("{{ 10 ** 9 * [0] }}", "16,777,216 characters"),
        ("{{ 'a' | center(10000000000) }}", "16,777,216 characters"),
        ("{{ 'a'.ljust(10 ** 10) }}", "16,777,216 characters"),
        ("{{ '%9999999999d' % 1 }}", "16,777,216 characters"),
        ("{{ '{:9999999999}'.format(1) }}", "16,777,216 characters"),
        (BIG + "{{ big.replace('a', big) }}", "16,777,216 characters"),
        (BIG + "{{ range(999) | map('string') | join(big) }}", "16,777,216 characters"),
        (BIG + "{% for _ in range(9999) %}{{ big }}{% endfor %}", "16,777,216 characters"),
        (BIG + "{% set s %}{{ big }}{{ big }}{% endset %}", "16,777,216 characters"),
        (NAMESPACE + "{% set n.x = n.x ~ n.x %}{% endfor %}", "16,777,216 characters"),
        (BIG + "{{ [[big], (big, 0)] | length }}", "16,777,216 characters"),
        (NAMESPACE + "{% set n.y = n.y * n.y %}{% endfor %}", "4,096 bits"),
        ("{{ 9 ** (9 ** 9) }}", "4,096 bits"),
    ],
)
def test_what_a_template_makes(source, cause, quickly):
    with pytest.raises(CompileError, match=f"chat template .* limit of {cause}"):
        ChatTemplate(source, {}).render(MESSAGES)


@pytest.mark.parametrize(
    "source",
    [
        "{% set r = range(99999) %}{% for i in r %}{% for j in r %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{% if n %}{{ f(n - 1) ~ f(n - 1) }}{% endif %}{% endmacro %}{{ f(40) }}",
    ],
)
def test_the_time_of_a_template(source, monkeypatch, quickly):
    monkeypatch.setattr(_sandbox, "MAX_SECONDS", 0.05)
    with pytest.raises(CompileError, match="runs for more than the limit"):
        ChatTemplate(source, {}).render(MESSAGES)


def test_a_long_conversation_is_within_the_limits(quickly):
    messages = [{"role": "user", "content": "ab" * 1000}] * 2000
    text = ChatTemplate(TEMPLATE, {"bos_token": "<", "eos_token": ">"}).render(messages)
    assert text == f"<user\n{'ab' * 1000}>\n" * 2000 + "<assistant\n"
    cut = "{{ messages.replace(messages[:50000], '') | length }}"
    assert ChatTemplate(cut, {}).render("a" * 50000 + "b" * 50000) == "50000"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"special_tokens":{"<|im_start|>"', '"special_tokens":{"other"'),
        ('" ","start":1,"stop":0', '"a","start":9,"stop":9'),
        ('"pad_token":"<|pad|>"', '"pad_token":"<\\udcff>"'),
    ],
)
def test_a_panic_of_the_tokenizers_library_is_an_error(tmp_path, old, new):
    for path in save(sentencepiece(), tmp_path).iterdir():
        text = json.dumps(json.loads(path.read_text("utf-8")), separators=(",", ":"))
        path.write_text(text.replace(old, new))
    tokenizer = Tokenizer(read_text_format(tmp_path))
    with pytest.raises(CompileError, match="the model's tokenizer"):
        tokenizer.encode("a")
        for token in range(384):
            tokenizer.decoder([], continues=False).step(token)
