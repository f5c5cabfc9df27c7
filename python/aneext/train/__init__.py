"""Training and fine-tuning. Weights are inputs of the compiled programs, so nothing recompiles."""

from ._finetune import adapt, weight_shapes
from ._gradient import grad
from ._losses import cross_entropy, mse
from ._optimizers import SGD, Adam, AdamW, cosine_schedule
from ._trainer import Trainer

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Trainer",
    "adapt",
    "cosine_schedule",
    "cross_entropy",
    "grad",
    "mse",
    "weight_shapes",
]
