"""Sentence embeddings from an ONNX file as it is published, ranked by likeness to a query.

    pip install onnx huggingface_hub tokenizers
    python examples/embed_sentences.py "a query" "a sentence" "another" ...

The model takes any length, but the engine needs a program for each. Padding every text to one of a
few lengths keeps that number small.
"""

import argparse
from collections.abc import Sequence

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track
from tokenizers import Tokenizer

import aneext

MODEL = "Xenova/all-MiniLM-L6-v2"
BUCKETS = (16, 64, 256)
QUERY = "How do I keep my houseplants alive?"
SENTENCES = [
    "The train to the coast leaves at nine.",
    "Water a fern when the top of its soil feels dry, and keep it out of the midday sun, "
    "which scorches the fronds.",
    "Interest rates rose for the third month running.",
]
STDERR = Console(stderr=True)


class Embedder:
    def __init__(self, model: str = MODEL, device: str = "auto") -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(BUCKETS[-1])
        path = hf_hub_download(model, "onnx/model.onnx")
        any_length = aneext.compile(path, device=device, allow_cpu=True)
        self.programs = {
            length: any_length.specialize(dict.fromkeys(any_length.inputs, (1, length)))
            for length in track(BUCKETS, "Compiling", console=STDERR, transient=True)
        }

    def embed(self, text: str) -> NDArray[np.float32]:
        """A vector of length 1: the mean over the tokens that are not padding."""
        tokens = self.tokenizer.encode(text)
        count = len(tokens)
        length = next(length for length in BUCKETS if length >= count)
        tokens.pad(length)
        feed = {
            "input_ids": [tokens.ids],
            "attention_mask": [tokens.attention_mask],
            "token_type_ids": [tokens.type_ids],
        }
        program = self.programs[length]
        states = program.run({name: feed[name] for name in program.inputs})["last_hidden_state"]
        mean: NDArray[np.float32] = states[0, :count].mean(axis=0)
        return mean / np.linalg.norm(mean)


def rank(embedder: Embedder, query: str, sentences: Sequence[str]) -> list[tuple[float, str]]:
    wanted = embedder.embed(query)
    texts = track(sentences, "Embedding", console=STDERR, transient=True)
    return sorted(((float(embedder.embed(text) @ wanted), text) for text in texts), reverse=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--model", default=MODEL, help="a Hugging Face name")
    parser.add_argument("--device", default="auto", choices=["auto", "ane", "cpu"])
    options = parser.parse_args()
    embedder = Embedder(options.model, options.device)
    for likeness, sentence in rank(embedder, options.query, options.sentences):
        print(f"{likeness:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
