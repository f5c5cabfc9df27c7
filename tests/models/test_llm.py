"""`aneext.llm` on a real model."""

import pytest
import smollm2
import torch
import transformers

from aneext import _core, llm
from gguf_files import expanded_weights
from language_models import assert_engine_answered, forced_logits, logits_of, lowest_cosine

QUESTIONS = ["Tell me a long story about a lighthouse keeper.", "Now tell it from the gull's view."]


@pytest.fixture(scope="module")
def turns():
    """The messages, the prompt's tokens and the answer's, of each turn in `transformers`."""
    model, tokenizer = smollm2.reference(), transformers.AutoTokenizer.from_pretrained(smollm2.NAME)
    messages, turns = [], []
    for question in QUESTIONS:
        messages = [*messages, {"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        whole = model.generate(torch.tensor([prompt]), max_new_tokens=64, do_sample=False)
        answer = whole[0, len(prompt) :].tolist()
        assert len(answer) == 64
        turns.append((messages, prompt, answer, text := tokenizer.decode(answer)))
        messages = [*messages, {"role": "assistant", "content": text}]
    return turns


@pytest.mark.parametrize("kind", ["name", "F16"])
def test_two_greedy_turns(turns, kind):
    model = llm.load(smollm2.NAME if kind == "name" else smollm2.gguf_file(kind), device="cpu")
    known = 0
    for messages, prompt, answer, text in turns:
        stream = model.chat(messages, 64, temperature=0)
        assert "".join(stream) == text
        assert stream.prefill.tokens == len(prompt) - known
        assert list(model.generate(prompt, 64, temperature=0)) == answer
        known = len(prompt) + 63


def test_top_tokens_under_emulation():
    model = llm.load(smollm2.NAME, emulate="M4")
    found, expected = model.logits(smollm2.text_tokens()), smollm2.text_logits()
    share = (found.argmax(1) == expected.argmax(1)).mean()
    print(f"\nThe top token agrees at {share:.1%} of {len(found)} positions")
    assert len(found) == 2000 and share >= 0.97
    assert_engine_answered(model)


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "Q4_K_M"])
def test_a_quantised_file_matches_its_weights_expanded(kind, monkeypatch):
    pytest.importorskip("llama_cpp", reason="it makes the files; `make bench` installs it")
    path, reference, tokens = smollm2.gguf_file(kind), smollm2.reference(), smollm2.text_tokens()
    reference.load_state_dict(expanded_weights(path, reference))
    expected = logits_of(reference, tokens[:300])
    # Activations of 8 bits add about what weights of 8 bits do.
    assert smollm2.divergence(llm.load(path, device="cpu").logits(tokens[:300]), expected) < 0.005

    monkeypatch.setattr(_core.Module, "with_rounded_activations", lambda module: module)
    model = llm.load(path, device="cpu")
    assert lowest_cosine(model.logits(tokens[:300]), expected) >= 0.999
    assert lowest_cosine(forced_logits(model, tokens[:300], 290), expected[289:]) >= 0.999
