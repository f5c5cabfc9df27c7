"""coremltools' `MLState`, over a `Request`."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core import Request, Tensor
from .._errors import InputError
from .._program import Program, TensorSpec
from ._features import as_array, widened

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


class MLState:
    """The states of a model between predictions, zero at first. From `MLModel.make_state`."""

    def __init__(self, specs: list[TensorSpec]) -> None:
        self._tensors = {spec.name: Tensor(spec.shape, spec.dtype, "cpu") for spec in specs}
        self._lock = threading.Lock()
        self._request: Request | None = None
        self._suits: tuple[Program, dict[str, tuple[int, ...]]] | None = None

    def read_state(self, name: str) -> NDArray[Any]:
        """A copy."""
        with self._lock:
            return widened(np.array(self._tensor(name)))

    def write_state(self, name: str, value: ArrayLike) -> None:
        array = as_array(value, f"state {name!r}")
        with self._lock:
            tensor = self._tensor(name)
            # A value that does not fit must leave the state as it was.
            tensor[...] = fitted(array, tensor.shape, tensor.dtype, f"state {name!r}")

    def _tensor(self, name: str) -> Tensor:
        if name not in self._tensors:
            raise InputError(f"there is no state {name!r} among {list(self._tensors)}")
        return self._tensors[name]

    def _run(self, program: Program, feed: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        shapes = {name: array.shape for name, array in feed.items()}
        with self._lock:
            if self._request is None or self._suits != (program, shapes):
                self._request, self._suits = self._move_to(program, shapes), (program, shapes)
            for name, array in feed.items():
                _write(self._request.inputs[name], array, f"input {name!r}")
            self._request.run()
            return {name: np.array(tensor) for name, tensor in self._request.outputs.items()}

    def _move_to(self, program: Program, shapes: Mapping[str, tuple[int, ...]]) -> Request:
        """A request for other shapes, or another function. Each may lay a state out its own way."""
        free = [spec for spec in program.inputs.values() if None in spec.shape]
        request = program.request(bind={s.name: np.zeros(shapes[s.name], s.dtype) for s in free})
        for name, tensor in request.states.items():
            _write(tensor, np.asarray(self._tensor(name)), f"state {name!r}")
        self._tensors.update(request.states)
        return request


def run_with(
    state: MLState, program: Program, feed: Mapping[str, NDArray[Any]]
) -> dict[str, NDArray[Any]]:
    return state._run(program, feed)  # noqa: SLF001


def fitted(array: NDArray[Any], shape: tuple[int, ...], dtype: Any, subject: str) -> NDArray[Any]:
    """`array` as a port of that shape and type would take it, or else the port's error."""
    tensor = Tensor(shape, dtype, "cpu")
    _write(tensor, array, subject)
    return np.asarray(tensor)


def _write(tensor: Tensor, array: NDArray[Any], subject: str) -> None:
    if array.shape != tensor.shape:  # An assignment would broadcast.
        raise InputError(f"{subject} must have the shape {tensor.shape}, not {array.shape}")
    try:
        tensor[...] = array
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None
