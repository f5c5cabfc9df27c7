"""SmolLM2 in `transformers` and as GGUF files, and a text for it."""

import functools
import pydoc_data.topics
import re
from pathlib import Path

import numpy as np
import torch
import transformers
import zoo
from huggingface_hub import hf_hub_download

from gguf_files import write_gguf

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def reference():
    return transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)


@functools.cache
def text_tokens():
    """2,000, from Python's manual."""
    text = " ".join(re.sub(r"[*=+|-]{4,}", " ", pydoc_data.topics.topics["objects"]).split())
    text += " " + " ".join(pydoc_data.topics.topics["execmodel"].split())
    return transformers.AutoTokenizer.from_pretrained(NAME)(text)["input_ids"][:2000]


@functools.cache
def text_logits():
    with torch.no_grad():
        return reference()(torch.tensor([text_tokens()])).logits[0].numpy()


def divergence(logits, expected=None):
    """The mean KL divergence in nats; by default, from fp32 over the text."""
    expected = text_logits() if expected is None else expected
    exact, found = (torch.from_numpy(np.asarray(x)).log_softmax(-1) for x in (expected, logits))
    return float((exact.exp() * (exact - found)).sum(-1).mean())


def gguf_file(kind):
    """In F16, or in a kind that llama.cpp quantises from that, such as Q4_K_M."""

    def write(_, path):
        if kind == "F16":
            folder = Path(hf_hub_download(NAME, "tokenizer.json")).parent
            for name in ("tokenizer_config.json", "config.json"):
                hf_hub_download(NAME, name)
            write_gguf(path, reference(), kind, tokenizer_folder=folder)
            return
        import llama_cpp

        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        assert llama_cpp.llama_model_quantize(bytes(gguf_file("F16")), bytes(path), options) == 0

    return zoo.cached("smollm2", kind, "model.gguf", write)
