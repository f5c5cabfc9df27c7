"""Compares `check`'s estimate with published timings that it was not fitted to.

Each model is rebuilt from its architecture alone, and is not the program that was timed. The tags
of the sources are those of docs/rules.md. The M4 convolutions give the fit its bound on the rate of
multiply-adds, so they alone are no independent test.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import aneext
from aneext import Graph


def _weight(g: Graph, *shape: int) -> Any:
    return g.constant(np.full(shape, 0.01, np.float16))


def convs(g: Graph, channels: int, size: tuple[int, int], layers: int, side: int = 1) -> Any:
    x = g.input("x", (1, channels, *size), "float16")
    weight = _weight(g, channels, channels, side, side)
    for _ in range(layers):
        x = g.conv(x, weight, pad_type="same")
    return x


def encoder(g: Graph, batch: int, length: int, width: int, layers: int) -> Any:
    """Twelve heads, without the embeddings. The layers share weights, which count at each use."""
    x = g.input("x", (batch, length, width), "float16")
    square = [_weight(g, width, width) for _ in "qkvo"]
    up, down = _weight(g, 4 * width, width), _weight(g, width, 4 * width)
    for _ in range(layers):
        heads = [g.reshape(g.linear(x, w), [batch, length, 12, -1]) for w in square[:3]]
        mixed = g.scaled_dot_product_attention(*(g.transpose(h, [0, 2, 1, 3]) for h in heads))
        joined = g.reshape(g.transpose(mixed, [0, 2, 1, 3]), [batch, length, width])
        x = g.layer_norm(x + g.linear(joined, square[3]), axes=[-1])
        x = g.layer_norm(x + g.linear(g.gelu(g.linear(x, up)), down), axes=[-1])
    return x


def resnet18(g: Graph) -> Any:
    def conv(x: Any, channels: int, side: int, stride: int = 1) -> Any:
        weight = _weight(g, channels, x.shape[1], side, side)
        return g.conv(x, weight, strides=[stride, stride], pad_type="same")

    x = g.relu(conv(g.input("x", (1, 3, 224, 224), "float16"), 64, 7, 2))
    x = g.max_pool(x, kernel_sizes=[3, 3], strides=[2, 2], pad_type="same")
    for channels in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = channels // x.shape[1]
        block = conv(g.relu(conv(x, channels, 3, stride)), channels, 3)
        x = g.relu(block + (x if stride == 1 else conv(x, channels, 1, stride)))
    return g.linear(g.reduce_mean(x, axes=[2, 3]), _weight(g, 1000, 512))


class Published(NamedTuple):
    work: str
    chip: str
    source: str
    ms: float
    build: Callable[[Graph], Any]

    def estimated_ms(self) -> float:
        g = Graph()
        g.output("y", self.build(g))
        return aneext.check(g, self.chip).estimated_seconds * 1e3


def _chain(positions: int, chip: str, teraflops: float) -> Published:
    ms = 2 * 128 * 512**2 * positions / teraflops / 1e9
    build = partial(convs, channels=512, size=(1, positions), layers=128)
    return Published(f"128 1x1 convs of 512, {positions:,} positions", chip, "maderix", ms, build)


PUBLISHED = [
    Published(
        "3x3 conv of 256, 28x28", "M1", "guide", 0.51, lambda g: convs(g, 256, (28, 28), 1, 3)
    ),
    Published(
        "One row by 4,096² weights", "M2", "guide", 0.74, lambda g: convs(g, 4096, (1, 1), 1)
    ),
    _chain(64, "M3", 9.98),
    _chain(2048, "M3", 16.77),
    _chain(4096, "M4", 18.6),
    Published("BERT-base, 8x128", "M4", "torch-ane", 20, lambda g: encoder(g, 8, 128, 768, 12)),
    Published("ResNet-18", "M5", "forge", 0.33, resnet18),
    Published(
        "MiniLM, taken as 32 tokens", "M5", "forge", 0.53, lambda g: encoder(g, 1, 32, 384, 6)
    ),
    Published("ViT-B/16", "M5", "forge", 18.3, lambda g: encoder(g, 1, 197, 768, 12)),
]


def main() -> None:
    print("| Work | Chip | Source | Published, ms | Estimated, ms | Ratio |")
    print("|---|---|---|---:|---:|---:|")
    for row in PUBLISHED:
        ms = row.estimated_ms()
        figures = f"{row.ms:.3g} | {ms:.2g} | {ms / row.ms:.1f}"
        print(f"| {row.work} | {row.chip} | {row.source} | {figures} |")


if __name__ == "__main__":
    main()
