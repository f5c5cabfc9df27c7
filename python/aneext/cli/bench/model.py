"""The user's model, with fixed shapes and an array for every input."""

from __future__ import annotations

import argparse
import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._errors import DeviceError, Error, InputError
from ..._program import Program, TensorSpec
from .._arrays import Arrays, InputFiles
from .._model import compile_model, describe_placement
from .._output import progress


@contextlib.contextmanager
def open_model(arguments: argparse.Namespace) -> Iterator[tuple[Program, Arrays, dict[str, Any]]]:
    """The program, its inputs, and a description for the report."""
    files = InputFiles(arguments.inputs)
    with contextlib.ExitStack() as stack:
        # With the guard, a time could be the CPU's.
        program = stack.enter_context(compile_model(arguments, guard=False))
        given = files.by_name(program.inputs)
        if unknown := [name for name in given if name not in program.inputs]:
            raise InputError(f"the inputs are {list(program.inputs)}, not {unknown[0]!r}")
        missing = [spec for name, spec in program.inputs.items() if name not in given]
        _require_shapes(missing)
        with progress("Running once"):
            if any(None in spec.shape for spec in program.inputs.values()):
                shapes = {name: array.shape for name, array in given.items()}
                program = stack.enter_context(program.specialize(shapes))
            inputs = _complete(program, given, missing)
        yield program, inputs, _describe(program, inputs, given, arguments.model.resolve().name)


def _require_shapes(specs: list[TensorSpec]) -> None:
    """A guessed size would give a time that answers nobody's question."""
    hints = [
        f"--shape {spec.name}={','.join('N' if dim is None else str(dim) for dim in spec.shape)}"
        for spec in specs
        if None in spec.shape
    ]
    if hints:
        shown = " ".join(hints[:4]) + " ..." * (len(hints) > 4)
        raise InputError(f"the model has free dimensions; give --inputs, or each N in {shown}")


def _complete(program: Program, given: Arrays, missing: list[TensorSpec]) -> Arrays:
    """Integers are 1, which suits a mask, a length or a divisor; failing that 0, an index."""
    inputs = given | {spec.name: _made_up(spec, 1) for spec in missing}
    try:
        outputs = program.run(inputs)
    except DeviceError:
        raise
    except Error as error:
        if not missing:
            raise
        inputs = given | {spec.name: _made_up(spec, 0) for spec in missing}
        try:
            outputs = program.run(inputs)
        except Error:
            names = [spec.name for spec in missing]
            raise InputError(f"{error} (with made-up {names}; --inputs gives real ones)") from None
    if odd := [name for name, array in outputs.items() if not np.isfinite(array).all()]:
        warnings.warn(f"{odd[0]!r} is not finite, so the times may not be typical", stacklevel=1)
    return inputs


def _made_up(spec: TensorSpec, integer: int) -> NDArray[Any]:
    if spec.dtype.kind != "f":
        return np.full(spec.shape, integer, spec.dtype)
    # Roots, logarithms and divisions all take these.
    return np.asarray(np.random.default_rng(0).uniform(0.1, 1, spec.shape), spec.dtype)


def _describe(program: Program, inputs: Arrays, given: Arrays, name: str) -> dict[str, Any]:
    return {
        "name": name,
        "inputs": {
            key: {"shape": array.shape, "made_up": key not in given}
            for key, array in inputs.items()
        },
        "placement": describe_placement(program),
    }
