"""SmolLM2-135M in `aneext.llm`: speed and quality beside llama.cpp, memory, and overheads."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from timing import duration, machine, print_table

import aneext

sys.path += [str(Path(__file__).parents[1] / "tests" / name) for name in ("models", "python")]
import smollm2

PARTS = ["speed", "quality", "start", "loop"]
FILES = ["Q4_0", "Q8_0"]
PROMPT, ANSWER = 512, 64


def sources() -> dict[str, tuple[str, str | None]]:
    files = {kind: (str(smollm2.gguf_file(kind)), None) for kind in FILES}
    return {"fp16": (smollm2.NAME, None), '"int4"': (smollm2.NAME, "int4"), **files}


def llama(kind: str, threads: int, **options: Any) -> Any:
    import llama_cpp

    path = str(smollm2.gguf_file(kind))
    return llama_cpp.Llama(
        path, n_ctx=2048, n_threads=threads, n_threads_batch=threads, verbose=False, **options
    )


def time_aneext(model: Any, prompt: list[int]) -> tuple[float, float]:
    next(model.generate([0]))  # So that it keeps nothing of the prompt.
    stream = model.generate(prompt, ANSWER + 1, temperature=0)
    assert len(list(stream)) == ANSWER + 1 and stream.prefill.tokens == PROMPT
    return stream.prefill.seconds, stream.decoding.seconds


def time_llama(model: Any, prompt: list[int]) -> tuple[float, float]:
    def best_after(tokens: list[int]) -> int:
        model.eval(tokens)
        logits = np.ctypeslib.as_array(model._ctx.get_logits_ith(-1), [model.n_vocab()])
        return int(logits.argmax())

    model.reset()
    start = time.perf_counter()
    token = best_after(prompt)
    read = time.perf_counter()
    for _ in range(ANSWER):
        token = best_after([token])
    return read - start, time.perf_counter() - read


def measure_speed(args: argparse.Namespace) -> None:
    rows, prompt = [], smollm2.text_tokens()[:PROMPT]
    for kind in FILES:
        for threads in args.threads:
            ours = aneext.llm.load(smollm2.gguf_file(kind), device="cpu", threads=threads)
            peers = [llama(kind, threads, flash_attn=flash) for flash in (False, True)]
            turns = [(time_aneext, ours), *((time_llama, peer) for peer in peers)]
            seconds = []
            for _ in range(args.rounds + 1):
                for timer, model in turns:
                    time.sleep(0.05)  # The last one's threads stop spinning.
                    seconds.append(timer(model, prompt))
            rates = [PROMPT, ANSWER] / np.median(np.reshape(seconds, (-1, 3, 2))[1:], 0)
            row = [kind, threads]
            for mine, theirs in zip(rates[0], rates[1:].max(0), strict=True):
                row += [f"{mine:.0f}", f"{theirs:.0f}", f"{mine / theirs:.2f}"]
            rows.append(row)
    others = ["llama.cpp", "Times as fast"]
    print_table(["Tokens a second", "Threads", "Prefill", *others, "Decoding", *others], rows)


def measure_quality() -> None:
    rows, tokens = [], smollm2.text_tokens()
    for title, (source, compress) in sources().items():
        ours = aneext.llm.load(source, compress=compress, device="cpu")
        row = [title, f"{ours._open[0].size / 1e6:.1f}"]
        row.append(f"{smollm2.divergence(ours.logits(tokens)):.5f}")
        if title in FILES:
            peer = llama(title, 2, logits_all=True)
            peer.eval(tokens)
            size = sum(tensor.n_bytes for tensor in gguf.GGUFReader(source).tensors)
            row += [f"{size / 1e6:.1f}", f"{smollm2.divergence(peer.scores[: len(tokens)]):.5f}"]
        rows.append([*row, "", ""][:5])
    print_table(["Weights", "MB", "KL divergence", "MB in llama.cpp", "Its KL divergence"], rows)


def measure_start(args: argparse.Namespace) -> None:
    rows = []
    for title, (source, compress) in sources().items():
        command = [sys.executable, Path(__file__).with_name("llm_start.py"), source, compress or ""]
        runs = [json.loads(subprocess.check_output(command)) for _ in range(args.rounds + 1)]
        seconds, python, peak, model = np.median(runs[1:], 0)
        sizes = (f"{size / 1e6:.0f} MB" for size in (model, python, peak))
        rows.append([title, duration(seconds), *sizes, f"{(peak - python) / model:.2f}"])
    memory = ["Weights and cache", "Python", "Peak", "Past Python's, times the model"]
    print_table(["Second load", "First token", *memory], rows)


class TimedRequest:
    def __init__(self, request: Any, seconds: list[float]) -> None:
        self._request, self._seconds = request, seconds

    def run(self) -> None:
        start = time.perf_counter()
        self._request.run()
        self._seconds.append(time.perf_counter() - start)


def measure_loop(args: argparse.Namespace) -> None:
    rows = []
    for title, (source, compress) in sources().items():
        model = aneext.llm.load(source, compress=compress, device="cpu", threads=max(args.threads))
        inside: list[float] = []
        for part in (model._session.decoding.body, model._session.decoding.head):
            bound = part._bound[1]
            part._bound[1] = bound._replace(request=TimedRequest(bound.request, inside))
        row = [title]
        for temperature in (0, 0.7):
            stream = model.chat("Tell me a long story.", 200, temperature, seed=0)
            next(stream)
            shares, start = [], time.perf_counter()
            for _ in stream:
                shares.append((time.perf_counter() - start) / sum(inside) - 1)
                inside.clear()
                start = time.perf_counter()
            row.append(f"{statistics.median(shares[1:]):.1%}")
        rows.append(row)
    print_table(["Added to a step by the loop", "Greedy", "Sampling"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(machine(), end="\n\n")
    if "speed" in args.parts:
        measure_speed(args)
    if "quality" in args.parts:
        measure_quality()
    if "start" in args.parts:
        measure_start(args)
    if "loop" in args.parts:
        measure_loop(args)


if __name__ == "__main__":
    main()
