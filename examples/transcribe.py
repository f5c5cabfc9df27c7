"""Live transcription with Whisper. It reads 16-bit mono audio at 16 kHz from its standard input.

pip install torch transformers
sox -q -d -r 16000 -c 1 -b 16 -t raw - | python examples/transcribe.py
"""

import argparse
import sys
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch.nn.functional import scaled_dot_product_attention as attend

import aneext

MODEL = "openai/whisper-tiny"
RATE, SECONDS_PER_UPDATE, WINDOW_SECONDS, TOKENS = 16000, 2, 30, 224


def heads(x: torch.Tensor) -> torch.Tensor:
    return x.unflatten(-1, (-1, 64)).transpose(1, 2)


class Encoder(torch.nn.Module):
    """Gives the keys and values of the audio, which every token reads."""

    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.whisper = whisper

    def forward(self, features: torch.Tensor) -> dict[str, list[torch.Tensor]]:
        audio = self.whisper.encoder(features).last_hidden_state
        layers = [layer.encoder_attn for layer in self.whisper.decoder.layers]
        return {"audio": [heads(f(audio)) for a in layers for f in (a.k_proj, a.v_proj)]}


class Decoder(torch.nn.Module):
    """One token. The buffers that it changes become the program's states."""

    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.decoder = whisper.decoder
        for index in range(2 * len(self.decoder.layers)):
            self.register_buffer(
                f"cache{index}", heads(torch.zeros(1, TOKENS, whisper.config.d_model)).clone()
            )

    def forward(
        self, token: torch.Tensor, position: torch.Tensor, audio: list[torch.Tensor]
    ) -> Any:
        x = (self.decoder.embed_tokens(token) + self.decoder.embed_positions.weight[position])[None]
        seen = torch.arange(TOKENS) <= position[:, None]
        for index, layer in enumerate(self.decoder.layers):
            own, cross, h = layer.self_attn, layer.encoder_attn, layer.self_attn_layer_norm(x)
            past = [
                self.get_buffer(f"cache{2 * index + side}").index_copy_(2, position, heads(f(h)))
                for side, f in enumerate((own.k_proj, own.v_proj))
            ]
            y = attend(heads(own.q_proj(h)), *past, seen)
            x = x + own.out_proj(y.transpose(1, 2).flatten(2))
            query = heads(cross.q_proj(layer.encoder_attn_layer_norm(x)))
            y = attend(query, *audio[2 * index : 2 * index + 2])
            x = x + cross.out_proj(y.transpose(1, 2).flatten(2))
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        return self.decoder.layer_norm(x)[0] @ self.decoder.embed_tokens.weight.T


class Transcriber:
    def __init__(self, name: str = MODEL, **options: Any) -> None:
        self.processor = transformers.AutoProcessor.from_pretrained(name)
        self.processor.tokenizer.set_prefix_tokens(language="en", task="transcribe")
        self.settings = transformers.GenerationConfig.from_pretrained(name)
        whisper = transformers.WhisperModel.from_pretrained(name).float()
        # Zeros give the shapes. The first real audio then shows the ranges.
        features = torch.zeros(1, whisper.config.num_mel_bins, 3000)
        self.encoder = aneext.compile(Encoder(whisper), samples=[features], **options)
        audio = [torch.zeros(spec.shape) for spec in self.encoder.outputs.values()]
        zero = torch.zeros(1, dtype=torch.int64)
        self.decoder = aneext.compile(Decoder(whisper), samples=[(zero, zero, audio)], **options)
        self.step = self.decoder.request()

    def __call__(self, wave: NDArray[Any]) -> str:
        features = self.processor(wave, sampling_rate=RATE, return_tensors="np").input_features
        for name, array in self.encoder.run({"features": features}).items():
            self.step.inputs[name][...] = array
        tokens = list(self.processor.tokenizer.prefix_tokens)
        for position in range(TOKENS):
            self.step.inputs["token"][...] = tokens[position]
            self.step.inputs["position"][...] = position
            self.step.run()
            if position == len(tokens) - 1:
                logits = np.array(self.step.outputs["output"])[0]
                logits[self.settings.suppress_tokens] = -np.inf
                tokens.append(int(logits.argmax()))
                if tokens[-1] == self.settings.eos_token_id:
                    break
        return str(self.processor.decode(tokens, skip_special_tokens=True)).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default=MODEL, help="a Hugging Face name")
    parser.add_argument("--device", default="auto", choices=["auto", "ane", "cpu"])
    options = parser.parse_args()
    transcribe = Transcriber(options.model, device=options.device, allow_cpu=True)
    heard = b""
    while chunk := sys.stdin.buffer.read(2 * RATE * SECONDS_PER_UPDATE):
        heard = (heard if len(heard) < 2 * RATE * WINDOW_SECONDS else b"") + chunk
        print(transcribe(np.frombuffer(heard, "<i2", len(heard) // 2) / 32768), flush=True)


if __name__ == "__main__":
    main()
