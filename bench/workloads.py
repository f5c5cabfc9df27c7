"""The models that bench/models.py measures. All but Silero are those of the tests."""

import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import peers

import aneext

sys.path.append(str(Path(__file__).parent.parent / "tests/models"))
import zoo

# Each has its title and its billions of multiply-adds, with convolutions counted as direct ones.
LARGE = {
    "minilm": ("MiniLM, 128 tokens", 1.434),
    "resnet50": ("ResNet-50", 4.089),
    "dinov2": ("DINOv2-small", 6.124),
    "whisper-encoder": ("Whisper-tiny encoder", 18.469),
    "smollm2": ("SmolLM2-135M, prefill of 64", 8.748),
}
NAMES = [*LARGE, "smollm2-decode", "silero"]

# Relative L2 errors against PyTorch in fp32, by the precision of the weights.
TOLERANCES = {"fp32": 1e-3, "fp16": 1e-2, "4-bit": 1e-2}


@dataclass
class Form:
    """A model in one precision, with its inputs and the first output that they should give."""

    precision: str
    path: Path
    feed: peers.Feed
    expected: peers.Array

    def check(self, who: str, run: peers.Runner) -> Callable[[], object]:
        """The call to time, once its answer has been checked."""
        peers.check_answer(who, run(self.feed)[0], self.expected, TOLERANCES[self.precision])
        return lambda: run(self.feed)


@dataclass
class Workload:
    title: str
    onnx: Form
    packages: list[Form]
    """Core ML's forms of the model, which aneext runs as well as the ONNX one."""
    multiply_adds: float | None = None


def _from_zoo(name: str) -> Workload:
    feed, expected = zoo.inputs(name), zoo.expected(name)["out"]
    onnx = Form("fp32", zoo.onnx(name), feed, expected)
    packages = [Form("fp16", zoo.mlpackage(name), feed, expected)]
    if name in LARGE:
        return Workload(LARGE[name][0], onnx, packages, LARGE[name][1] * 1e9)
    small = f"{name}-int4"
    packages.append(Form("4-bit", zoo.mlpackage(small), feed, zoo.expected(small)["out"]))
    return Workload("SmolLM2-135M, decode after 63", onnx, packages)


def _fixed_silero(feed: peers.Feed, folder: Path) -> Path:
    """Upstream's model with its shapes and rate fixed, so that nobody pays for its branches."""
    import onnx
    import onnxruntime

    spec = importlib.util.find_spec("silero_vad")
    if spec is None or spec.origin is None:
        raise SystemExit("Silero needs its package: pip install --no-deps silero-vad==6.0.0")
    model = onnx.load(Path(spec.origin).parent / "data/silero_vad_16k_op15.onnx")
    del model.graph.input[:]
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape)
        for name, x in feed.items()
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(16000), "sr"))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folder / "silero.onnx")
    options.log_severity_level = 3
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return folder / "silero.onnx"


def _silero(compiled: Path | None, folder: Path) -> Workload:
    # A hum with harmonics over faint noise, which the detector finds somewhat like speech.
    phase = np.arange(576) * (2 * np.pi * 140 / 16000)
    audio = np.random.default_rng(0).standard_normal((1, 576), np.float32) / 100
    audio += sum(np.sin(n * phase) / (5 * n) for n in range(1, 20))
    state = np.zeros((2, 1, 128), np.float32)
    feed = {"input": audio, "state": state}
    path = _fixed_silero(feed, folder)
    expected = peers.load_onnxruntime(path, 1)(feed)[0]
    renamed = {"audio_input": audio, "hidden_state": state[0], "cell_state": state[1]}
    packages = [Form("fp16", compiled, renamed, expected)] if compiled else []
    return Workload("Silero VAD, 32 ms", Form("fp32", path, feed, expected), packages)


def load(name: str, silero: Path | None, folder: Path) -> Workload:
    return _silero(silero, folder) if name == "silero" else _from_zoo(name)


def save(form: Form, folder: Path) -> Path:
    """The form as a saved program, which is how a model is deployed."""
    with aneext.compile(form.path, device="cpu") as program:
        program.save(folder)
    return folder


def encoder(batch: int, depth: int) -> tuple[aneext.Graph, peers.Feed]:
    """A transformer of MiniLM's width with random fp16 weights, to be scaled up."""
    rng = np.random.default_rng(0)
    tokens, heads, width = 128, 12, 384
    g = aneext.Graph()

    def linear(x: object, inputs: int, outputs: int) -> object:
        weight = rng.standard_normal((outputs, inputs), np.float32) / np.sqrt(inputs)
        return g.linear(x, g.constant(weight, "float16"))

    x = g.input("x", (batch, tokens, width))
    for _ in range(depth):
        split = (g.reshape(linear(x, width, width), (batch, tokens, heads, -1)) for _ in range(3))
        mixed = g.scaled_dot_product_attention(*(part.transpose(0, 2, 1, 3) for part in split))
        joined = mixed.transpose(0, 2, 1, 3).reshape(batch, tokens, width)
        x = g.layer_norm(x + linear(joined, width, width), axes=[-1])
        hidden = g.gelu(linear(x, width, 4 * width))
        x = g.layer_norm(x + linear(hidden, 4 * width, width), axes=[-1])
    g.output("y", x)
    return g, {"x": rng.standard_normal((batch, tokens, width), np.float32)}
