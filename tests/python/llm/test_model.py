"""`chat`, `generate`, and what they refuse."""

import concurrent.futures
import subprocess
import sys

import numpy as np
import pytest
import transformers

import aneext
from aneext import llm
from aneext.llm._runner import Runner
from gguf_files import write_gguf
from language_models import greedy_tokens, seeded_tokens

TOKENS = seeded_tokens(40)
QUESTION = [{"role": "user", "content": "Hello world"}]


@pytest.fixture
def loaded(saved):
    return llm.load(saved("mistral")[1], context=128, device="cpu")


def test_a_chat_is_that_of_transformers(saved, loaded, tmp_path):
    model, folder = saved("mistral")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True)["input_ids"]
    expected = tokenizer.decode(greedy_tokens(model, prompt, 12), skip_special_tokens=True)
    assert "".join(loaded.chat(QUESTION, 12, temperature=0)) == expected
    path = write_gguf(tmp_path / "model.gguf", model, "F32", tokenizer_folder=folder)
    assert "".join(llm.load(path, device="cpu").chat("Hello world", 12, 0)) == expected
    misnamed = path.rename(tmp_path / "model.safetensors")
    assert "".join(llm.load(misnamed, device="cpu").chat("Hello world", 12, 0)) == expected


def test_a_second_turn_reads_only_its_new_tokens(loaded):
    answer = list(loaded.generate(TOKENS, 5, temperature=0))
    stream = loaded.generate([*TOKENS, *answer, 7, 8, 9], 1)
    list(stream)
    assert stream.prefill.tokens == 4


def test_a_seed_repeats_the_draws(loaded):
    first, again, other = (list(loaded.generate(TOKENS, 20, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other


def test_the_reasons_that_an_answer_ends(saved, loaded):
    stream = loaded.generate("the quick", 12, temperature=0)
    assert stream.finish_reason is None
    text = "".join(stream)
    assert stream.finish_reason == "length"
    stream = loaded.generate("the quick", 12, temperature=0, stop=text[5:8])
    assert ("".join(stream), stream.finish_reason) == (text.partition(text[5:8])[0], "stop")

    stream = llm.load(saved("mistral")[1], context=44, device="cpu").generate(TOKENS, seed=0)
    with pytest.warns(RuntimeWarning, match="the context of 44 tokens is full"):
        assert len(list(stream)) == 4
    assert stream.finish_reason == "context"


def test_streams_may_be_dropped_and_interleaved(loaded):
    prompts = [TOKENS, TOKENS[:30], TOKENS[::-1]]
    expected = [list(loaded.generate(prompt, 8, seed=0)) for prompt in prompts]
    next(loaded.generate(TOKENS[:35]))
    in_turn = zip(*(loaded.generate(prompt, 8, seed=0) for prompt in prompts), strict=True)
    assert list(map(list, zip(*in_turn, strict=True))) == expected
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert (
            list(pool.map(lambda ids: list(loaded.generate(ids, 8, seed=0)), prompts)) == expected
        )


def test_ctrl_c_in_a_run_leaves_the_model_usable(loaded, monkeypatch):
    expected = list(loaded.generate(TOKENS, 8, seed=0))
    run_body = Runner.run_body

    def interrupted(*arguments):
        run_body(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Runner, "run_body", interrupted)
        next(loaded.generate([*TOKENS[:10], 5, 5, 5]))
    assert list(loaded.generate(TOKENS, 8, seed=0)) == expected


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ([], {}, "has no tokens"),
        ([[1, 2]], {}, "one flat sequence"),
        ([1.5], {}, "one flat sequence"),
        ([1, 384], {}, "384, at position 1, is outside the model's vocabulary"),
        (np.array([-1]), {}, "outside the model's vocabulary"),
        ([3] * 128, {}, "128 tokens, and the context holds 128 with the answer"),
        ([3], {"stop": "a"}, "need a prompt of text"),
        ("a", {"max_tokens": -1}, "max_tokens must be"),
        ("a", {"temperature": float("nan")}, "temperature must be"),
        ("a", {"top_p": 0}, "top_p must be"),
        ("a", {"top_k": 0.5}, "top_k must be"),
        ("a", {"seed": "1"}, "seed must be"),
    ],
)
def test_bad_arguments_raise_at_the_call(loaded, prompt, options, message):
    with pytest.raises(aneext.InputError, match=message):
        loaded.generate(prompt, **options)


@pytest.mark.parametrize(
    "options",
    [{"context": 0}, {"compress": "q4"}, {"device": "gpu"}, {"emulate": "M0"}, {"threads": -1}],
)
def test_bad_options_raise_before_the_model_is_sought(options):
    with pytest.raises(aneext.InputError):
        llm.load("/no/such/model", **options)


def test_a_closed_model_raises(loaded):
    with loaded:
        stream = loaded.generate(TOKENS)
        next(stream)
    with pytest.raises(aneext.Error, match="closed"):
        next(stream)


def test_it_needs_no_pytorch(saved):
    code = """import sys, aneext
sys.modules["torch"] = sys.modules["transformers"] = None
print(len(list(aneext.llm.load(sys.argv[1], compress="int8", device="cpu").chat("Hi", 9, 0))))"""
    assert int(subprocess.check_output([sys.executable, "-c", code, saved("qwen2")[1]])) > 0
