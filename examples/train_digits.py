"""Trains a small convolutional network on scikit-learn's handwritten digits.

pip install matplotlib scikit-learn
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from training_loop import fit, parse_options

import aneext
from aneext import train
from aneext.graph import Value

BATCH = 32


def digits() -> list[Any]:
    """Training images, held-out images, and the labels of each."""
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).reshape(-1, 1, 8, 8).astype(np.float32)
    return list(train_test_split(images, labels, test_size=0.2, random_state=0, stratify=labels))


def batches(images: Any, labels: Any) -> Iterator[dict[str, Any]]:
    random = np.random.default_rng(0)
    while True:
        order = random.permutation(len(images))
        for rows in order[: len(order) // BATCH * BATCH].reshape(-1, BATCH):
            yield {"images": images[rows], "labels": labels[rows]}


def make_trainer(steps: int, device: str) -> train.Trainer:
    g = aneext.Graph()
    random = np.random.default_rng(0)

    def layer(name: str, *shape: int) -> dict[str, Value]:
        weight = random.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape)
        return {
            "weight": g.parameter(f"{name}.weight", weight),
            "bias": g.parameter(f"{name}.bias", np.zeros(shape[0])),
        }

    x = g.input("images", (None, 1, 8, 8))
    x = g.relu(g.conv(x, **layer("first", 16, 1, 3, 3), pad_type="same"))
    x = g.relu(g.conv(x, **layer("second", 32, 16, 3, 3), pad_type="same"))
    x = g.max_pool(x, kernel_sizes=(2, 2), strides=(2, 2))
    logits = g.linear(x.reshape(-1, 512), **layer("classes", 10, 512))
    g.output("logits", logits)

    loss = train.cross_entropy(logits, g.input("labels", (None,), "int32"))
    optimizer = train.AdamW(train.cosine_schedule(5e-3, steps, warmup=steps // 20))
    return train.Trainer(g, loss, optimizer=optimizer, device=device)


if __name__ == "__main__":
    options = parse_options(__doc__, steps=400, plot="digits-loss.png")
    images, held_out, labels, answers = digits()
    with make_trainer(options.steps, options.device) as trainer:
        fit(trainer, batches(images, labels), options.steps, options.plot)
        accuracy = np.mean(trainer.predict(images=held_out).argmax(axis=1) == answers)
    print(f"Held-out accuracy: {accuracy:.1%}")
