"""The example's language model beside Hugging Face's Llama in PyTorch, from the same start."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from aneext import train

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from train_language_model import VOCABULARY, Size, batches, build

__all__ = ["Size", "batches", "make_trainer", "torch_step"]

LEARNING_RATE = 1e-3
CLIP_NORM = 1.0


def make_trainer(size: Size, device: str, threads: int | None = None) -> train.Trainer:
    optimizer = train.AdamW(LEARNING_RATE)
    return train.Trainer(
        *build(size), optimizer=optimizer, clip_norm=CLIP_NORM, device=device, threads=threads
    )


def torch_step(size: Size, parameters: dict[str, Any]) -> Callable[..., float]:
    """A function that does what `Trainer.step` does."""
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=size.width,
        intermediate_size=size.hidden,
        num_hidden_layers=size.layers,
        num_attention_heads=size.heads,
        rms_norm_eps=1e-5,
        use_cache=False,
    )
    model = transformers.LlamaForCausalLM(config)
    model.load_state_dict({name: torch.from_numpy(array) for name, array in parameters.items()})
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE)

    def step(tokens: Any, targets: Any) -> float:
        optimizer.zero_grad()
        logits = model(torch.from_numpy(tokens)).logits.flatten(0, 1)
        loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(targets).flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
        optimizer.step()
        return loss.item()

    return step
