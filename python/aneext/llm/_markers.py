"""The tokens that mark a chat's turns, which models' files often fail to declare."""

from __future__ import annotations

import re

# A file lists one or two end tokens, where a model may have more. These count if they are control
# tokens: Gemma's "</s>" is HTML.
END_NAMES = {
    *("<|end_of_text|>", "<|eot_id|>", "<|eom_id|>"),  # Llama 3
    *("<|endoftext|>", "<|im_end|>", "<|end|>"),  # Qwen, SmolLM2 and Phi-3
    *("<eos>", "<end_of_turn>"),  # Gemma
    "</s>",  # Llama 2 and Mistral
}
# DeepSeek's have full-width bars.
_MARKER = re.compile(r"<[|\uff5c].*[|\uff5c]>|<(start|end)_of_turn>")


def is_marker(added_token: str) -> bool:
    return _MARKER.fullmatch(added_token) is not None
