"""`aneext chat`: talk to a language model."""

from __future__ import annotations

import argparse
import contextlib
import os
import select
import stat
import sys
from typing import TYPE_CHECKING, Any

from .._errors import Error, InputError, warn
from ._output import Exit, Subparsers, print_error, print_json, print_note, print_piece

if TYPE_CHECKING:
    from ..llm import Model, Stream

_LOADING = ("context", "compress", "device", "emulate", "threads")
_SAMPLING = ("max_tokens", "temperature", "top_p", "top_k", "seed", "stop")
_HELP = "Ctrl-C stops an answer, /clear starts afresh, and Ctrl-D or /exit leaves."
_PIPE_SECONDS = 2
_ENDINGS = {
    None: ["stopped"],
    "stop": [],
    "length": ["cut short by --max-tokens"],
    "context": ["the context is full: /clear empties it, and --context sets its size"],
}


def add_parser(subparsers: Subparsers) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(
        "chat",
        help="talk to a language model",
        description="Talk to a language model, or get one answer with -p or from a pipe.",
    )
    add = parser.add_argument
    add("model", help="a Hugging Face name, a folder of safetensors, or a GGUF file")
    add("-p", "--prompt", help="answer this and exit; text from a pipe is added to it")
    add("--system", help="the system message")
    add("--context", type=int, default=4096, help="the most tokens of the chat (default: 4096)")
    add("--compress", choices=["float16", "int8", "int4", "palette4"], help="the weights' form")
    add(
        "--device",
        choices=["auto", "ane", "cpu"],
        default="auto",
        help="auto: prefill on the engine, if any, and decoding on the CPU",
    )
    add("--emulate", metavar="CHIP", help="an emulation of this chip stands in for the engine")
    add("--threads", type=int, help="of the CPU backend")
    add("--max-tokens", type=int, help="of an answer")
    add("--temperature", type=float, default=0.7, help="0 is greedy (default: 0.7)")
    add("--top-p", type=float, default=1.0, help="the share of the probability to draw from")
    add("--top-k", type=int, default=0, help="the count of the likeliest tokens to draw from")
    add("--seed", type=int, help="makes the answers repeatable")
    add("--stop", action="append", default=[], help="ends an answer; repeatable")
    return parser


def run(arguments: argparse.Namespace) -> Exit:
    from .. import llm

    prompt = arguments.prompt
    is_interactive = prompt is None and sys.stdin is not None and sys.stdin.isatty()
    if prompt is None and not is_interactive:
        prompt = _read_input()
    if prompt is not None and not prompt.strip():
        raise InputError("the prompt is empty")
    with llm.load(arguments.model, **_options(arguments, _LOADING)) as model:
        chat = _Chat(model, arguments)
        if is_interactive:
            _converse(chat)
            return Exit.OK
        if arguments.prompt is not None and _is_input_waiting() and (piped := _read_input()):
            prompt = f"{prompt}\n\n{piped}"
        return Exit.OK if chat.answer(prompt) else Exit.INTERRUPTED


class _Chat:
    def __init__(self, model: Model, arguments: argparse.Namespace) -> None:
        self._model, self._as_json = model, arguments.json
        self._sampling = _options(arguments, _SAMPLING)
        system = arguments.system
        self._opening = [] if system is None else [{"role": "system", "content": system}]
        self.clear()

    def clear(self) -> None:
        self._messages = self._opening

    def check(self) -> None:
        """Finds fault with the options and the template before the user has typed anything."""
        self._model.chat([*self._opening, {"role": "user", "content": "Hi"}], **self._sampling)

    def answer(self, prompt: str) -> bool:
        """False if Ctrl-C stopped it. The chat then keeps what was shown."""
        messages = [*self._messages, {"role": "user", "content": prompt}]
        stream = self._model.chat(messages, **self._sampling)
        text = ""
        try:
            with contextlib.suppress(KeyboardInterrupt):
                for piece in stream:
                    text += piece
                    if not self._as_json:
                        print_piece(piece)
        finally:
            if not self._as_json:
                print_piece("\n")
        if text or stream.finish_reason:
            self._messages = [*messages, {"role": "assistant", "content": text}]
        self._report(text, stream)
        return stream.finish_reason is not None

    def _report(self, text: str, stream: Stream[str]) -> None:
        paces = {"prefill": stream.prefill, "decoding": stream.decoding}
        if self._as_json:
            answer = {"text": text, "finish_reason": stream.finish_reason}
            print_json(answer | {name: pace._asdict() for name, pace in paces.items()})
            return
        parts = [
            f"{name}: {tokens} token{'s' * (tokens != 1)}, {tokens / seconds:.1f}/s on {device}"
            for name, (tokens, seconds, device) in paces.items()
            if tokens
        ]
        print_note("; ".join(parts + _ENDINGS[stream.finish_reason]))


def _converse(chat: _Chat) -> None:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  # It gives `input` editing and a history.

    chat.check()
    print_note(_HELP)
    while True:
        try:
            line = input(">>> ")
            if line.strip() == "/exit":
                return
            if line.strip() == "/clear":
                chat.clear()
            elif line.strip() == "/help":
                print_note(_HELP)
            elif line.strip():
                chat.answer(line)
        except KeyboardInterrupt:
            print_note("\nCtrl-D or /exit leaves.")
        except EOFError:
            print()
            return
        except (Error, UnicodeError) as error:
            print_error("error", error)


def _options(arguments: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def _read_input() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").strip() if sys.stdin else ""
    except UnicodeDecodeError as error:
        raise InputError(f"standard input is not UTF-8: {error}") from None


def _is_input_waiting() -> bool:
    """A parent process may leave a pipe open with no thought of writing, so the wait is short."""
    try:
        mode = os.fstat(sys.stdin.fileno()).st_mode
    except (AttributeError, OSError):
        return False
    if stat.S_ISCHR(mode):
        return False
    if select.select([sys.stdin], [], [], _PIPE_SECONDS)[0]:
        return True
    warn(f"standard input gave nothing in {_PIPE_SECONDS} s, so the prompt is that of -p alone")
    return False
