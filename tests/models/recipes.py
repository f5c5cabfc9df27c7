"""The real models under test, each as a PyTorch module with one output, and a real input for it."""

import json
from dataclasses import dataclass, field

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
WHISPER = "openai/whisper-tiny"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
FLAN_T5 = "google/flan-t5-small"

TEXT = (
    "The lighthouse keeper climbed the stairs at dusk, trimmed the wick, and wrote in the log "
    "that three ships had passed since noon, all of them heading north."
)
SPEECH = "The quick brown fox jumps over the lazy dog."
SPEECH_PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."  # noqa: RUF001
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


class Wrapper(torch.nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model = model.float()
        self.call = call
        self.eval()

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


@dataclass
class Recipe:
    module: Wrapper
    inputs: dict
    outputs: list = field(default_factory=lambda: ["out"])
    # Where the ONNX exporter takes the model as people call it, and coremltools does not.
    onnx_module: Wrapper | None = None
    # For ONNX: the names of the free axes, by input.
    free_axes: dict = field(default_factory=dict)


def additive_mask(attention_mask, causal=False):
    """The 4-D mask that lets coremltools convert a text model."""
    keep = attention_mask[:, None, None, :].float()
    if causal:
        keep = keep * torch.from_numpy(np.tri(int(attention_mask.shape[1]), dtype=np.float32))
    return (1.0 - keep) * -1e4


def padded_tokens(name, length):
    ids = transformers.AutoTokenizer.from_pretrained(name)(TEXT)["input_ids"]
    padding = [0] * (length - len(ids))
    return {
        "input_ids": torch.tensor([ids + padding]),
        "attention_mask": torch.tensor([[1] * len(ids) + padding]),
    }


def normalised(image):
    """As for ImageNet."""
    pixels = (np.asarray(image) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return torch.tensor(pixels.transpose(2, 0, 1)[None].copy()).float()


def photograph():
    """A photograph that ships with scikit-learn."""
    from PIL import Image
    from sklearn.datasets import load_sample_image

    image = Image.fromarray(load_sample_image("china.jpg")).resize((224, 224))
    return {"pixel_values": normalised(image)}


def speech():
    """`SPEECH` at 16 kHz, spoken by a Piper voice."""
    import onnxruntime
    from scipy.signal import resample_poly

    with open(hf_hub_download("rhasspy/piper-voices", VOICE + ".json"), encoding="utf-8") as file:
        config = json.load(file)
    spelled = "^_" + "_".join(SPEECH_PHONEMES) + "_$"
    ids = [config["phoneme_id_map"][phoneme][0] for phoneme in spelled]
    voice = onnxruntime.InferenceSession(hf_hub_download("rhasspy/piper-voices", VOICE))
    without_noise = np.array([0, 1, 0], np.float32)
    feed = {"input": [ids], "input_lengths": [len(ids)], "scales": without_noise}
    return resample_poly(voice.run(None, feed)[0].ravel(), 16000, config["audio"]["sample_rate"])


def speech_features():
    extractor = transformers.AutoFeatureExtractor.from_pretrained(WHISPER)
    return extractor(speech(), sampling_rate=16000, return_tensors="pt").input_features


def minilm():
    model = transformers.AutoModel.from_pretrained(MINILM)
    return Recipe(
        Wrapper(model, lambda m, ids, mask: m(ids, additive_mask(mask)).last_hidden_state),
        padded_tokens(MINILM, 128),
        onnx_module=Wrapper(model, lambda m, ids, mask: m(ids, mask).last_hidden_state),
    )


def resnet50():
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return Recipe(Wrapper(model, lambda m, pixels: m(pixels).logits), photograph())


def dinov2():
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    # coremltools has no bicubic resize, and this one depends on no input.
    tokens = torch.zeros(1, 257, model.config.hidden_size)
    positions = model.embeddings.interpolate_pos_encoding(tokens, 224, 224).detach()
    model.embeddings.interpolate_pos_encoding = lambda *_: positions
    return Recipe(Wrapper(model, lambda m, pixels: m(pixels).last_hidden_state), photograph())


def whisper_encoder():
    encoder = transformers.WhisperModel.from_pretrained(WHISPER).encoder
    module = Wrapper(encoder, lambda m, features: m(features).last_hidden_state)
    return Recipe(module, {"input_features": speech_features()})


def whisper_decoder():
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    tokenizer = transformers.AutoTokenizer.from_pretrained(WHISPER)
    ids = tokenizer(" " + SPEECH, padding="max_length", max_length=32, return_tensors="pt")
    causal = additive_mask(torch.ones(1, 32), causal=True)
    audio = model.model.encoder(speech_features()).last_hidden_state.detach()

    def decode(m, ids, audio):
        hidden = m.model.decoder(ids, causal, encoder_hidden_states=audio, use_cache=False)
        return m.proj_out(hidden.last_hidden_state)

    return Recipe(Wrapper(model, decode), {"input_ids": ids.input_ids, "audio": audio})


def whisper_decode():
    """One token after any number, with the ports of Optimum's decoder_with_past_model.onnx."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        WHISPER, language="en", task="transcribe"
    )
    ids = torch.tensor([tokenizer.prefix_tokens])
    audio = model.model.encoder(speech_features()).last_hidden_state.detach()

    def step(m, token, *past):
        own, cross = transformers.DynamicCache(), transformers.DynamicCache()
        for layer in range(len(past) // 4):
            own.update(*past[4 * layer : 4 * layer + 2], layer)
            cross.update(*past[4 * layer + 2 : 4 * layer + 4], layer)
        cache = transformers.EncoderDecoderCache(own, cross)
        # The audio only selects cross-attention, whose keys and values are in the cache.
        hidden = m.model.decoder(token, encoder_hidden_states=audio, past_key_values=cache)
        present = [x for layer in own.layers for x in (layer.keys, layer.values)]
        return m.proj_out(hidden.last_hidden_state), *present

    cache = model.model.decoder(ids[:, :-1], encoder_hidden_states=audio).past_key_values
    parts = {"decoder": cache.self_attention_cache, "encoder": cache.cross_attention_cache}
    inputs, outputs, free = {"input_ids": ids[:, -1:]}, ["out"], {}
    for index in range(model.config.decoder_layers):
        for part, held in parts.items():
            layer = held.layers[index]
            for kind, tensor in (("key", layer.keys), ("value", layer.values)):
                name = f"{index}.{part}.{kind}"
                inputs[f"past_key_values.{name}"] = tensor.detach().contiguous()
                if part == "decoder":
                    outputs.append(f"present.{name}")
                    free[f"past_key_values.{name}"] = {2: "past_length"}
    return Recipe(Wrapper(model, step), inputs, outputs, free_axes=free)


def language_model(name):
    def logits(m, ids, mask):
        return m(ids, attention_mask=additive_mask(mask, causal=True), use_cache=False).logits

    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    return Recipe(Wrapper(model, logits), padded_tokens(name, 64))


def smollm2_decode():
    """One token after 63, with the cache as inputs and outputs, as ONNX models have it."""
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2).float()
    ids = torch.tensor([transformers.AutoTokenizer.from_pretrained(SMOLLM2)(TEXT * 3).input_ids])

    def flatten(cache):
        return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]

    def step(m, token, *past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        out = m(token, attention_mask=torch.zeros(1, 1, 1, 64), past_key_values=cache)
        return out.logits, *flatten(cache)

    past = [tensor.detach() for tensor in flatten(model(ids[:, :63]).past_key_values)]
    names = [f"{kind}_{layer}" for layer in range(len(past) // 2) for kind in ("key", "value")]
    inputs = {f"past_{name}": tensor for name, tensor in zip(names, past, strict=True)}
    outputs = ["out", *(f"present_{name}" for name in names)]
    return Recipe(Wrapper(model, step), {"input_ids": ids[:, 63:64], **inputs}, outputs)


def flan_t5():
    # The exporter fails on its fused attention.
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(FLAN_T5, attn_implementation="eager")


def flan_t5_tokens(prompts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(FLAN_T5)
    return dict(tokenizer(prompts, padding="max_length", max_length=48, return_tensors="pt"))


def flan_t5_encoder():
    encoder = flan_t5().encoder
    module = Wrapper(encoder, lambda m, ids, mask: m(ids, mask).last_hidden_state)
    return Recipe(module, flan_t5_tokens([TEXT]))


def flan_t5_decoder():
    """The logits of 16 positions at once, with no cache."""
    model = flan_t5()
    tokens = flan_t5_tokens([TEXT])

    def decode(m, ids, states, mask):
        return m(None, mask, ids, encoder_outputs=(states,), use_cache=False).logits

    inputs = {
        "input_ids": tokens["input_ids"][:, :16].clone(),
        "states": model.encoder(**tokens).last_hidden_state.detach(),
        "attention_mask": tokens["attention_mask"],
    }
    return Recipe(Wrapper(model, decode), inputs)


RECIPES = {
    "minilm": minilm,
    "resnet50": resnet50,
    "dinov2": dinov2,
    "whisper-encoder": whisper_encoder,
    "whisper-decoder": whisper_decoder,
    "whisper-decode": whisper_decode,
    "distilgpt2": lambda: language_model("distilbert/distilgpt2"),
    "smollm2": lambda: language_model(SMOLLM2),
    "smollm2-decode": smollm2_decode,
    "flan-t5-encoder": flan_t5_encoder,
    "flan-t5-decoder": flan_t5_decoder,
}
