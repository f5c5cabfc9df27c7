"""The forward and backward passes for one shape of batch, compiled as one program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._errors import CompileError, InputError
from .._program import compile
from ..graph._arrays import Array, convert
from ..graph._builder import Builder
from ..graph._graph import to_graph
from ..graph._linker import free_name
from ._gradient import add_gradients
from ._weights import MASTER, Weights


class Passes:
    """In fp32 it reads the master weights in place; in fp16 it has copies, in surfaces."""

    def __init__(
        self, graph: Builder, weights: Weights, dtype: str, options: dict[str, Any]
    ) -> None:
        """`graph` is specialised, and has the loss as its one output. It is used up."""
        (loss,) = graph.outputs.values()
        self._scale_name = free_name("loss scale", graph.inputs)
        seed = graph.input(self._scale_name, (), loss.dtype)
        gradients = add_gradients(graph, seed, weights.names)
        graph.outputs = {"loss": loss, **{str(i): value for i, value in enumerate(gradients)}}
        graph.inputs = {name: port._replace(initial=None) for name, port in graph.inputs.items()}
        # The loss scale finds its level by overflowing.
        self.program = compile(to_graph(graph), io_dtype=dtype, guard=False, **options)

        in_place = dict(zip(weights.names, weights.tensors[MASTER], strict=True))
        self._request = self.program.request(bind=in_place if dtype == "float32" else None)
        self._weights = weights
        self._loss, *self._gradients = self._request.outputs.values()
        copies = [self._request.inputs[name] for name in weights.names]
        self._publish = None if dtype == "float32" else weights.publisher(copies)
        self._published = -1
        self.measure = weights.measurer(self._gradients)

    @functools.cached_property
    def accumulate(self) -> Callable[[float], None]:
        return self._weights.accumulator(self._gradients)

    @functools.cached_property
    def update(self) -> Callable[[float, int], None]:
        return self._weights.updater(self._gradients)

    def load(self, batch: Mapping[str, Array], weights_version: int) -> None:
        for name, array in batch.items():
            port = self._request.inputs[name]
            try:
                port[...] = convert(array, port.dtype.name)
            except CompileError as error:
                raise InputError(f"input {name!r}: {error}".replace("constant", "value")) from None
        if self._publish is not None and self._published != weights_version:
            self._publish()
            self._published = weights_version

    def run(self, scale: float) -> float:
        """Give the loss, and leave its gradients, times `scale`, in place."""
        self._request.inputs[self._scale_name][...] = scale
        self._request.reset()  # A batch that runs again must find the same states.
        self._request.run()
        return float(np.asarray(self._loss).item())
