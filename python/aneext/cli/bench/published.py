"""What public projects measured on real engines, each by its own method. None of it is ours."""

from __future__ import annotations

from typing import Any

from ..._check.rules import sources

# By experiment: chip, work, x, value and source. The value is in the experiment's unit. A figure
# with no x holds for no size in particular, and one with no value marks a place on the x axis.
_FIGURES: dict[str, list[tuple[str, str, float | None, float | None, str]]] = {
    "latency": [
        ("M5 Pro", "ResNet-18", None, 0.33, "forge"),
        ("M5 Pro", "MiniLM", None, 0.53, "forge"),
        ("M3 Max", "a token of a 6-layer decoder", None, 1.08, "espresso"),
        ("M4 Max", "a token of GPT-2 124M", None, 5.78, "orion"),
        ("M5 Pro", "ViT-B/16", None, 18.3, "forge"),
        ("M4", "BERT-base, 8x128 tokens", None, 20, "torch-ane"),
    ],
    "dispatch": [
        ("M5 Pro", "relu, 64x256", None, 0.097, "forge"),
        ("M1", "linear, 64 elements", None, 0.23, "guide"),
        ("M5", "1x1 conv, 256 channels, 64 positions", None, 0.07, "maderix"),
        ("M5 Pro", "3x3 conv, 128 channels, 32x32", None, 0.101, "forge"),
        ("M1", "3x3 conv, 256 channels, 28x28", None, 0.51, "guide"),
    ],
    "matmul": [
        ("M1", "matmul", 4096, 4.8, "guide"),
        ("M1 Max", "best single matmul", None, 4.6, "roof"),
        ("M2 Pro", "best single matmul", None, 3.4, "roof"),
        ("M4", "best single matmul", None, 5.4, "roof"),
        ("M5", "best single matmul", None, 8.7, "roof"),
        ("M5 Pro", "best single matmul", None, 10.0, "roof"),
    ],
    "cliff": [
        ("M1", "fused matmul chain, marginal rate", 1, 12, "guide"),
        ("M1", "limit of one operand", 2, None, "guide"),
        ("M5", "limit of one operand", 4.72, None, "guide"),
        ("M4", "limit of all operands together", 32, None, "orion"),
    ],
    "depth": [
        ("M3 Pro", "512 channels, 64 positions", 128, 9.98, "maderix"),
        ("M3 Pro", "512 channels, 2048 positions", 128, 16.77, "maderix"),
        ("M4", "512 channels, 64x64", 128, 18.6, "maderix"),
    ],
    "int8": [
        ("M4", "128 1x1 convs, 512 channels, 64x64: fp16", None, 18.6, "maderix"),
        ("M4", "the same: int8 weights and activations", None, 35.1, "maderix"),
    ],
    "weights": [
        ("M2 Pro", "fp16 matmul", 2048, 0.290, "guide"),
        ("M2 Pro", "fp16 matmul", 4096, 0.740, "guide"),
        ("M2 Pro", "fp16 matmul", 8192, 2.610, "guide"),
        ("M2 Pro", "int8 matmul", 2048, 0.253, "guide"),
        ("M2 Pro", "int8 matmul", 4096, 0.447, "guide"),
        ("M2 Pro", "int8 matmul", 8192, 1.351, "guide"),
        ("M5 Pro", "fp16 matmul", 2048, 0.133, "forge"),
    ],
    "compile": [
        ("M5", "1x1 conv, 256 channels: compile", None, 11, "maderix"),
        ("M5", "1x1 conv, 256 channels: load", None, 1.7, "maderix"),
    ],
    "idle": [("M1", "first call of a 2.1 ms program", 5, 260, "guide")],
}


def published(experiment: str) -> list[dict[str, Any]]:
    return [
        {
            "device": f"{chip} Neural Engine",
            "work": work,
            "x": x,
            "value": value,
            "source": f"github.com/{sources()[tag].repository}",
        }
        for chip, work, x, value, tag in _FIGURES.get(experiment, [])
    ]
