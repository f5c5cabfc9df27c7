"""The checks that record, each a group of probes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from ..check import CHECKS, Check, Step
from . import elementwise, products, reductions
from .probe import Probe
from .recording import record

# A probe is a program of its own, so that no other op is fused with it. A group is one process,
# which stays far below the cap on compiles (R47).
GROUPS: dict[str, tuple[str, Callable[[], Iterator[Probe]]]] = {
    "bits-products": ("products with constant weights", products.products),
    "bits-matmuls": ("products of two inputs", products.matmuls),
    "bits-compressed": ("products with compressed weights", products.compressed),
    "bits-convolutions": ("convolutions", products.convolutions),
    "bits-sums": ("sums and means", reductions.sums),
    "bits-pools": ("average pools", reductions.pools),
    "bits-softmax": ("softmaxes", reductions.softmaxes),
    "bits-norms": ("norms", reductions.norms),
    "bits-activations": ("activations", elementwise.activation_tables),
    "bits-functions": ("exponentials, roots and the like", elementwise.function_tables),
    "bits-arithmetic": ("elementwise ops of two operands", elementwise.arithmetic),
    "bits-chains": ("chains of elementwise ops", elementwise.chains),
}


def _steps(probes: Callable[[], Iterator[Probe]]) -> list[Step]:
    return [Step(probe.subject, partial(record, probe)) for probe in probes()]


for _name, (_what, _probes) in GROUPS.items():
    CHECKS[_name] = Check(_name, f"Which bits do {_what} give?", partial(_steps, _probes))
