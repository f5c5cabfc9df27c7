"""Runs versions of a model on samples, and says how far each is from the original."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._errors import InputError
from .._program import Program, compile
from .._source import Samples
from ..graph._arrays import Array
from ..graph._builder import Builder
from ..graph._graph import to_graph


class Trials:
    """All of them run on the CPU, in fp32."""

    def __init__(self, model: Builder, samples: Samples) -> None:
        if not isinstance(samples, list | tuple) or not samples:
            raise InputError("samples must be a list of at least one input, such as [x], or None")
        self._fed = [name for name, port in model.inputs.items() if port.is_fed]
        self._states = [name for name, port in model.inputs.items() if port.ir.is_state]
        self._samples = samples
        self._expected = self._run(model)
        if not any(np.nan_to_num(y).any() for results in self._expected for y in results):
            raise InputError("the samples give only zeros or NaN, which show no error")
        if self.error_of(model) > 0:
            raise InputError("the model is random, so samples cannot show its error; give none")

    def error_of(self, model: Builder) -> float:
        """The relative L2 error, over all samples, of the output or state that is furthest off."""
        pairs = zip(self._run(model), self._expected, strict=True)
        sums = np.sum([list(map(_squares, found, expected)) for found, expected in pairs], 0)
        return max(float(np.sqrt(wrong / max(size, wrong, 1e-300))) for wrong, size in sums)

    def _run(self, model: Builder) -> list[list[Array]]:
        results = []
        with compile(to_graph(model), device="cpu") as program:
            for index, sample in enumerate(self._samples):
                try:
                    results.append(self._run_one(program, self._by_name(sample)))
                except InputError as error:
                    raise InputError(f"samples[{index}]: {error}") from None
        return results

    def _by_name(self, sample: Any) -> dict[str, Any]:
        if isinstance(sample, Mapping):
            return dict(sample)
        arrays = sample if isinstance(sample, tuple) else (sample,)
        if len(arrays) != len(self._fed):
            raise InputError(
                f"the model takes {len(self._fed)} inputs, not {len(arrays)}; "
                "a sample of several is a tuple or a dict"
            )
        return dict(zip(self._fed, arrays, strict=True))

    def _run_one(self, program: Program, inputs: dict[str, Any]) -> list[Array]:
        states = {name: inputs.pop(name) for name in self._states if name in inputs}
        outputs = program.run(inputs)
        if not self._states:
            return list(outputs.values())
        # Only a request shows its states, on which alone a weight may act in one run.
        with program.specialize({name: np.shape(x) for name, x in inputs.items()}) as fixed:
            request = fixed.request()
            tensors = {**request.inputs, **request.states}
            for name, array in (inputs | states).items():
                if np.shape(array) != tensors[name].shape:
                    raise InputError(f"{name!r} has the shape {tensors[name].shape}")
                tensors[name][...] = array
            request.run()
            return [np.array(y) for y in (*request.outputs.values(), *request.states.values())]


def _squares(found: Array, expected: Array) -> tuple[float, float]:
    """The squared lengths of the error and of `expected`. What has no distance is wholly wrong."""
    if found.shape != expected.shape:
        size = float(np.square(expected[np.isfinite(expected)], dtype=np.float64).sum()) or 1.0
        return size, size
    if expected.dtype.kind != "f":
        return float(np.count_nonzero(found != expected)), expected.size
    # A mask, such as -1e9 on a banned token, would hide every error beside it.
    counts = np.isfinite(expected) & (expected > np.float32(-(2**27)))
    right = expected[counts].astype(np.float64)
    wrong, size = float(np.square(found[counts] - right).sum()), float(np.square(right).sum())
    return wrong if np.isfinite(wrong) else size or 1.0, size
