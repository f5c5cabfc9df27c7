"""A model with smaller weights."""

from __future__ import annotations

import sys
from typing import NamedTuple

import numpy as np

from .._core import Module
from .._errors import InputError, warn
from .._program import Program
from .._progress import tracked
from .._source import Samples, SourceLike, read_with_samples, warn_of_lost_options
from .._text import escape
from ..graph._builder import Builder
from ..graph._graph import Graph, to_graph
from ..graph._value import ir_of
from .forms import BITS, Form, encode, objection
from .rewrite import with_forms
from .trials import Trials
from .weights import Weight, Weights, constant_bytes

__all__ = ["compress"]

_FINER = {"int4": "int8", "palette4": "int8", "int8": "float16"}
# Errors of the outputs that are worth no bytes. The engine would round fp32 weights in any case.
_NEGLIGIBLE = {"float16": 0.01, "int8": 0.002, "int4": 0.002, "palette4": 0.002}


class Summary(NamedTuple):
    method: str
    weights: int
    compressed: int
    bytes_before: int  # Of all the model's constants.
    bytes_after: int
    sensitive: list[str]  # The weights that are left at a higher precision.
    error: float | None  # On the samples.

    def __str__(self) -> str:
        before, after = (f"{size / 1e6:.3g} MB" for size in (self.bytes_before, self.bytes_after))
        text = f"{self.method}: {self.compressed} of {self.weights} weights, {before} to {after}"
        if self.error is not None:
            text += f"; the outputs are {self.error:.2%} off on the samples"
        if self.sensitive:
            text += f"; left at higher precision: {_some(self.sensitive)}"
        return text


def compress(source: Program | SourceLike, method: str, samples: Samples | None = None) -> Graph:
    """A graph like the model, with smaller weights. One line on stderr reports the result.

    Args:
        source: A `Program`, or anything that `compile` takes.
        method: "float16"; "int8", with a scale for each channel, or "palette4", with 16 values for
            each group of channels, both of which the engine streams; or "int4", with a scale for
            each block of 32, for the CPU.
        samples: Typical inputs, as for `compile`. The weights to which the outputs are most
            sensitive are left at a higher precision, and the outputs' error is reported.
    """
    if not isinstance(method, str) or method not in BITS:
        raise InputError(f"method must be one of {', '.join(map(repr, BITS))}, not {method!r}")
    if isinstance(source, Program):
        module = source._module()  # noqa: SLF001
    else:
        read, samples = read_with_samples(source, samples)
        module = read.module
    warn_of_lost_options(module)
    graph, summary = compress_module(module, method, samples)
    if sys.stderr is not None:
        print(f"aneext: {summary}", file=sys.stderr)
    return graph


def compress_module(module: Module, method: str, samples: Samples | None) -> tuple[Graph, Summary]:
    model = Builder.from_module(module)
    weights = Weights(model)
    trials = None if samples is None else Trials(model, samples)
    forms: dict[Weight, Form] = {}
    refused: dict[str, list[str]] = {}
    with tracked(weights.all, "Compressing") as each:
        for weight in each:
            form = _smaller_form(weights, weight, method)
            if isinstance(form, Form):
                forms[weight] = form
            elif form:
                refused.setdefault(form, []).append(weight.name)
    for reason, names in refused.items():
        warn(f"not compressed, since {reason}: {_some(names)}")

    sensitive = _most_sensitive(model, weights, forms, trials, method) if trials else []
    for weight in sensitive:
        finer = method in _FINER and _smaller_form(weights, weight, _FINER[method])
        if isinstance(finer, Form):
            forms[weight] = finer
        else:
            del forms[weight]
    result = with_forms(model, weights, forms)
    counts = len(weights.all), sum(form.method == method for form in forms.values())
    error = trials.error_of(result) if trials else None
    names = [weight.name for weight in sensitive]
    module.require_unchanged()
    return to_graph(result), Summary(method, *counts, _size(model), _size(result), names, error)


def _smaller_form(weights: Weights, weight: Weight, method: str) -> Form | str:
    """The form, or else why there is none, if that is worth a warning."""
    # A form that the engine would expand is worth changing even for a larger one.
    must_change = method in ("int8", "palette4") and weights.is_expanded_for_engine(weight)
    if not must_change and 8 * weight.stored_bytes < 1.4 * BITS[method] * weight.size:
        return ""
    array = weights.read(weight)
    if reason := objection(array, method):
        return reason
    # Such a table holds masks or indices, and such a matrix picks or sums: they must stay exact.
    if all(np.array_equal(part, np.rint(part)) for part in (array[:1], array)):
        method = "float16"
        if np.abs(array).max() > 2048 or weight.stored_bytes <= 2 * weight.size:
            return ""
    form = encode(weight, array, method)
    return form if must_change or form.stored_bytes < weight.stored_bytes else ""


def _most_sensitive(
    model: Builder, weights: Weights, forms: dict[Weight, Form], trials: Trials, method: str
) -> list[Weight]:
    """Up to a tenth of the weights: those with a far larger share of the error than of the size."""
    if not forms or trials.error_of(with_forms(model, weights, forms)) < _NEGLIGIBLE[method]:
        return []
    with tracked(list(forms), "Measuring each layer") as each:
        # The errors are about independent, so their squares add up.
        harm = {w: trials.error_of(with_forms(model, weights, {w: forms[w]})) ** 2 for w in each}
    total_harm, total_size = sum(harm.values()), sum(weight.size for weight in forms)
    chosen = [
        weight
        for weight in sorted(harm, key=harm.__getitem__, reverse=True)
        if harm[weight] > total_harm * max(1.5 * weight.size / total_size, 1 / len(forms))
    ]
    return chosen[: max(len(forms) // 10, 1)]


def _size(model: Builder) -> int:
    parameters = [port.initial for port in model.inputs.values() if port.initial is not None]
    return constant_bytes([*parameters, *map(ir_of, model.outputs.values())], model.body.ops)


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return escape(", ".join(names[:5])) + more
