"""GPT-2 and Whisper-tiny's decoder, exported with a fixed cache, under emulation."""

import numpy as np
import pytest
import torch
import transformers
from recipes import WHISPER, speech_features

import aneext
from cached_decoders import carrying_request, engine_segments, export, greedy_tokens, pytorch_tokens

GPT2 = "openai-community/gpt2"


def gpt2():
    prompt = transformers.AutoTokenizer.from_pretrained(GPT2)("The lighthouse keeper climbed the")
    return transformers.AutoModelForCausalLM.from_pretrained(GPT2), prompt.input_ids, None


def whisper():
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    prompt = transformers.AutoTokenizer.from_pretrained(WHISPER).convert_tokens_to_ids(
        ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    )
    with torch.no_grad():
        return model, prompt, model.model.encoder(speech_features()).last_hidden_state


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize(("load", "count"), [(gpt2, 20), (whisper, 11)])
def test_the_engine_gives_the_tokens_of_pytorch(load, count, dynamo, tmp_path):
    """One program takes the prompt as a chunk, and another goes on in the same caches."""
    model, prompt, audio = load()
    expected = pytorch_tokens(model, prompt, count, audio)
    requests = []
    for tokens in (len(prompt) - 1, 1):
        path = tmp_path / f"{tokens}.onnx"
        export(model, path, length=64, tokens=tokens, audio=audio, dynamo=dynamo)
        program = aneext.compile(path, emulate="M4")
        assert engine_segments(program) == 1
        requests.append((program, carrying_request(program)))
        if audio is not None:
            requests[-1][1].inputs["audio"][...] = audio.numpy()

    (_, prefill), (_, decode) = requests
    prefill.inputs["ids"][...] = prompt[:-1]
    prefill.run()
    for name, cache in prefill.states.items():
        decode.states[name][...] = np.asarray(cache)
    assert greedy_tokens(decode, prompt, count, start=len(prompt) - 1) == expected
    assert [program.stats.cpu_runs for program, _ in requests] == [0, 0]
