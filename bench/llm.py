"""SmolLM2-135M-Instruct in `aneext.llm` on the CPU, beside llama.cpp.

Both run the same GGUF files: a prompt of 512 tokens, and then 64 greedy ones. Both round
activations to 8 bits. llama.cpp is that of `llama-cpp-python`, compiled for the machine, and each
figure is its better one with or without flash attention. Speeds are in tokens a second.

The KL divergence is from `transformers` in fp32, over a text of 2,000 tokens. The `"int4"` rows are
`compress="int4"`, from the safetensors. The first token is timed in a fresh process, for a model
that has been loaded before. Part of the peak memory does not grow with the weights: the tokenizer,
the graphs and the code. The loop is all that a step does outside the model's programs.
"""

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
from report import Report, Row, on_threads, parse_args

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


def tokens_a_second(kind: str, threads: int, rounds: int) -> Any:
    """A row for prefill and one for decoding, each with our rate and llama.cpp's."""
    prompt = smollm2.text_tokens()[:PROMPT]
    ours = aneext.llm.load(smollm2.gguf_file(kind), device="cpu", threads=threads)
    peers = [llama(kind, threads, flash_attn=flash) for flash in (False, True)]
    turns = [(time_aneext, ours), *((time_llama, peer) for peer in peers)]
    seconds = []
    for _ in range(rounds + 1):
        for timer, model in turns:
            time.sleep(0.05)  # The last one's threads stop spinning.
            seconds.append(timer(model, prompt))
    rates = [PROMPT, ANSWER] / np.median(np.reshape(seconds, (-1, 3, 2))[1:], 0)
    return np.transpose([rates[0], rates[1:].max(0)])


def measure_speed(report: Report, args: argparse.Namespace) -> None:
    units = {"Weights": "text", "aneext": "1/s", "llama.cpp": "1/s", "Times as fast": "ratio"}
    for threads in args.threads:
        phases: dict[str, list[Row]] = {"Prefill": [], "Decoding": []}
        for kind in FILES:
            rates = tokens_a_second(kind, threads, args.rounds)
            for rows, (ours, theirs) in zip(phases.values(), rates, strict=True):
                rows.append([kind, ours, theirs, ours / theirs])
        for phase, rows in phases.items():
            report.table(f"{phase} {on_threads(threads)}", units, rows)


def measure_quality(report: Report) -> None:
    rows, tokens = [], smollm2.text_tokens()
    for title, (source, compress) in sources().items():
        ours = aneext.llm.load(source, compress=compress, device="cpu")
        theirs: Row = [None, None]
        if title in FILES:
            peer = llama(title, 2, logits_all=True)
            peer.eval(tokens)
            size = sum(tensor.n_bytes for tensor in gguf.GGUFReader(source).tensors)
            theirs = [size, smollm2.divergence(peer.scores[: len(tokens)])]
        rows.append([title, ours._open[0].size, smollm2.divergence(ours.logits(tokens)), *theirs])
    units = {"Weights": "text", "Size": "B", "KL divergence": "nats"}
    units |= {"Size in llama.cpp": "B", "Its KL divergence": "nats"}
    report.table("Quality", units, rows)


def measure_start(report: Report, args: argparse.Namespace) -> None:
    rows = []
    for title, (source, compress) in sources().items():
        command = [sys.executable, Path(__file__).with_name("llm_start.py"), source, compress or ""]
        runs = [json.loads(subprocess.check_output(command)) for _ in range(args.rounds + 1)]
        seconds, python, peak, model = np.median(runs[1:], 0)
        rows.append([title, seconds, model, python, peak, (peak - python) / model])
    units = {"Weights": "text", "First token": "s", "Weights and cache": "B", "Python": "B"}
    units |= {"Peak": "B", "Past Python's, times the model": "ratio"}
    report.table("Start and memory", units, rows)


class TimedRequest:
    def __init__(self, request: Any, seconds: list[float]) -> None:
        self._request, self._seconds = request, seconds

    def run(self) -> None:
        start = time.perf_counter()
        self._request.run()
        self._seconds.append(time.perf_counter() - start)


def measure_loop(report: Report, args: argparse.Namespace) -> None:
    rows = []
    for title, (source, compress) in sources().items():
        model = aneext.llm.load(source, compress=compress, device="cpu", threads=max(args.threads))
        inside: list[float] = []
        for part in (model._session.decoding.body, model._session.decoding.head):
            bound = part._bound[1]
            part._bound[1] = bound._replace(request=TimedRequest(bound.request, inside))
        row: list[object] = [title]
        for temperature in (0, 0.7):
            stream = model.chat("Tell me a long story.", 200, temperature, seed=0)
            next(stream)
            shares, start = [], time.perf_counter()
            for _ in stream:
                shares.append((time.perf_counter() - start) / sum(inside) - 1)
                inside.clear()
                start = time.perf_counter()
            row.append(statistics.median(shares[1:]))
        rows.append(row)
    report.table(
        f"Added to a step by the loop, {on_threads(max(args.threads))}",
        {"Weights": "text", "Greedy": "fraction", "Sampling": "fraction"},
        rows,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    args = parse_args(parser)
    report = Report(args, ["llama-cpp-python"] if {"speed", "quality"} & set(args.parts) else [])
    if "speed" in args.parts:
        measure_speed(report, args)
    if "quality" in args.parts:
        measure_quality(report)
    if "start" in args.parts:
        measure_start(report, args)
    if "loop" in args.parts:
        measure_loop(report, args)
    report.save()


if __name__ == "__main__":
    main()
