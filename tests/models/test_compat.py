"""Published packages give their usual results with only the session's class swapped."""

import functools

import file_types
import magika
import numpy as np
import onnxruntime
import piper
import pytest
import recipes
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from sklearn.datasets import load_sample_image

from aneext.compat import InferenceSession, MLModel

# Both packages ask for the CPU's provider, so the plain class runs there.
OPTIONS = [{}, {"device": "auto"}, {"emulate": "M4"}]


def swap(monkeypatch, options):
    session = functools.partial(InferenceSession, **options) if options else InferenceSession
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)


@pytest.mark.filterwarnings("ignore::aneext.PrecisionWarning")  # Its norms overflow fp16.
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_magika(monkeypatch, tmp_path, options):
    paths = [tmp_path / kind for kind in file_types.TESTED]
    for path in paths:
        path.write_bytes(file_types.file_of(path.name))

    def identify(tool):
        return [*tool.identify_paths(paths), *(tool.identify_bytes(p.read_bytes()) for p in paths)]

    expected = identify(magika.Magika())
    assert len({result.output.label for result in expected}) >= 15
    swap(monkeypatch, options)
    tool = magika.Magika()
    program, results = tool._onnx_session.program, identify(tool)
    # The CPU answers while the guard plans again, so wait for that before counting.
    features = np.concatenate([file_types.features(kind) for kind in file_types.TESTED])
    for batch in (features, *features[:, None]):
        program.warm_up(batch)
    cpu_runs = program.stats.cpu_runs
    for got, usual in zip(results + identify(tool), expected * 2, strict=True):
        assert got.output.label == usual.output.label
        assert got.score == pytest.approx(usual.score, abs=0.02 if options else 1e-4)
    assert program.stats.cpu_runs == cpu_runs
    assert program.device == ("ane" if options == {"device": "auto"} else "cpu")


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_piper(monkeypatch, options):
    hf_hub_download("rhasspy/piper-voices", recipes.VOICE + ".json")
    path = hf_hub_download("rhasspy/piper-voices", recipes.VOICE)
    quiet = piper.SynthesisConfig(noise_scale=0, noise_w_scale=0)

    def speak():
        # For alignments, Piper adds an output with no type, and passes the model as bytes.
        voice = piper.PiperVoice.load(path, include_alignments=True)
        text = f"{recipes.SPEECH} {recipes.TEXT}"
        return voice, list(voice.synthesize(text, quiet, include_alignments=True))

    _, expected = speak()
    swap(monkeypatch, options)
    voice, chunks = speak()
    assert isinstance(voice.session, InferenceSession) and len(chunks) == 2
    for got, usual in zip(chunks, expected, strict=True):
        assert got.phoneme_id_samples.tolist() == usual.phoneme_id_samples.tolist()
        a, b = got.audio_float_array, usual.audio_float_array
        assert a @ b / np.linalg.norm(a) / np.linalg.norm(b) >= 0.999


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    """ResNet-50 as an image classifier: its path, the PyTorch module and the labels."""
    import coremltools as ct

    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    # Two classes are called "crane".
    labels = [f"{index} {model.config.id2label[index]}" for index in range(1000)]
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    module = recipes.Wrapper(model, lambda m, x: m((x - mean) / deviation).logits.softmax(-1))
    path = tmp_path_factory.mktemp("resnet") / "model.mlpackage"
    with torch.no_grad():
        traced = torch.jit.trace(module, torch.zeros(1, 3, 224, 224), check_trace=False)
    ct.convert(
        traced,
        inputs=[ct.ImageType("image", (1, 3, 224, 224), scale=1 / 255)],
        classifier_config=ct.ClassifierConfig(labels),
        minimum_deployment_target=ct.target.iOS18,
        skip_model_load=True,
    ).save(str(path))
    return path, module, labels


@pytest.mark.parametrize("options", [{"compute_units": "CPU_ONLY"}, {}, {"emulate": "M4"}], ids=str)
def test_a_core_ml_image_classifier(resnet, options):
    path, module, labels = resnet
    model = MLModel(path, **options)
    for name in ("china.jpg", "flower.jpg"):
        image = Image.fromarray(load_sample_image(name)).resize((224, 224))
        with torch.no_grad():
            expected = module(torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 255)[0]
        result = model.predict({"image": image})
        assert result["classLabel"] == labels[expected.argmax()]
        scores = dict(zip(labels, expected.tolist(), strict=True))
        assert result["classLabel_probs"] == pytest.approx(scores, abs=0.02)
    assert model.program.stats.cpu_runs == 0
