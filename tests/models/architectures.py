"""Small seeded models of many architectures in `transformers`, each with an input."""

import copy

import torch
import transformers as t

TEXT = {"vocab_size": 500, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT |= {"intermediate_size": 128, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = {**TEXT, "num_key_value_heads": 2, "head_dim": 16, "use_cache": False}
VISION = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "image_size": 64}
VISION |= {"intermediate_size": 128, "patch_size": 8}
SEQ2SEQ = {"vocab_size": 500, "d_model": 64, "encoder_layers": 2, "decoder_layers": 2}
SEQ2SEQ |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4, "use_cache": False}
SEQ2SEQ |= {"encoder_ffn_dim": 128, "decoder_ffn_dim": 128, "pad_token_id": 0}


def text():
    mask = torch.ones(1, 24, dtype=torch.int64)
    mask[:, 20:] = 0
    return {"input_ids": torch.randint(3, 500, (1, 24)), "attention_mask": mask}


def translation():
    return {**text(), "decoder_input_ids": torch.randint(3, 500, (1, 8))}


def image():
    return {"pixel_values": torch.randn(1, 3, 64, 64)}


def transcription():
    ids = torch.randint(3, 500, (1, 8))
    return {"input_features": torch.randn(1, 80, 100), "decoder_input_ids": ids}


# The model's class, its settings, and its inputs.
ARCHITECTURES = {
    "bert": ("BertModel", TEXT, text),
    "roberta": ("RobertaModel", TEXT, text),
    "distilbert": (
        "DistilBertModel",
        {"vocab_size": 500, "dim": 64, "n_layers": 2, "n_heads": 4},
        text,
    ),
    "mpnet": ("MPNetModel", TEXT, text),
    "modernbert": (
        "ModernBertModel",
        {**TEXT, "local_attention": 8, "cls_token_id": 1, "sep_token_id": 2},
        text,
    ),
    "gpt2": (
        "GPT2Model",
        {"vocab_size": 500, "n_embd": 64, "n_layer": 2, "n_head": 4, "use_cache": False},
        text,
    ),
    "llama": ("LlamaForCausalLM", DECODER, text),
    "qwen3": ("Qwen3ForCausalLM", DECODER, text),
    "gemma3": ("Gemma3ForCausalLM", {**DECODER, "sliding_window": 8}, text),
    "phi3": ("Phi3ForCausalLM", DECODER, text),
    "t5": (
        "T5Model",
        {
            "vocab_size": 500,
            "d_model": 64,
            "d_kv": 16,
            "d_ff": 128,
            "num_layers": 2,
            "num_heads": 4,
            "use_cache": False,
        },
        translation,
    ),
    "bart": ("BartModel", SEQ2SEQ, translation),
    "whisper": ("WhisperModel", {**SEQ2SEQ, "max_source_positions": 50}, transcription),
    "vit": ("ViTModel", VISION, image),
    "dinov2": ("Dinov2Model", {**VISION, "image_size": 96}, image),
    "clip": ("CLIPVisionModel", VISION, image),
    "resnet": (
        "ResNetModel",
        {"embedding_size": 16, "hidden_sizes": [32, 64], "depths": [1, 2]},
        image,
    ),
    "regnet": (
        "RegNetModel",
        {"hidden_sizes": [32, 64], "depths": [1, 2], "groups_width": 16},
        image,
    ),
    "mobilenet": ("MobileNetV2Model", {"depth_multiplier": 0.35, "image_size": 64}, image),
    "convnext": (
        "ConvNextModel",
        {
            "num_stages": 2,
            "hidden_sizes": [32, 64],
            "depths": [1, 2],
            "layer_scale_init_value": 0.5,
        },
        image,
    ),
    "swin": (
        "SwinModel",
        {
            "image_size": 64,
            "embed_dim": 32,
            "depths": [2, 2],
            "num_heads": [2, 4],
            "window_size": 4,
        },
        image,
    ),
    "segformer": (
        "SegformerForSemanticSegmentation",
        {"depths": [1] * 4, "hidden_sizes": [16, 32, 40, 64], "decoder_hidden_size": 32},
        image,
    ),
    "wav2vec2": (
        "Wav2Vec2Model",
        {
            **TEXT,
            "conv_dim": [32] * 7,
            "num_conv_pos_embeddings": 16,
            "num_conv_pos_embedding_groups": 4,
        },
        lambda: {"input_values": torch.randn(1, 8000)},
    ),
    "hifigan": (
        "SpeechT5HifiGan",
        {"upsample_initial_channel": 64, "upsample_rates": [4, 4], "upsample_kernel_sizes": [8, 8]},
        lambda: {"spectrogram": torch.randn(1, 20, 80)},
    ),
}


class First(torch.nn.Module):
    """A model's first output."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, **inputs):
        outputs = self.model(**inputs)
        return outputs if isinstance(outputs, torch.Tensor) else outputs[0]


def build(name):
    """A module in evaluation mode, and its inputs by name."""
    kind, settings, make_inputs = ARCHITECTURES[name]
    torch.manual_seed(0)
    model_class = getattr(t, kind)
    module, inputs = First(model_class(model_class.config_class(**settings))), make_inputs()
    # With their first statistics, norms let a deep CNN's values vanish, as trained ones do not.
    norms = [layer for layer in module.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    module.eval()
    with torch.no_grad():
        for norm in norms:
            norm.train().momentum = 1.0
            norm.bias.uniform_(0.5, 1.5)
        if norms:
            module(pixel_values=torch.randn(16, 3, 64, 64))
    return module.eval(), inputs


def write_onnx(module, inputs, path):
    # PyTorch's exporter fails on the fused attention of these two.
    if module.model.config.model_type in ("t5", "swin"):
        module = copy.deepcopy(module)
        for part in module.modules():
            if hasattr(part, "config"):
                part.config._attn_implementation = "eager"
    torch.onnx.export(module, (), path, kwargs=inputs, input_names=[*inputs], verbose=False)
