"""Small tokenizers, trained on the spot, in the files that a Hugging Face model has."""

import json
import random
from pathlib import Path

from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

PAD, BOS, EOS = "<|pad|>", "<|im_start|>", "<|im_end|>"
TEMPLATE = (
    "{% for message in messages %}"
    "{{ bos_token + message.role + '\\n' + message.content + eos_token + '\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ bos_token + 'assistant\\n' }}{% endif %}"
)
WORDS = "the quick brown fox jumps over a lazy dog user assistant system Hello world é 日本 42"


def corpus():
    rng = random.Random(0)
    made_up = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 7))) for _ in range(2000)]
    return [WORDS] * 100 + [" ".join(made_up[at : at + 10]) for at in range(0, 2000, 10)]


def byte_level(size=384):
    """As Llama 3's and Qwen's. A plain text starts with BOS."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=[PAD, BOS, EOS],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus(), trainer)
    assert tokenizer.get_vocab_size() == size
    return _with_bos(tokenizer)


def sentencepiece(prefix="always", size=384):
    """`prefix` says which texts get a space: "always" (Llama 2), "first" or "never" (Gemma)."""
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    first = [PAD, BOS, EOS, *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=size, special_tokens=first, show_progress=False)
    trained.train_from_iterator(corpus(), trainer)
    merges = [tuple(pair) for pair in json.loads(trained.to_str())["model"]["merges"]]
    tokenizer = Tokenizer(models.BPE(trained.get_vocab(), merges, byte_fallback=True))
    tokenizer.add_special_tokens([PAD, BOS, EOS])
    if prefix == "always":
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=prefix, split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    strip = [] if prefix == "never" else [decoders.Strip(" ", 1)]
    tokenizer.decoder = decoders.Sequence(steps + strip)
    return _with_bos(tokenizer)


def save(tokenizer, folder, **settings):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    defaults = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "pad_token": PAD,
        "bos_token": BOS,
        "eos_token": EOS,
        "chat_template": TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(defaults | settings))
    return folder


def write_tokenizer(folder, size=384):
    """Byte-level BPE of `size` tokens, 259 or more: 0 pads, 1 is BOS, and 2 ends a turn."""
    return save(byte_level(size), folder)


def _with_bos(tokenizer):
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{BOS} $A", special_tokens=[(BOS, 1)]
    )
    return tokenizer
