"""Names what a camera sees. It reads raw RGB frames, and skips those that it is too late for.

pip install torch transformers
ffmpeg -v error -f avfoundation -framerate 30 -i 0 -s 640x480 -pix_fmt rgb24 -f rawvideo - |
    python examples/camera.py --size 640 480
"""

import argparse
import sys
from typing import Any

import numpy as np
import torch
import transformers

import aneext

MODEL = "microsoft/resnet-50"


class Classifier(torch.nn.Module):
    """Takes a frame as the camera gives it, so that cropping and scaling are compiled too."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, frame: torch.Tensor) -> Any:
        factor = min(frame.shape[:2]) // 224
        top, left = ((size - 224 * factor) // 2 for size in frame.shape[:2])
        image = frame.permute(2, 0, 1)[None] / 255
        square = image[..., top : top + 224 * factor, left : left + 224 * factor]
        mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[
            ..., None, None
        ]
        pixels = (torch.nn.functional.avg_pool2d(square, factor) - mean) / deviation
        return self.model(pixels).logits[0].softmax(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--size", nargs=2, type=int, default=[640, 480], metavar=("WIDTH", "HEIGHT")
    )
    parser.add_argument("--device", default="auto", choices=["auto", "ane", "cpu"])
    options = parser.parse_args()
    if min(options.size) < 224:
        parser.error("a frame must have at least 224 pixels each way")
    model = transformers.AutoModelForImageClassification.from_pretrained(MODEL)
    frame = np.zeros((*options.size[::-1], 3), np.uint8)
    program = aneext.compile(
        Classifier(model), samples=[frame], device=options.device, allow_cpu=True
    )

    def show(done: Any) -> None:
        shares = done.result()
        print(f"{shares.max():6.1%}  {model.config.id2label[int(shares.argmax())]}", flush=True)

    skipped = 0
    with program.queue(depth=1) as queue:
        while sys.stdin.buffer.readinto(frame.data) == frame.nbytes:
            try:
                queue.submit(frame, timeout=0).add_done_callback(show)
            except aneext.QueueFull:  # Waiting would only make every later frame older.
                skipped += 1
    print(f"skipped {skipped} frames", file=sys.stderr)


if __name__ == "__main__":
    main()
