"""Architectures at their published widths, with seeded weights, for the benchmarks.

Some deep transformers have fewer layers, which changes no ratio. The list was fixed before the
kernels were tuned, so a model that is slow here stays.
"""

import numpy as np
import zoo

LAYERS = {"num_hidden_layers": 4}
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
SMOLLM2 = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9}
SMOLLM2 |= {"num_key_value_heads": 3, "use_cache": False}
EFFICIENTNET = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}
REGNET = {"hidden_sizes": [48, 104, 208, 440], "depths": [1, 3, 6, 6], "groups_width": 8}
RESNET18 = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
CONVNEXT = {"hidden_sizes": [40, 80, 160, 320], "depths": [2, 2, 6, 2]}
MOBILEVIT = {"hidden_sizes": [96, 120, 144], "neck_hidden_sizes": [16, 32, 48, 64, 80, 96, 384]}
DEIT = {"hidden_size": 192, "num_attention_heads": 3, "intermediate_size": 768}
IMAGE = {"pixel_values": (1, 3, 224, 224)}
LARGER_IMAGE = {"pixel_values": (1, 3, 256, 256)}
TEXT = {"input_ids": (1, 128), "attention_mask": (1, 128)}

# The class in `transformers`, its settings, and the shapes of its inputs.
MODELS = {
    "MobileNetV1": ("MobileNetV1ForImageClassification", {"num_labels": 1000}, IMAGE),
    "MobileNetV2": ("MobileNetV2ForImageClassification", {"num_labels": 1000}, IMAGE),
    "EfficientNet-B0": ("EfficientNetModel", EFFICIENTNET, IMAGE),
    "RegNetY-400MF": ("RegNetForImageClassification", REGNET | {"num_labels": 1000}, IMAGE),
    "ResNet-18": ("ResNetModel", RESNET18, IMAGE),
    "ResNet-50": ("ResNetModel", {}, IMAGE),
    "ConvNeXt-Atto": ("ConvNextModel", CONVNEXT | {"layer_scale_init_value": 0.5}, IMAGE),
    "MobileViT-XS": ("MobileViTModel", MOBILEVIT, LARGER_IMAGE),
    "SegFormer-B0": ("SegformerForSemanticSegmentation", {"num_labels": 150}, LARGER_IMAGE),
    "Swin-T": ("SwinModel", {"depths": [2] * 4}, IMAGE),
    "DeiT-Tiny": ("ViTModel", DEIT, IMAGE),
    "wav2vec2-base": ("Wav2Vec2Model", LAYERS, {"input_values": (1, 16000)}),
    "Whisper-tiny": (
        "WhisperModel",
        {"max_source_positions": 250},
        {"input_features": (1, 80, 500)},
    ),
    "HiFi-GAN": ("SpeechT5HifiGan", {}, {"spectrogram": (1, 32, 80)}),
    "MiniLM": ("BertModel", MINILM, TEXT),
    "GPT-2": ("GPT2Model", {"n_layer": 2, "vocab_size": 1000, "use_cache": False}, TEXT),
    "SmolLM2": ("LlamaModel", SMOLLM2 | LAYERS | {"vocab_size": 1000}, TEXT),
    "T5-small": ("T5EncoderModel", {"vocab_size": 1000}, TEXT),
}


def feed(name, seed=0):
    """No token is padding, since we would skip some of that work and the peers would not."""
    rng = np.random.default_rng(seed)
    makers = {
        "input_ids": lambda shape: rng.integers(3, 1000, shape),
        "attention_mask": lambda shape: np.ones(shape, np.int64),
    }
    return {
        key: makers[key](shape) if key in makers else rng.standard_normal(shape, np.float32)
        for key, shape in MODELS[name][2].items()
    }


def onnx(name):
    """PyTorch's answer for `feed(name)` is beside it, as expected.npy."""
    return zoo.cached(name, "full-size", "model.onnx", lambda _, path: _write(name, path))


def expected(name):
    return np.load(onnx(name).with_name("expected.npy"))


def _write(name, path):
    import architectures
    import torch
    import transformers

    kind, settings, _ = MODELS[name]
    torch.manual_seed(0)
    model_class = getattr(transformers, kind)
    model = model_class(model_class.config_class(**settings)).eval()
    module = architectures.First(model.encoder if kind == "WhisperModel" else model).eval()
    inputs = {key: torch.from_numpy(array) for key, array in feed(name).items()}
    with torch.no_grad():
        # As first made, a deep CNN's values vanish, as a trained one's do not.
        for layer in module.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.train().momentum = 1.0
                layer.weight.uniform_(0.5, 1)
                layer.bias.uniform_(0.5, 1.5)
            elif kind == "SpeechT5HifiGan" and hasattr(layer, "kernel_size"):
                layer.reset_parameters()
            elif getattr(layer, "bias", None) is not None:
                layer.bias.normal_(0, 0.02)
        module(**{key: torch.from_numpy(array) for key, array in feed(name, 1).items()})
        np.save(path.with_name("expected.npy"), module.eval()(**inputs))
    architectures.write_onnx(module, inputs, path)
