"""ImageNet classes for photographs, from a ResNet-50 that is built out of its checkpoint.

pip install huggingface_hub pillow safetensors
python examples/classify_image.py photo.jpg ...
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image, ImageOps
from rich.console import Console
from safetensors.numpy import load_file

import aneext
from aneext.graph import Value

MODEL = "microsoft/resnet-50"
SIZE = 224
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def build_resnet(weights: dict[str, NDArray[Any]], depths: list[int]) -> aneext.Graph:
    g = aneext.Graph()

    def conv(x: Value, name: str, stride: int = 1) -> Any:
        """A convolution, with the batch norm after it folded into its weights."""
        kernel = weights[f"resnet.{name}.convolution.weight"]
        gamma, beta, mean, variance = (
            weights[f"resnet.{name}.normalization.{part}"]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gamma / np.sqrt(variance + 1e-5)
        return g.conv(
            x,
            weight=kernel * scale[:, None, None, None],
            bias=beta - mean * scale,
            strides=[stride] * 2,
            pad_type="custom",
            pad=[kernel.shape[-1] // 2] * 4,
        )

    x = g.relu(conv(g.input("pixels", (1, 3, SIZE, SIZE), "float16"), "embedder.embedder", 2))
    x = g.max_pool(x, kernel_sizes=[3, 3], strides=[2, 2], pad_type="custom", pad=[1] * 4)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            name = f"encoder.stages.{stage}.layers.{block}"
            stride = 2 if stage > 0 and block == 0 else 1
            y = g.relu(conv(x, f"{name}.layer.0"))
            y = conv(g.relu(conv(y, f"{name}.layer.1", stride)), f"{name}.layer.2")
            x = g.relu(y + (conv(x, f"{name}.shortcut", stride) if block == 0 else x))
    pooled = g.reduce_mean(x, axes=[2, 3])
    logits = g.linear(pooled, weights["classifier.1.weight"], weights["classifier.1.bias"])
    g.output("probabilities", g.softmax(logits))
    return g


def load_pixels(path: Path) -> NDArray[np.float64]:
    with Image.open(path) as image:
        square = ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), (SIZE, SIZE))
    pixels: NDArray[np.float64] = (np.asarray(square) / 255 - MEAN) / DEVIATION
    return pixels.transpose(2, 0, 1)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--model", default=MODEL, help="a Hugging Face name")
    parser.add_argument("--device", default="auto", choices=["auto", "ane", "cpu"])
    options = parser.parse_args()

    config = json.loads(Path(hf_hub_download(options.model, "config.json")).read_text("utf-8"))
    weights = load_file(hf_hub_download(options.model, "model.safetensors"))
    with Console(stderr=True).status("Compiling"):
        graph = build_resnet(weights, config["depths"])
        program = aneext.compile(graph, device=options.device, allow_cpu=True)

    # The next photograph is decoded while the last one runs.
    with program.queue(depth=4) as queue:
        results = queue.map(map(load_pixels, options.images))
        for path, (probabilities,) in zip(options.images, results, strict=True):
            print(path)
            for best in np.argsort(-probabilities)[:3]:
                print(f"  {probabilities[best]:6.1%}  {config['id2label'][str(best)]}")


if __name__ == "__main__":
    main()
