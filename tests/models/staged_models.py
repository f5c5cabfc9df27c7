"""Models whose shapes depend on values, each with a source of new inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper

Feed = dict[str, Any]


@dataclass(frozen=True)
class Staged:
    path: Path
    feed: Callable[[int], Feed]
    """For a seed. Texts of different seeds below 40 have different lengths."""


def piper(noise: float = 1.0) -> Staged:
    """As published. `noise` multiplies the voice's own noise scales."""

    def feed(seed: int) -> Feed:
        ids = np.zeros((1, 101 + 2 * (seed % 40)), np.int64)  # A blank lies between phonemes.
        ids[0, ::2] = np.random.default_rng(seed).integers(14, 60, ids[0, ::2].shape)
        scales = np.float32([0.667 * noise, 1, 0.8 * noise])
        return {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return Staged(Path(hf_hub_download("rhasspy/piper-voices", name)), feed)


def kokoro() -> Staged:
    """As published, with a random voice."""

    def feed(seed: int) -> Feed:
        rng = np.random.default_rng(seed)
        ids = np.pad(rng.integers(43, 70, 14 + seed % 40), 1)[None]
        style = rng.normal(0, 0.1, (1, 256)).astype(np.float32)
        return {"input_ids": ids, "style": style, "speed": np.float32([1])}

    path = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    return Staged(Path(path), feed)


def kokoro_without_phases(folder: Path) -> Staged:
    """For comparing answers. Kokoro reads the phases of a spectrum's empty bins, which are rounding
    noise: ONNX Runtime's own answer moves by a third with its options. This reads magnitudes."""
    published = kokoro()
    model = onnx.load(published.path)
    (spectrum,) = (node for node in model.graph.node if node.name.endswith("generator/Concat_3"))
    spectrum.input[1] = spectrum.input[0]
    onnx.save(model, path := folder / "kokoro.onnx")
    return Staged(path, published.feed)


def detector(folder: Path, size: int = 416, classes: int = 80) -> Staged:
    """Seeded weights in the form of a small YOLO: boxes at three strides, then suppression for
    each class, and a row of box, score and class for each detection."""
    rng = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []

    def op(kind: str, *inputs: Any, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                weights.append(onnx.numpy_helper.from_array(np.asarray(value), f"w{len(weights)}"))
            names.append(value if isinstance(value, str) else weights[-1].name)
        nodes.append(helper.make_node(kind, names, [f"{kind}{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def conv(x: str, channels: int, outputs: int, taps: int, stride: int = 1) -> str:
        weight = rng.normal(0, 1.5 / (taps * channels**0.5), (outputs, channels, taps, taps))
        weight -= weight.mean((1, 2, 3), keepdims=True) * (channels > 3)
        return op("Conv", x, np.float32(weight), strides=[stride] * 2, pads=[taps // 2] * 4)

    def silu(x: str) -> str:
        return op("Mul", x, op("Sigmoid", x))

    x, channels, boxes, scores = silu(conv("image", 3, 16, 3, 2)), 16, [], []
    for stride in (4, 8, 16, 32):
        x, channels = silu(conv(x, channels, 2 * channels, 3, 2)), 2 * channels
        x = op("Add", x, silu(conv(silu(conv(x, channels, channels, 3)), channels, channels, 3)))
        if stride == 4:
            continue
        head, cells = silu(conv(x, channels, 64, 3)), size // stride
        centres = np.indices((cells, cells)).reshape(1, 2, -1) + 0.5
        reach = op("Reshape", op("Sigmoid", conv(head, 64, 4, 1)), [1, 4, -1])
        reach = op("Mul", reach, np.float32([-4, -4, 4, 4])[:, None] * stride)
        boxes.append(op("Add", reach, np.float32(np.tile(centres, (1, 2, 1)) * stride)))
        logits = op("Add", conv(head, 64, classes, 1), np.float32(-4.5))
        scores.append(op("Reshape", op("Sigmoid", logits), [1, classes, -1]))
    all_boxes = op("Transpose", op("Concat", *boxes, axis=2), perm=[0, 2, 1])
    all_scores = op("Concat", *scores, axis=2)
    kept = op("NonMaxSuppression", all_boxes, all_scores, [100], *np.float32([[0.5], [0.25]]))
    columns = [
        op("GatherND", all_boxes, op("Gather", kept, [0, 2], axis=1)),
        op("Unsqueeze", op("GatherND", all_scores, kept), [1]),
        op("Cast", op("Gather", kept, [1], axis=1), to=onnx.TensorProto.FLOAT),
    ]
    nodes.append(helper.make_node("Concat", columns, ["detections"], axis=1))
    graph = helper.make_graph(
        nodes,
        "detector",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, size, size])],
        [helper.make_tensor_value_info("detections", onnx.TensorProto.FLOAT, ["found", 6])],
        weights,
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, path := folder / "detector.onnx")

    def feed(seed: int) -> Feed:
        return {"image": np.random.default_rng(seed).standard_normal((1, 3, size, size), "f4")}

    return Staged(path, feed)
