"""Usage: extra_files.py FOLDER EXTRA...

Makes FOLDER/EXTRA, with the models that `scripts/check_install.py` needs and their right answers.
"""

import contextlib
import json
import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "python"))


def layer():
    """The weight that takes `x.npy` to `y.npy`, through a ReLU."""
    random = np.random.default_rng(0)
    x, weight = random.standard_normal((2, 8, 8), np.float32) / 2
    np.save("x.npy", x)
    np.save("y.npy", np.maximum(x @ weight, 0))
    return weight


def mlpackage():
    import coremltools as ct
    from coremltools.converters.mil import Builder as mb

    @mb.program([mb.TensorSpec((8, 8))])
    def program(x):
        return mb.relu(x=mb.matmul(x=x, y=layer()), name="y")

    ct.convert(program, skip_model_load=True).save("model.mlpackage")


def onnx():
    import onnx

    text = '<ir_version: 10, opset_import: ["": 21]> main (float[8, 8] x) => (float[8, 8] y)'
    model = onnx.parser.parse_model(text + "{ h = MatMul(x, w) y = Relu(h) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(layer(), "w"))
    onnx.save(model, "model.onnx")


def llm():
    from transformers import AutoTokenizer

    from gguf_files import write_gguf
    from language_models import greedy_tokens, logits_of, seeded_model
    from small_tokenizers import write_tokenizer

    model = seeded_model("llama")
    model.save_pretrained("model")
    write_gguf("model.gguf", model, "F32", tokenizer_folder=write_tokenizer("model"))
    tokenizer = AutoTokenizer.from_pretrained("model")
    messages = [{"role": "user", "content": "Hello"}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    text = tokenizer.decode(greedy_tokens(model, prompt, 4), skip_special_tokens=True)
    np.save("logits.npy", logits_of(model, prompt))
    Path("chat.json").write_text(json.dumps({"prompt": prompt, "text": text}))


for extra in sys.argv[2:]:
    folder = Path(sys.argv[1], extra)
    folder.mkdir(parents=True)
    if make := {"mlpackage": mlpackage, "onnx": onnx, "llm": llm}.get(extra):
        with contextlib.chdir(folder):
            make()
