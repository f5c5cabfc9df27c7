"""The cache, and the devices that share it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aneext
from aneext import llm
from language_models import (
    assert_engine_answered,
    forced_logits,
    logits_of,
    lowest_cosine,
    seeded_model,
    seeded_tokens,
)

TOKENS = seeded_tokens(530)


def address(tensor):
    return np.asarray(tensor).ctypes.data


@pytest.mark.parametrize("family", ["llama-biased", "gemma3"])
def test_the_engine_fills_the_cache_that_the_cpu_decodes_from(saved, double, family):
    folder = saved(family)[1]
    loaded = llm.load(folder)
    expected = llm.load(folder, device="cpu").logits(TOKENS[:160])[149:]
    assert lowest_cosine(forced_logits(loaded, TOKENS[:160], 150), expected) >= 0.999
    assert_engine_answered(loaded)

    session = loaded._session
    bodies = [runner.body._bound for runner in (session.prefill, session.decoding)]
    (prefill,), (step,) = (bound.values() for bound in bodies)
    assert (prefill.program.device, step.program.device) == ("ane", "cpu")
    for name, tensor in session.cache.tensors.items():
        places = {address(bound.request.states[name]) for bound in (prefill, step)}
        assert places == {address(tensor)}


@pytest.mark.parametrize(("asked", "decoding"), [("auto", "cpu"), ("ane", "simulated ane")])
def test_each_part_is_labelled_with_its_device(saved, double, asked, decoding):
    loaded = llm.load(saved("llama")[1], device=asked)
    stream = loaded.generate(TOKENS[:9], 4, temperature=0)
    assert len(list(stream)) == 4
    assert (stream.prefill.tokens, stream.prefill.device) == (9, "simulated ane")
    assert (stream.decoding.tokens, stream.decoding.device) == (3, decoding)
    assert_engine_answered(loaded)


@pytest.mark.parametrize("emulate", [None, "M4"])
def test_the_cache_grows_with_the_text(saved, emulate):
    model, folder = saved("qwen3")
    loaded = llm.load(folder, context=600, device="auto" if emulate else "cpu", emulate=emulate)
    cache, expected = loaded._session.cache, logits_of(model, TOKENS)
    assert lowest_cosine(forced_logits(loaded, TOKENS[:512], 510), expected[509:512]) >= 0.999
    assert cache.capacity == 512
    assert loaded._session.predict(np.array(TOKENS[:513], np.int32)).read == 1
    assert cache.capacity == 608
    assert lowest_cosine(forced_logits(loaded, TOKENS, 528), expected[527:]) >= 0.999


def test_the_last_chunk_of_a_full_cache_overlaps(saved):
    model, folder = saved("mistral")
    loaded = llm.load(folder, context=160, emulate="M4")
    assert lowest_cosine(loaded.logits(TOKENS[:160]), logits_of(model, TOKENS[:160])) >= 0.999
    assert_engine_answered(loaded)


def test_no_answer_depends_on_the_texts_before_it(saved):
    model, folder = saved("gemma3")
    loaded = llm.load(folder, context=64, device="cpu")
    edit = st.tuples(st.integers(0, 40), st.lists(st.integers(3, 6), min_size=1, max_size=20))

    @settings(max_examples=10, deadline=None, derandomize=True)
    @given(st.lists(edit, min_size=1, max_size=4))
    def check(edits):
        tokens = TOKENS[:40]
        for kept, more in edits:
            tokens = tokens[:kept] + more
            found = forced_logits(loaded, tokens, len(tokens))
            assert lowest_cosine(found, logits_of(model, tokens)[-1:]) >= 0.9999

    check()


def test_keys_past_fp16_are_an_error_that_leaves_the_model_usable(tmp_path):
    model = seeded_model("mistral")
    model.model.embed_tokens.weight.data[:, 0] = 0
    model.model.embed_tokens.weight.data[5, 0] = 1
    model.model.layers[0].self_attn.k_proj.weight.data[:, 0] = 3e4
    model.save_pretrained(tmp_path)
    loaded = llm.load(tmp_path, device="cpu")
    with pytest.raises(aneext.Error, match="logits are not finite"):
        loaded.logits([3, 4, 5, 6])
    with pytest.raises(aneext.Error, match="past the range of fp16"):
        list(loaded.generate([3, 4, 5]))
    assert lowest_cosine(loaded.logits([3, 4, 6]), logits_of(model, [3, 4, 6])) >= 0.9999
