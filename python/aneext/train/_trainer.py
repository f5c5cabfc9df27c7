"""`Trainer`, which takes a graph through its steps."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._devices import is_available
from .._errors import Error, InputError
from .._program import Program, Segment, compile
from ..graph import Graph, Value
from ..graph._arrays import Array, from_constant
from ..graph._builder import Builder
from ..graph._graph import to_builder, to_graph
from ..graph._value import builder_of
from . import _checkpoint
from ._gradient import Parameters, parameter_names
from ._migration import MIGRATIONS, Migration
from ._optimizers import AdamW, Optimizer, require_count, require_number
from ._passes import Passes
from ._rebuild import extract, specialize, with_parameters
from ._scaling import LossScale, grew_by
from ._weights import ACCUMULATED, MASTER, Sizes, Weights

# Each shape of batch is a program of its own, out of about 126 for the whole engine.
_KEPT_SHAPES = 8


class Trainer:
    """Minimises `loss` over the parameters of `graph`. For one thread at a time.

    Args:
        optimizer: `SGD`, `Adam` or, by default, `AdamW`.
        device: As for `compile`; but lookups and the optimiser always run on the CPU.
        parameters: Those to train, or their names; by default, all.
        clip_norm: Scales the gradients down to this norm, taken over all of them together.
        accumulate: Updates the weights once in this many steps, from their mean gradient.
        emulate: As for `compile`.
        threads: As for `compile`.
    """

    __module__ = "aneext.train"

    def __init__(
        self,
        graph: Graph,
        loss: Value,
        *,
        optimizer: Optimizer | None = None,
        device: str = "auto",
        parameters: Parameters = None,
        clip_norm: float | None = None,
        accumulate: int = 1,
        emulate: str | None = None,
        threads: int | None = None,
    ) -> None:
        names = parameter_names(loss, parameters)
        optimizer = AdamW() if optimizer is None else optimizer
        model = builder_of(loss)
        if not isinstance(graph, Graph) or model is not to_builder(graph):
            raise InputError("the loss belongs to another graph")
        weights = {k: port.initial for k, port in model.inputs.items() if port.initial is not None}
        if plain := [name for name in names if name not in weights]:
            raise InputError(f"{plain[0]!r} is an input; only a Graph.parameter can be trained")
        if not isinstance(optimizer, Optimizer):
            raise InputError(f"the optimizer must be SGD(), Adam() or AdamW(), not {optimizer!r}")
        self._clip_norm = math.inf if clip_norm is None else require_number("clip_norm", clip_norm)
        if self._clip_norm == 0:
            raise InputError("clip_norm=0 would stop all learning; None turns clipping off")
        self._accumulate = require_count("accumulate", accumulate)
        self._optimizer = optimizer
        self._options: dict[str, Any] = {
            "device": device,
            "allow_cpu": True,
            "emulate": emulate,
            "threads": threads,
        }

        self._migration = MIGRATIONS.get(model, Migration())
        self._model = extract(model, model.outputs, names) if model.outputs else None
        self._objective = with_parameters(extract(model, {"loss": loss}, names), {}, names)
        ports = self._objective.inputs
        self._batch = {name: tuple(port.ir.shape) for name, port in ports.items() if port.is_fed}
        self._ignored = model.inputs.keys() - weights.keys() - ports.keys()
        initial = {name: np.asarray(from_constant(weights[name])) for name in names}
        self._weights = Weights(initial, optimizer, accumulate > 1, threads)
        if accumulate > 1:
            self._measure_total = self._weights.measurer(self._weights.tensors[ACCUMULATED])
            self._update_from_total = self._weights.updater(self._weights.tensors[ACCUMULATED])

        on_engine = emulate is not None or device == "ane" or (device == "auto" and is_available())
        self._dtype = "float16" if on_engine else "float32"
        self._scale = LossScale() if on_engine or _has_fp16(self._objective) else None
        self._steps = 0
        self._version = 0  # Of the weights.
        self._passes: dict[tuple[tuple[int, ...], ...], Passes] = {}
        self._predictor: tuple[Program, int] | None = None
        self._closed = False
        if all(-1 not in shape for shape in self._batch.values()):
            self._passes_for(tuple(self._batch.values()))
        else:
            # With free dimensions this loads nothing, but it refuses wrong options now.
            compile(to_graph(self._objective), **self._options).close()

    @property
    def steps(self) -> int:
        """The steps taken so far, those before a checkpoint included."""
        return self._steps

    @property
    def loss_scale(self) -> float:
        """What the gradients are multiplied by, so that fp16 can hold them; 1 if all is fp32."""
        return 1.0 if self._scale is None else self._scale.value

    @property
    def placement(self) -> list[Segment]:
        """Where the forward and backward passes of the latest step ran, and why."""
        return next(reversed(self._passes.values())).program.placement if self._passes else []

    @property
    def parameters(self) -> dict[str, Array]:
        """A copy of the trained weights, in fp32, as `Program.set_parameters` takes them."""
        return {name: view.copy() for name, view in self._weights.views(MASTER).items()}

    def step(self, /, **batch: ArrayLike) -> float:
        """Learn from one batch, given by input name, and return its loss before the update."""
        arrays = self._checked(batch)
        passes = self._passes_for(tuple(array.shape for array in arrays.values()))
        updates = self._steps // self._accumulate
        self._optimizer._rate(updates)  # A schedule that fails must do so before anything changes.
        passes.load(arrays, self._version)
        loss, scale, norm = self._differentiate(passes)
        updating = (self._steps + 1) % self._accumulate == 0
        self._version += updating  # Beforehand, so that Ctrl-C leaves no stale copy in use.
        if self._accumulate == 1:
            passes.update(self._clipping(norm / scale) / scale, updates)
        else:
            passes.accumulate(1 / scale / self._accumulate)
            if updating:
                self._update_from_total(self._clipping(self._measure_total().norm), updates)
                for total in self._weights.views(ACCUMULATED).values():
                    total.fill(0)
        self._steps += 1
        return loss

    def predict(self, /, **inputs: ArrayLike) -> Any:
        """The graph's outputs with the present weights, as calling a `Program` gives them."""
        self._require_open()
        if self._predictor is None:
            self._predictor = compile(self.export(swappable=True), **self._options), self._version
        program, version = self._predictor
        if version != self._version:
            program.set_parameters(self._weights.views(MASTER))
            self._predictor = program, self._version
        unread = (self._batch.keys() | self._ignored) - program.inputs.keys()
        return program(**{name: value for name, value in inputs.items() if name not in unread})

    def export(self, *, swappable: bool = False) -> Graph:
        """The graph's outputs, with the trained weights as constants, or else as parameters.

        Inputs that only the loss reads are left out.
        """
        if self._model is None:
            raise InputError("the graph had no output when the trainer was made")
        trained = self._weights.views(MASTER)
        return to_graph(with_parameters(self._model, trained, trained if swappable else ()))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint. If this is interrupted, an earlier one at `path` stays whole."""
        scale = None if self._scale is None else dataclasses.asdict(self._scale)
        progress = {"steps": self._steps, "accumulate": self._accumulate, "loss_scale": scale}
        _checkpoint.write(Path(path), self._stored(), progress)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Go on from a checkpoint of the same model, optimiser and accumulation."""
        stored = self._stored()
        tensors, progress = _checkpoint.read(Path(path), stored, self._migration)
        steps, scale = progress.get("steps"), progress.get("loss_scale") or {}
        if progress.get("accumulate") != self._accumulate:
            raise InputError(f"the checkpoint needs accumulate={progress.get('accumulate')}")
        try:
            restored = LossScale(**{k: require_number(k, v) for k, v in scale.items()})  # type: ignore[arg-type]
            if not isinstance(steps, int) or steps < 0 or restored.value == 0:
                raise ValueError(progress)
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"the checkpoint {os.fspath(path)!r} is damaged: {error}") from None
        for name, view in stored.items():
            view[...] = tensors[name]
        self._steps, self._scale = steps, None if self._scale is None else restored
        self._version += 1

    def close(self) -> None:
        """Unload the programs. The weights can still be read, exported and saved."""
        self._closed = True
        while self._passes:
            self._passes.popitem()[1].program.close()
        if self._predictor is not None:
            self._predictor[0].close()
        self._weights.close()

    def __enter__(self) -> Trainer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_open(self) -> None:
        if self._closed:
            raise Error("the trainer is closed")

    def _checked(self, batch: Mapping[str, ArrayLike]) -> dict[str, Array]:
        self._require_open()
        if batch.keys() - self._ignored != self._batch.keys():
            raise InputError(f"a batch has the inputs {list(self._batch)}, not {list(batch)}")
        arrays = {}
        for name in self._batch:
            try:
                arrays[name] = np.asarray(batch[name])
            except ValueError as error:
                raise InputError(f"input {name!r} is no array: {error}") from None
        return arrays

    def _passes_for(self, shapes: tuple[tuple[int, ...], ...]) -> Passes:
        passes = self._passes.pop(shapes, None)
        if passes is None:
            named = dict(zip(self._batch, shapes, strict=True))
            graph = specialize(self._objective.to_module(), named)
            if len(self._passes) == _KEPT_SHAPES:
                self._passes.pop(next(iter(self._passes))).program.close()
            passes = Passes(graph, self._weights, self._dtype, self._options)
        self._passes[shapes] = passes
        return passes

    def _differentiate(self, passes: Passes) -> tuple[float, float, float]:
        """The loss, the scale of its gradients, and their norm. An overflow costs no batch."""
        scale = self._scale and dataclasses.replace(self._scale)
        loss, sizes = self._run_within_range(passes, scale)
        # The engine's products lose small terms, so the first step finds the scale that fits.
        factor = 1.0 if scale is None else scale.growth(sizes.peak, self._steps == 0)
        while scale is not None and factor > 1:
            loss, grown = passes.run(scale.value * factor), passes.measure()
            if math.isfinite(loss) and scale.accepts(grown.peak) and grew_by(factor, sizes, grown):
                scale.value, sizes = scale.value * factor, grown
                break
            if (factor := factor / 2) == 1:
                loss, sizes = self._run_within_range(passes, scale)
        self._scale = scale
        return loss, self.loss_scale, sizes.norm

    def _run_within_range(self, passes: Passes, scale: LossScale | None) -> tuple[float, Sizes]:
        while True:
            loss, sizes = passes.run(1.0 if scale is None else scale.value), passes.measure()
            if math.isfinite(loss + sizes.norm) and (scale is None or scale.accepts(sizes.peak)):
                return loss, sizes
            if not math.isfinite(loss) or scale is None or not scale.shrink():
                culprit = "its gradients overflow" if math.isfinite(loss) else f"its loss is {loss}"
                raise Error(
                    f"step {self._steps + 1} changed nothing, because {culprit}; "
                    "check the batch, or lower the learning rate"
                )

    def _clipping(self, norm: float) -> float:
        return min(self._clip_norm / (norm + 1e-6), 1.0)

    def _stored(self) -> dict[str, Array]:
        views = self._weights.views
        return {f"{r}/{k}": view for r in self._weights.tensors for k, view in views(r).items()}


def _has_fp16(graph: Builder) -> bool:
    return any(result.dtype == "float16" for op in graph.body.ops for result in op.results)
