"""Usage: PYTHONPATH=tests/python python record.py CHECKOUT FOLDER

Records what later commits must keep working. Run it with a build of the commit in CHECKOUT.
"""

import json
import pickle
import re
import sys
import tempfile
from pathlib import Path

import coremltools as ct
import numpy as np
from coremltools.converters.mil import Builder as mb

import aneext
import onnx_models
import regression
from aneext import train
from onnx_models import normal
from released import observations


def layers(dtype):
    g = aneext.Graph()
    x = g.input("image", (1, 3, 6, 6), dtype)
    x = g.silu(g.conv(x, normal(8, 3, 3, 3) / 5, bias=normal(8), pad_type="same"))
    x = g.max_pool(x, kernel_sizes=[2, 2], strides=[2, 2], pad_type="valid")
    x = g.layer_norm(x.reshape(1, 8, 9).transpose(0, 2, 1), axes=[-1], gamma=normal(8))
    g.output("scores", g.softmax(g.linear(g.gelu(x), normal(4, 8) / 3), axis=-1))
    g.output("features", x)
    return g


def free_dimensions():
    g = aneext.Graph()
    x = g.gather(normal(4, 8), g.input("ids", (1, None), "int32"))
    x = x * (g.reduce_mean(x * x, axes=[-1], keep_dims=True) + 1e-6) ** -0.5
    attended = g.scaled_dot_product_attention(x, g.linear(x, normal(8, 8) / 3), x)
    g.output("y", attended + g.input("shift", (None, 1, 8)))
    return g


def states():
    g = aneext.Graph()
    x = g.input("x", (1, 8), "float16")
    total, cache = g.state("total", (1, 8)), g.state("cache", (4, 8))
    g.write_state(total, g.read_state(total) * 0.5 + x)
    g.write_state(cache, g.slice_update(g.read_state(cache), g.read_state(total), [1, 0], [2, 8]))
    g.output("y", g.tanh(g.read_state(cache)))
    return g


def odd_names():
    g = aneext.Graph()
    x = g.input('the "input"\n/0', (None, 8)) + g.input("0", (8,)) * g.input("func", ())
    g.output("gained", x * g.parameter("gain", normal(8)))
    g.output("résultat:0 \\ 日本", x @ g.parameter("a b", normal(8, 3)))
    g.output("positive", x[:, 0] > 0)
    return g


def control_flow():
    g = aneext.Graph()
    x, count = g.input("x", (4,)), g.input("count", (), "int32")
    _, y = g.while_loop(lambda i, h: i <= count, lambda i, h: (i + 1, g.sin(h) + x), (0, x))
    g.output("y", g.cond(x[0] > 0, lambda: y * 2, lambda: -y))
    g.output("best", g.reduce_argmax(y, axis=0))
    return g


def compressed():
    g = aneext.Graph()
    levels = np.random.default_rng(0).integers(0, 16, (8, 32))
    scales = (abs(normal(8, 2)) / 32).astype(np.float16)
    weights = {
        "int4": g.constexpr_blockwise_shift_scale(g.constant(levels - 8, "int4"), scales),
        "int8": g.constexpr_affine_dequantize(
            g.constant(levels * 9, "uint8"), np.uint8(70), scales[:, 0] / 8, 0
        ),
        "palette": g.constexpr_lut_to_dense(
            g.constant(levels, "uint4"), (normal(1, 1, 16, 1) / 4).astype(np.float16)
        ),
        "sparse": g.constexpr_sparse_to_dense(
            normal((levels < 4).sum()).astype(np.float16), g.constant(levels < 4, "uint1")
        ),
    }
    x = g.input("x", (2, 32), "float16")
    for name, weight in weights.items():
        g.output(name, g.linear(x, weight))
    return g


def from_onnx(scratch):
    text = """(float[T, 1, 8] x) => (y, up, low) {
        all, last = LSTM<hidden_size = 4>(x, w, r)
        scores = LogSoftmax(all)
        y = Erf(scores)
        up = Resize<mode = "linear">(all, , scales)
        levels = QuantizeLinear(fixed, step)
        weight = DequantizeLinear(levels, step)
        product = MatMul(x, weight)
        normed = RMSNormalization(product, gamma)
        low = Einsum<equation = "tbc,tbd->cd">(normed, x)
    }"""
    weights = {"w": normal(1, 16, 8) / 2, "r": normal(1, 16, 4) / 2, "gamma": normal(8)}
    weights |= {"fixed": abs(normal(8, 8)), "step": np.float32(0.02)}
    model = onnx_models.parse(text, 23, scales=np.float32([1, 1, 2, 2]), **weights)
    return onnx_models.save(model, scratch)


def from_package(scratch):
    @mb.program([mb.TensorSpec((1, 4, 5, 5))], opset_version=ct.target.iOS17)
    def program(x):
        x = mb.conv_transpose(x=x, weight=normal(4, 6, 2, 2) / 2, strides=[2, 2])
        x = mb.batch_norm(x=mb.relu6(x=x), mean=normal(6), variance=abs(normal(6)) + 1)
        return mb.avg_pool(x=x, kernel_sizes=[3, 3], strides=[3, 3], pad_type="same", name="y")

    path = scratch / "model.mlpackage"
    ct.convert(program, minimum_deployment_target=ct.target.iOS17).save(str(path))
    return path


def adapted(scratch):
    aneext.compile(regression.make_trainer().export(), device="cpu").save(scratch / "base")
    g, outputs = train.adapt(scratch / "base", lora=["first"], rank=2)
    loss = train.mse(outputs["prediction"], g.input("y", (None, 3)))
    tuner = train.Trainer(g, loss, optimizer=train.Adam(0.05), device="cpu")
    observations.more_steps(tuner)
    return tuner.export(swappable=True)


def record_programs(folder, scratch):
    sources = {
        "fp16": (layers("float16"), {"emulate": "M1"}),
        "fp32": (layers("float32"), {"device": "cpu", "threads": 1}),
        "io-dtype": (free_dimensions(), {"io_dtype": "float16", "shapes": {"ids": (1, 6)}}),
        "free-dimensions": (free_dimensions(), {}),
        "states": (states(), {}),
        "odd-names": (odd_names(), {"verify": False, "cache": False}),
        "control-flow": (control_flow(), {}),
        "compressed": (compressed(), {}),
        "onnx": (from_onnx(scratch), {}),
        "package": (from_package(scratch), {}),
        "adapted": (adapted(scratch), {}),
    }
    for name, (source, options) in sources.items():
        program = aneext.compile(source, **options)
        program.save(folder / name)
        (folder / name / "program.pickle").write_bytes(pickle.dumps(program))
        (folder / name / "ports.json").write_text(json.dumps(observations.ports(program)) + "\n")
        on_cpu = aneext.compile(folder / name, device="cpu")
        np.savez(folder / name / "answers.npz", *observations.answers(on_cpu))


def record_checkpoints(folder):
    for name in observations.TRAINERS:
        trainer = observations.trainer(name)
        observations.more_steps(trainer)
        trainer.save(folder / f"{name}.safetensors")
        np.savez(folder / f"{name}.npz", *observations.more_steps(trainer))


def record_fine_tuning(folder, scratch):
    tuners = {f"onnx-{k}": observations.rewritten_tuner(k, scratch) for k in observations.REWRITTEN}
    for name, tuner in {"onnx": observations.onnx_tuner(scratch), **tuners}.items():
        observations.tune(tuner)
        tuner.save(folder / f"{name}.safetensors")
        if not name.startswith("onnx-tied"):  # Those are refused.
            np.savez(folder / f"{name}.npz", *observations.tune(tuner))


def record_manual(checkout, folder):
    """The fenced examples alone, a file for each page."""
    for page in [checkout / "README.md", *checkout.glob("docs/*.md")]:
        languages = "python|cpp" + "|sh" * (page.name == "cli.md")
        if blocks := re.findall(rf"(?ms)^```(?:{languages})\n.*?^```\n", page.read_text("utf-8")):
            (folder / f"{page.stem}.txt").write_text("".join(blocks), "utf-8")


if __name__ == "__main__":
    checkout, folder = map(Path, sys.argv[1:])
    for part in ("programs", "checkpoints", "manual"):
        (folder / part).mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        record_programs(folder / "programs", Path(scratch))
        record_fine_tuning(folder / "checkpoints", Path(scratch))
    record_checkpoints(folder / "checkpoints")
    record_manual(checkout, folder / "manual")
    entries = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in observations.interface().items())
    (folder / "interface.json").write_text("{\n" + ",\n".join(sorted(entries)) + "\n}\n")
