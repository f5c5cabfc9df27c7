"""Usage: check_install.py [EXTRA FOLDER]

Does the main job of whichever aneext is installed, or that of one extra, with nothing else. FOLDER
has what `tests/install/extra_files.py` made for the extra.
"""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import aneext

rng = np.random.default_rng(0)


def command(*words):
    program = Path(sys.executable).with_name("aneext")
    return subprocess.run(
        [program, *words], check=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ).stdout


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-2)


def library():
    weight = (rng.standard_normal((24, 40)) / 8).astype(np.float16)
    batch = rng.standard_normal((3, 40)).astype(np.float16)
    expected = np.maximum(batch.astype(np.float32) @ weight.T.astype(np.float32), 0)

    graph = aneext.Graph()
    x = graph.input("x", batch.shape, "float16")
    graph.output("y", graph.relu(graph.linear(x, weight=weight)))
    with aneext.compile(graph) as program, program.queue() as queue:
        assert_close(program(batch), expected)
        assert_close(queue.submit(batch).result(), expected)
        print(f"aneext at {aneext.__file__} gives the right answers on the {program.device}")

    if not aneext.is_available():
        try:
            aneext.compile(graph, device="ane")
        except aneext.DeviceError as error:
            print(error)
        else:
            raise SystemExit('device="ane" compiled with no engine')
    return graph, batch, expected


def model_file(path):
    """It takes `x.npy` to `y.npy`."""
    x, y = np.load("x.npy"), np.load("y.npy")
    assert_close(aneext.compile(path, samples=[x], emulate="M4")(x), y)
    assert json.loads(command("check", path, "--json"))["findings"]
    command("inspect", path)
    command("convert", path, "saved", "--compress", "float16")
    command("run", "saved", "x.npy", "-o", "found.npy")
    assert_close(np.load("found.npy"), y)
    return x, y


def none():
    others = ["google", "onnx", "torch", "safetensors", "tokenizers", "matplotlib"]
    assert not any(map(importlib.util.find_spec, others)), "something else is installed"
    graph, x, y = library()
    aneext.compile(graph).save("model")
    np.save("x.npy", x)
    np.save("y.npy", y)
    model_file("model")


def mlpackage():
    x, y = model_file("model.mlpackage")
    assert_close(aneext.compat.MLModel("model.mlpackage").predict({"x": x})["y"], y)


def onnx():
    x, y = model_file("model.onnx")
    assert_close(aneext.compat.InferenceSession("model.onnx").run(None, {"x": x})[0], y)


def torch():
    import torch

    module = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.GELU()).eval()
    x = torch.randn(2, 8)
    with torch.no_grad():
        y = module(x).numpy()
        assert_close(aneext.compile(module, samples=[(x,)])(x), y)
        assert_close(torch.compile(module, backend="aneext")(x), y)
    torch.export.save(torch.export.export(module, (x,)), "model.pt2")
    command("convert", "model.pt2", "saved")
    assert_close(aneext.compile("saved")(x), y)


def checkpoints():
    def trainer():
        g = aneext.Graph()
        y = g.input("x", (4,)) * g.parameter("w", np.zeros(4))
        loss = aneext.train.mse(y, g.input("y", (4,)))
        return aneext.train.Trainer(g, loss, optimizer=aneext.train.Adam(0.1), device="cpu")

    batch = {"x": np.ones(4), "y": np.ones(4)}
    first, second = trainer(), trainer()
    loss = first.step(**batch)
    first.save("run.safetensors")
    second.load("run.safetensors")
    assert second.step(**batch) == first.step(**batch) < loss


def llm():
    expected = json.loads(Path("chat.json").read_text())
    for path in ("model", "model.gguf"):
        with aneext.llm.load(path, device="cpu") as model:
            assert_close(model.logits(expected["prompt"]), np.load("logits.npy"))
            assert "".join(model.chat("Hello", max_tokens=4, temperature=0)) == expected["text"]
        options = ["--max-tokens", "4", "--temperature", "0", "--compress", "float16", "--json"]
        assert (
            json.loads(command("chat", path, "-p", "Hello", *options))["text"] == expected["text"]
        )


def plots():
    command("bench", "--device", "cpu", "--quick", "--only", "dispatch", "-o", "results")
    assert Path("results/dispatch.png").read_bytes().startswith(b"\x89PNG")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        library()
    else:
        extra, folder = sys.argv[1:]
        os.chdir(folder)
        jobs = [none, mlpackage, onnx, torch, checkpoints, llm, plots]
        {job.__name__: job for job in jobs}[extra]()
