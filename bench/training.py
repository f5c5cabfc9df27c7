"""A training step on the CPU, beside the same model in eager PyTorch.

The model is the Llama of `examples/train_language_model.py`: 4 layers of width 128, on 8 rows of 64
tokens, in fp32, with AdamW and clipping. The first losses must agree. The memory is that of the
whole process, PyTorch included, and shows whether a long run grows.
"""

import argparse
import functools
import itertools

import torch
from footprint import resident_bytes
from llama_peer import Size, batches, make_trainer, torch_step
from report import Report, parse_args
from timing import interleaved


def compare_speed(report: Report, size: Size) -> None:
    batch, rows = next(batches(size)), []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        with make_trainer(size, "cpu", threads) as trainer:
            steps = {"aneext": trainer.step, "PyTorch": torch_step(size, trainer.parameters)}
            ours, theirs = (step(**batch) for step in steps.values())
            if not abs(ours - theirs) < 1e-3:
                raise SystemExit(f"the first losses differ: {ours} and {theirs}")
            calls = {name: functools.partial(step, **batch) for name, step in steps.items()}
            ours, theirs = interleaved(calls, turn=0.2, rest=0.05).values()
        rows.append([threads, ours, theirs, theirs / ours])
    units = {"Threads": "count", "aneext": "s", "PyTorch": "s", "Times as fast": "ratio"}
    report.table("One step", units, rows)


def watch_memory(report: Report, size: Size, steps: int) -> None:
    rows = []
    with make_trainer(size, "cpu") as trainer:
        for batch in itertools.islice(batches(size), steps):
            loss = trainer.step(**batch)
            if trainer.steps in (10, steps // 2, steps):
                rows.append([trainer.steps, loss, resident_bytes()])
    report.table("A long run", {"Step": "count", "Loss": "nats", "Resident memory": "B"}, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory-steps", type=int, default=1000)
    options = parse_args(parser)
    report = Report(options, ["torch"])
    compare_speed(report, Size())
    watch_memory(report, Size(), options.memory_steps)
    report.save()
