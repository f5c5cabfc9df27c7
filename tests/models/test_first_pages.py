"""The README's model and the whole of the getting-started guide work as they are written."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"))


def test_the_readmes_model():
    (code,) = blocks("README.md", "py")
    exec(code, names := {})
    text = names["text"]
    feed = {
        "input_ids": [text.ids],
        "attention_mask": [text.attention_mask],
        "token_type_ids": [text.type_ids],
    }
    session = onnxruntime.InferenceSession(hf_hub_download(names["name"], "onnx/model.onnx"))
    (expected,) = session.run(None, feed)
    assert names["vectors"].shape == (1, 128, 384)
    assert np.linalg.norm(names["vectors"] - expected) < 0.02 * np.linalg.norm(expected)


def test_the_guide_ends_in_an_application_that_agrees_with_pytorch(tmp_path, monkeypatch):
    guide = "docs/getting-started.md"
    monkeypatch.chdir(tmp_path)
    Path("main.cpp").write_text(*blocks(guide, "cpp"))
    Path("CMakeLists.txt").write_text(*blocks(guide, "cmake"))
    eager = "np.save('eager', model(torch.from_numpy(x)).detach())"
    subprocess.run([sys.executable, "-c", "\n".join([*blocks(guide, "python"), eager])], check=True)
    output = subprocess.check_output(["sh", "-ec", blocks(guide, "sh")[-1]], text=True)
    scores = np.array(output.splitlines()[-1].split(), np.float32)
    np.testing.assert_allclose(scores, np.load("eager.npy")[0], atol=0.01)
