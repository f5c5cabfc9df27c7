"""`load` and `Model`."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from .._errors import Error, InputError
from .._extras import require
from ..graph._arrays import Array
from ._compile import check_options, start_session
from ._hub import locate
from ._pieces import StopStrings
from ._sampling import Sampler, whole_number
from ._session import Session
from ._store import Store
from ._stream import Limits, Progress, Step, Stream, text_of, tokens_after, warn_if_full
from ._tokenizer import Tokenizer

METHODS = ("float16", "int8", "int4", "palette4")


def load(
    name_or_path: str | os.PathLike[str],
    *,
    context: int = 4096,
    compress: str | None = None,
    device: str = "auto",
    emulate: str | None = None,
    threads: int | None = None,
) -> Model:
    """Load a Llama, Mistral, Qwen2, Qwen3, Gemma 3 or Phi-3 model.

    Args:
        name_or_path: A folder of safetensors, a GGUF file, or on Hugging Face "OWNER/MODEL" or
            "OWNER/MODEL/FILE.gguf".
        context: The most tokens of a prompt and its answer, up to the model's own limit.
        compress: A method of `aneext.compress`: "float16", "int8", "int4" or "palette4".
        device: "auto" reads prompts on the engine, if there is one, and decodes on the CPU.
            "ane" and "cpu" do both there.
        emulate: A chip such as "M4", whose emulation then stands in for the engine.
        threads: Of the CPU backend; by default it chooses.
    """
    context = whole_number("context", context, 2)
    if compress is not None and compress not in METHODS:
        raise InputError(
            f"compress must be one of {', '.join(map(repr, METHODS))}, not {compress!r}"
        )
    require("llm", "aneext.llm")
    check_options(device, emulate, threads)
    store = Store(locate(name_or_path), compress)
    tokenizer = Tokenizer(store.text)
    context = min(context, store.architecture.max_context)
    session = start_session(store, tokenizer, context, device, emulate, threads)
    return Model(store, tokenizer, session, context)


class Model:
    """A language model, from `load`. Safe from many threads, which take turns by the token.

    It keeps the keys and values of the text that it saw last, and reads only what differs.
    """

    __module__ = "aneext.llm"

    def __init__(self, store: Store, tokenizer: Tokenizer, session: Session, context: int) -> None:
        self._architecture = store.architecture
        self._tokenizer = tokenizer
        self._open: tuple[Store, Session] | None = store, session
        self._context = context
        self._lock = threading.Lock()

    @property
    def context(self) -> int:
        """The most tokens of a prompt and its answer."""
        return self._context

    def chat(
        self,
        messages: str | Sequence[Mapping[str, Any]],
        max_tokens: int | None = None,
        temperature: float = 0.7,
        top_p: float = 1.0,
        top_k: int = 0,
        seed: int | None = None,
        stop: str | Iterable[str] = (),
    ) -> Stream[str]:
        """The assistant's answer, in pieces of text.

        Args:
            messages: Dicts with a "role" and a "content", or the text of one from the user.
            max_tokens: By default the answer runs to its end, or until the context is full.
            temperature: 0 takes the likeliest token.
            top_p: Draws from the fewest tokens that have this share of the probability.
            top_k: Draws from this many of the likeliest; 0 is all.
            seed: Makes the draws repeatable.
            stop: The answer ends before the first of these strings.
        """
        sampler = Sampler(temperature, top_p, top_k, seed)
        prompt = self._tokenizer.encode_chat(messages)
        return self._text(prompt, max_tokens, sampler, StopStrings(stop), continues=False)

    @overload
    def generate(
        self,
        prompt: str,
        max_tokens: int | None = ...,
        temperature: float = ...,
        top_p: float = ...,
        top_k: int = ...,
        seed: int | None = ...,
        stop: str | Iterable[str] = ...,
    ) -> Stream[str]: ...

    @overload
    def generate(
        self,
        prompt: Sequence[int] | NDArray[np.integer[Any]],
        max_tokens: int | None = ...,
        temperature: float = ...,
        top_p: float = ...,
        top_k: int = ...,
        seed: int | None = ...,
    ) -> Stream[int]: ...

    def generate(
        self,
        prompt: str | Sequence[int] | NDArray[np.integer[Any]],
        max_tokens: int | None = None,
        temperature: float = 0.7,
        top_p: float = 1.0,
        top_k: int = 0,
        seed: int | None = None,
        stop: str | Iterable[str] = (),
    ) -> Stream[str] | Stream[int]:
        """What follows a text, in pieces, or what follows token ids, as ids. Else as `chat`."""
        sampler = Sampler(temperature, top_p, top_k, seed)
        if isinstance(prompt, str):
            ids = self._tokenizer.encode(prompt)
            return self._text(ids, max_tokens, sampler, StopStrings(stop), continues=True)
        if stop:
            raise InputError("stop strings need a prompt of text, not of token ids")
        progress = Progress()
        tokens = self._tokens(prompt, max_tokens, sampler, progress, set())
        return Stream(warn_if_full(tokens, self._context, progress), progress)

    def logits(self, token_ids: Sequence[int] | NDArray[np.integer[Any]]) -> NDArray[np.float32]:
        """A row for each position: the scores of the token after it."""
        tokens = self._checked(token_ids, self._context)
        with self._lock:
            return self._session.logits(tokens)

    def close(self) -> None:
        """Frees the weights and the cache."""
        with self._lock:
            self._open = None

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a language model cannot be pickled; load it in each process")

    @property
    def _session(self) -> Session:
        if self._open is None:
            raise Error("the model is closed")
        return self._open[1]

    def _text(
        self,
        prompt: list[int],
        max_tokens: int | None,
        sampler: Sampler,
        stop: StopStrings,
        continues: bool,
    ) -> Stream[str]:
        progress = Progress()
        ends = self._tokenizer.controls_among(stop)  # They add no text in which to find them.
        tokens = self._tokens(prompt, max_tokens, sampler, progress, ends)
        decoder = self._tokenizer.decoder(prompt, continues=continues)
        pieces = text_of(tokens, decoder, stop, progress)
        return Stream(warn_if_full(pieces, self._context, progress), progress)

    def _tokens(
        self,
        prompt: Any,
        max_tokens: int | None,
        sampler: Sampler,
        progress: Progress,
        ends: set[int],
    ) -> Any:
        def step(tokens: Array) -> Step:
            with self._lock:
                logits, read, runner = self._session.predict(tokens)
                if (token := sampler.draw(logits)) < 0:
                    self._session.fail()
                return Step(token, read, runner.device)

        max_tokens = None if max_tokens is None else whole_number("max_tokens", max_tokens)
        limits = Limits(max_tokens, self._context, self._tokenizer.end_tokens | ends)
        return tokens_after(self._checked(prompt, self._context - 1), step, limits, progress)

    def _checked(self, token_ids: Any, most: int) -> Array:
        vocabulary = self._architecture.vocabulary
        try:
            tokens = np.asarray(token_ids)
        except ValueError:
            tokens = np.array(None)
        if tokens.shape == (0,):
            raise InputError("the prompt has no tokens")
        if tokens.ndim != 1 or tokens.dtype.kind not in "iu":
            raise InputError("token ids must be one flat sequence of whole numbers")
        if len(wrong := np.flatnonzero((tokens < 0) | (tokens >= vocabulary))):
            raise InputError(
                f"the token {tokens[wrong[0]]}, at position {wrong[0]}, "
                f"is outside the model's vocabulary of {vocabulary}"
            )
        if len(tokens) > most:
            is_own = self._context == self._architecture.max_context
            advice = (
                "which is the model's limit"
                if is_own
                else "so shorten it, or load the model with a larger context"
            )
            raise InputError(
                f"the prompt has {len(tokens)} tokens, and the context holds {self._context}"
                f"{' with the answer' * (most < self._context)}, {advice}"
            )
        return tokens.astype(np.int32)
