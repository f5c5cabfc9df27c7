"""Counts optimiser steps. A fused one changes a weight and leaves its version as it was."""

from __future__ import annotations

from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.weak import WeakIdKeyDictionary

_counts: Any = WeakIdKeyDictionary()


def steps_of(weight: torch.Tensor) -> int:
    """Since it was first asked about."""
    return int(_counts.setdefault(weight, 0))


def _count(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if (weight.requires_grad or weight.grad is not None) and weight in _counts:
                _counts[weight] += 1


# In a compiled step, Dynamo would trace the counts and compile it again for each.
register_optimizer_step_post_hook(torch.compiler.disable(_count))  # type: ignore[no-untyped-call]
