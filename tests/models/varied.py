"""A hundred real inputs for each model: crops of photographs, passages of prose, and speech."""

import functools
import pydoc_data.topics
import re

import numpy as np
import recipes
import torch
import transformers

COUNT = 100


def _passages():
    """Of Python's manual, from two words to two hundred, with some code among them."""
    rng = np.random.default_rng(0)
    words = re.sub(r"[*=+|-]{4,}", " ", " ".join(pydoc_data.topics.topics.values())).split()
    starts = rng.integers(len(words) - 200, size=COUNT)
    return [" ".join(words[start : start + int(2 * 100 ** rng.random())]) for start in starts]


def _tokens(name, length):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    for passage in _passages():
        ids = tokenizer(passage, truncation=True, max_length=length)["input_ids"]
        padding = [0] * (length - len(ids))
        yield {"input_ids": [ids + padding], "attention_mask": [[1] * len(ids) + padding]}


def _photographs():
    """From the whole picture to a patch of sky, and from dusk to overexposed."""
    from PIL import Image, ImageEnhance
    from sklearn.datasets import load_sample_images

    rng = np.random.default_rng(0)
    pictures = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    for i in range(COUNT):
        side = rng.integers(48, 427)
        left, top = rng.integers(640 - side), rng.integers(427 - side)
        crop = pictures[i % 2].crop((left, top, left + side, top + side)).resize((224, 224))
        crop = ImageEnhance.Brightness(crop).enhance(2 ** rng.uniform(-2, 1))
        yield {"pixel_values": recipes.normalised(crop)}


def _features():
    """Parts of a sentence, said up to nine times, loud or faint, over more or less noise."""
    rng = np.random.default_rng(0)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(recipes.WHISPER)
    sentence = recipes.speech()
    for _ in range(COUNT):
        starts = rng.integers(len(sentence) // 2, size=rng.integers(1, 10))
        sound = np.concatenate([sentence[start:] for start in starts])
        sound = sound + rng.normal(size=len(sound)) * 10 ** rng.uniform(-4, -1.5)
        sound *= 10 ** rng.uniform(-2, 0)
        yield extractor(sound, sampling_rate=16000, return_tensors="pt").input_features


def _transcripts():
    encoder = transformers.WhisperModel.from_pretrained(recipes.WHISPER).encoder.float()
    for tokens, features in zip(_tokens(recipes.WHISPER, 32), _features(), strict=True):
        with torch.no_grad():
            yield {"input_ids": tokens["input_ids"], "audio": encoder(features).last_hidden_state}


INPUTS = {
    "minilm": functools.partial(_tokens, recipes.MINILM, 128),
    "resnet50": _photographs,
    "dinov2": _photographs,
    "whisper-encoder": lambda: ({"input_features": features} for features in _features()),
    "whisper-decoder": _transcripts,
    "distilgpt2": functools.partial(_tokens, "distilbert/distilgpt2", 64),
    "smollm2": functools.partial(_tokens, recipes.SMOLLM2, 64),
}
