"""A CPU training step of the example's language model beside PyTorch eager, and its memory."""

import argparse
import functools
import itertools
import os
import subprocess

import torch
from llama_peer import Size, batches, make_trainer, torch_step
from timing import duration, interleaved, machine, print_table


def resident_megabytes() -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) / 1024


def compare_speed(size: Size) -> None:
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
        rows.append([threads, duration(ours), duration(theirs), f"{theirs / ours:.2f}"])
    print_table(["Threads", "aneext", "PyTorch", "Speed ratio"], rows)


def watch_memory(size: Size, steps: int) -> None:
    rows = []
    with make_trainer(size, "cpu") as trainer:
        for batch in itertools.islice(batches(size), steps):
            loss = trainer.step(**batch)
            if trainer.steps in (10, steps // 2, steps):
                rows.append([trainer.steps, f"{loss:.3f}", f"{resident_megabytes():.1f} MB"])
    print_table(["Step", "Loss", "Resident memory"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory-steps", type=int, default=1000)
    options = parser.parse_args()
    print(f"{machine()}; fp32; {Size()}\n")
    compare_speed(Size())
    watch_memory(Size(), options.memory_steps)
