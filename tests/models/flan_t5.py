"""google/flan-t5-small, whose residual stream overflows fp16, against PyTorch."""

import numpy as np
import zoo

import aneext

PROMPTS = [
    "Translate English to German: The house is wonderful.",
    "Translate English to French: Where is the railway station?",
    "What is the capital of France?",
    "Answer yes or no: can a fish ride a bicycle?",
    "Is this review positive or negative? The soup was cold and the waiter was rude.",
    "Summarize: The storm closed the harbour for three days, and no ferry could leave the island.",
    "What colour is a ripe banana?",
    "Question: Anna has a cat and Ben has a dog. Who has a dog? Answer:",
    "Complete the sentence: The sun rises in the",
    "Which is an animal: a chair, a horse or a spoon?",
    "Correct the grammar: She go to school every days.",
    "What is the topic of this headline? Home team wins the cup final after extra time.",
]
SAMPLE_PROMPTS = [
    "Translate English to Spanish: I would like a glass of water.",
    "Who wrote the play Hamlet?",
    "Summarize: Prices rose again in March, and the bank said that it may raise its rates in June.",
    "Does the first sentence imply the second? A man is cooking rice. A man is in a kitchen.",
]
END = 1  # The token that ends an answer. Token 0 starts one, and pads it.


def _rows(prompts):
    arrays = zoo.answers(prompts)
    return [{key: x[i : i + 1] for key, x in arrays.items()} for i in range(len(prompts))]


def encoder_inputs(prompts):
    return [{key: row[key] for key in ("input_ids", "attention_mask")} for row in _rows(prompts)]


def decoder_inputs(prompts):
    """With PyTorch's states and whole answers."""
    return [
        {
            "input_ids": row["answers"],
            "states": row["states"],
            "attention_mask": row["attention_mask"],
        }
        for row in _rows(prompts)
    ]


def compile_encoder(*, sampled=False, **options):
    if sampled:
        options["samples"] = encoder_inputs(SAMPLE_PROMPTS)
    return aneext.compile(zoo.onnx("flan-t5-encoder"), **options)


def compile_decoder(*, sampled=False, **options):
    if sampled:
        options["samples"] = decoder_inputs(SAMPLE_PROMPTS)
    return aneext.compile(zoo.onnx("flan-t5-decoder"), **options)


def worst_cosine(encoder):
    """Of any token of any prompt, padding included. A state of zeros gives 0."""
    cosines = []
    for row in _rows(PROMPTS):
        got = encoder(row["input_ids"], row["attention_mask"]).astype(np.float64)
        norms = np.linalg.norm(got, axis=-1) * np.linalg.norm(row["states"], axis=-1)
        cosines.append((got * row["states"]).sum(axis=-1) / np.maximum(norms, 1e-30))
    return np.min(cosines)


def right_answers(encoder, decoder):
    """How many prompts get PyTorch's greedy answer.

    The decoder is causal, so it gives that answer if, fed the answer, it predicts each next token.
    """
    count = 0
    for row in _rows(PROMPTS):
        states = encoder(row["input_ids"], row["attention_mask"])
        predicted = decoder(row["answers"], states, row["attention_mask"])[0].argmax(axis=-1)
        answer = row["answers"][0, 1:].tolist()
        length = answer.index(END) + 1 if END in answer else len(answer)
        count += predicted[:length].tolist() == answer[:length]
    return count
