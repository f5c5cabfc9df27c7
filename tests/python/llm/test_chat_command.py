import io
import json
import os
import re
import sys

import pytest

from aneext import llm
from aneext.cli import main
from aneext.llm._runner import Runner
from aneext.llm._text_stream import TextStream


@pytest.fixture
def folder(saved):
    return saved("mistral")[1]


@pytest.fixture
def chat(folder, capsys):
    options = ["--device", "cpu", "--temperature", "0", "--max-tokens", "6"]
    return lambda *words: (main(["chat", str(folder), *options, *words]), *capsys.readouterr())


@pytest.fixture
def answer(folder):
    def to(*texts):
        roles = ["user", "assistant"] * len(texts)
        messages = [{"role": a, "content": b} for a, b in zip(roles, texts, strict=False)]
        return "".join(llm.load(folder, device="cpu").chat(messages, 6, temperature=0))

    return to


@pytest.fixture
def pipe(monkeypatch):
    reader, writer = os.pipe()
    with open(reader) as stdin, open(writer, "wb") as stream:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield stream


def type_lines(monkeypatch, *lines):
    terminal = io.StringIO("".join(f"{line}\n" for line in lines))
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stdin", terminal)


def texts(out):
    return [json.loads(found)["text"] for found in re.findall(r"(?ms)\{\n.*?^\}", out)]


@pytest.mark.parametrize(("words", "prompt"), [([], "the fox"), (["-p", "Hi"], "Hi\n\nthe fox")])
def test_a_prompt_from_a_pipe(chat, answer, pipe, words, prompt):
    pipe.write("the fox\n".encode("utf-8-sig"))
    pipe.close()
    code, out, _ = chat("--json", *words)
    assert (code, texts(out)) == (0, [answer(prompt)])


def test_an_idle_pipe_does_not_hold_up_a_prompt(chat, pipe, monkeypatch):
    monkeypatch.setattr("aneext.cli.chat._PIPE_SECONDS", 0)
    code, _, err = chat("-p", "Hi")
    assert code == 0 and "standard input gave nothing" in err


@pytest.mark.parametrize(("data", "message"), [(b" \n", "is empty"), (b"caf\xe9", "not UTF-8")])
def test_a_bad_prompt(chat, pipe, data, message):
    pipe.write(data)
    pipe.close()
    code, out, err = chat()
    assert (code, out) == (2, "") and message in err


def test_the_answer_cannot_drive_the_terminal(chat, monkeypatch):
    monkeypatch.setattr(TextStream, "step", lambda *_: "\x1b[2J\r\x9b\u202e\u2066\t\u200d")
    code, out, err = chat("-p", "Hi")
    assert (code, out) == (0, "\\x1b[2J\\r\\x9b\\u202e\\u2066\t\u200d" * 6 + "\n")
    assert re.fullmatch(
        r"prefill: \d+ tokens, \S+/s on cpu; decoding: 5 tokens, \S+/s on cpu; cut short.*\n", err
    )


def test_a_conversation(chat, answer, monkeypatch):
    type_lines(
        monkeypatch, "Hi", "", "fox " * 200, "the dog", "/help", "/clear", "the dog", "/exit", "No"
    )
    code, out, err = chat("--json", "--context", "100")
    first = answer("Hi")
    assert (code, texts(out)) == (0, [first, answer("Hi", first, "the dog"), answer("the dog")])
    assert "the context holds 100" in err


def test_ctrl_c_stops_the_answer_and_not_the_chat(chat, answer, monkeypatch):
    run_head, calls = Runner.run_head, iter(range(1000))

    def interrupted(*arguments):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return run_head(*arguments)

    monkeypatch.setattr(Runner, "run_head", interrupted)
    type_lines(monkeypatch, "Hi", "the dog")
    code, out, _ = chat("--json")
    cut, second = texts(out)
    assert code == 0 and answer("Hi").startswith(cut) and cut != answer("Hi")
    assert second == answer("Hi", cut, "the dog")
