"""What the training examples share: their options, and a loop with progress and a loss plot."""

import argparse
from collections.abc import Iterable
from typing import Any

from matplotlib.figure import Figure
from rich.progress import Progress

import aneext
from aneext.train import Trainer


def parse_options(description: str | None, steps: int, plot: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="auto", choices=["auto", "ane", "cpu"])
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--plot", default=plot, help="the file for the loss plot")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be positive")
    return options


def fit(trainer: Trainer, batches: Iterable[dict[str, Any]], steps: int, plot: str) -> None:
    losses = []
    with Progress() as progress:
        task = progress.add_task("training", total=steps)
        for _, batch in zip(range(steps), batches, strict=False):
            losses.append(trainer.step(**batch))
            progress.update(task, advance=1, description=f"loss {losses[-1]:.3f}")
    device = "the CPU"
    if any(segment.device == "ane" for segment in trainer.placement):
        device = "the test double (simulated)" if aneext.devices()[0].simulated else "the engine"
    print(f"Trained on {device}")
    for segment in trainer.placement:
        print(f"{len(segment.ops)} ops on {segment.device}: {segment.reason}")

    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(range(1, len(losses) + 1), losses, linewidth=1)
    axes.set_title(f"Training loss, on {device}")
    axes.set(xlabel="step", ylabel="cross-entropy of the batch", ylim=(0, None))
    figure.savefig(plot)
    print(f"The loss went from {losses[0]:.3f} to {losses[-1]:.3f}; the plot is in {plot}")
