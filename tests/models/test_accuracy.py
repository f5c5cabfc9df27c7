"""Real models, from both formats, against PyTorch on real input."""

import os

import numpy as np
import pytest
import zoo
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import aneext

FILES = [(name, zoo.mlpackage) for name in (*zoo.MODELS, *zoo.COMPRESSED)]
FILES += [(name, zoo.onnx) for name in (*zoo.MODELS, *zoo.ONNX_ONLY)]
PUBLISHED = "Xenova/all-MiniLM-L6-v2"


def worst_cosine(got, expected):
    """Of any one vector along the last axis, so that one wrong token cannot hide."""
    assert got.shape == expected.shape
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    norms = np.linalg.norm(got, axis=-1) * np.linalg.norm(expected, axis=-1)
    return ((got * expected).sum(axis=-1) / norms).min()


@pytest.mark.parametrize(("name", "file"), FILES, ids=lambda x: getattr(x, "__name__", x))
def test_the_cpu_matches_pytorch(name, file):
    with aneext.compile(file(name), device="cpu") as program:
        results = program.run(zoo.inputs(name))
    for output, expected in zoo.expected(name).items():
        cosine = worst_cosine(results[output], expected)
        print(f"{name} from {file.__name__}, {output}: cosine {cosine:.7f}")
        assert cosine >= 0.999, output
        assert np.linalg.norm(results[output] - expected) <= 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize("file", [zoo.mlpackage, zoo.onnx], ids=["mlpackage", "onnx"])
@pytest.mark.parametrize("token", [30522, -30523, 2**16 + 5, 2**31 - 1, 2**40])
def test_minilm_refuses_a_token_id_out_of_range(file, token):
    inputs = zoo.inputs("minilm")
    inputs["input_ids"][0, 5] = token
    with pytest.raises(aneext.InputError):
        aneext.compile(file("minilm"), device="cpu").run(inputs)


def tokenized(*texts):
    tokenizer = Tokenizer.from_file(hf_hub_download(PUBLISHED, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(512)
    rows = tokenizer.encode_batch(list(texts))
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(row, key) for row in rows]) for name, key in fields.items()}


@pytest.mark.parametrize(("file", "floor"), [("model", 0.99999), ("model_quantized", 0.97)])
def test_published_minilm_takes_the_tokenizers_output_at_any_length(file, floor):
    """Two runs of the quantised file differ wherever an activation rounds the other way."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    path = hf_hub_download(PUBLISHED, f"onnx/{file}.onnx")
    program, session = aneext.compile(path, device="cpu"), onnxruntime.InferenceSession(path)
    assert program.outputs["last_hidden_state"].shape == (None, None, 384)
    sentence = "The ferry crossed the sound before the fog came in. "
    for texts in ([""], [sentence], ["Yes.", sentence * 3, sentence], [sentence * 60]):
        inputs = tokenized(*texts)
        assert worst_cosine(program(**inputs), session.run(None, inputs)[0]) >= floor
