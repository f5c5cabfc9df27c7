"""coremltools' `MLModel`, over a `Program`."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from .._errors import CompileError, Error, InputError
from .._extras import require
from .._program import Program, TensorSpec, compile
from .._text import escape
from . import _features
from ._common import check_options, missing_attribute, with_device
from ._state import MLState, fitted, run_with

if TYPE_CHECKING:
    from ..importers.mlpackage import Package
    from ..importers.mlpackage._schema import Message

_IS_CPU_ONLY = {"ALL": False, "CPU_AND_NE": False, "CPU_AND_GPU": True, "CPU_ONLY": True}
_ALTERNATIVES = {
    "save": "edit and save packages with coremltools, or use model.program.save(folder)",
    "weights_dir": "edit and save packages with coremltools",
    "get_compiled_model_path": "use model.program.save(folder)",
    "get_available_compute_devices": "use aneext.devices()",
    "load_duration_in_nano_seconds": "see model.program.stats",
    "last_predict_duration_in_nano_seconds": "use model.program.profile(inputs)",
}


class MLModel:
    """Runs an ML Program through the calls of `coremltools.models.MLModel`.

    Args:
        model: The path of an `.mlpackage`.
        compute_units: A `coremltools.ComputeUnit`, or its name. One with the Neural Engine means
            `device="auto"`, and any other `"cpu"`.
        function_name: Which function; by default the package's own choice.
        skip_model_load: Reads only the description, so `predict` raises.
        optimization_hints: Hints for Core ML, which have no effect here.
        **options: Those of `aneext.compile`. They come before `compute_units`.
    """

    __module__ = "aneext.compat"

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        compute_units: Any = "ALL",
        function_name: str | None = None,
        skip_model_load: bool = False,
        optimization_hints: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        path = _path_of(model)
        check_options(options)
        units = getattr(compute_units, "name", compute_units)
        if not isinstance(units, str) or units not in _IS_CPU_ONLY:
            raise InputError(f"compute_units must be one of {list(_IS_CPU_ONLY)}, not {units!r}")
        require("mlpackage", "MLModel")
        from ..importers.mlpackage import Package

        package = Package(path)
        self._spec = package.spec()
        self.compute_unit = compute_units
        self.optimization_hints = optimization_hints
        self.function_name = function_name or self._spec.description.defaultFunctionName or None
        self._signature = _signature(self._spec.description, self.function_name)
        self._program: Program | None = None
        if not skip_model_load:
            self._load(package, with_device(options, _IS_CPU_ONLY[units]))

    @property
    def program(self) -> Program:
        """What runs the model, with its placement, stats, requests and queues."""
        if self._program is None:
            raise Error("the model cannot run, because it was made with skip_model_load=True")
        return self._program

    @overload
    def predict(self, data: Mapping[str, Any], state: MLState | None = None) -> dict[str, Any]: ...
    @overload
    def predict(self, data: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]: ...
    def predict(self, data: Any, state: MLState | None = None) -> Any:
        """The outputs by name for a dict of inputs, and a list of them for a list."""
        if isinstance(data, Mapping):
            return self._predict(data, state)
        if not isinstance(data, list | tuple) or not all(isinstance(x, Mapping) for x in data):
            raise InputError("predict takes a dict of inputs by name, or a list of such dicts")
        if state is not None:
            raise InputError("a state goes with one dict of inputs; call predict for each")
        return [self._predict(inputs, None) for inputs in data]

    def make_state(self) -> MLState:
        """New states of zeros, for `predict`. Functions with the same states can share them."""
        _ = self.program  # Raises if it was not loaded.
        return MLState(self._states)

    def get_spec(self) -> Message:
        """A copy of the model's protobuf message, in which only the description has fields."""
        return copy.deepcopy(self._spec)

    @property
    def input_description(self) -> Mapping[str, str]:
        return MappingProxyType({x.name: x.shortDescription for x in self._signature.input})

    @property
    def output_description(self) -> Mapping[str, str]:
        return MappingProxyType({x.name: x.shortDescription for x in self._signature.output})

    @property
    def user_defined_metadata(self) -> Mapping[str, str]:
        entries: Mapping[str, str] = self._spec.description.metadata.userDefined
        return entries

    @property
    def short_description(self) -> str:
        return str(self._spec.description.metadata.shortDescription)

    @property
    def author(self) -> str:
        return str(self._spec.description.metadata.author)

    @property
    def license(self) -> str:
        return str(self._spec.description.metadata.license)

    @property
    def version(self) -> str:
        return str(self._spec.description.metadata.versionString)

    def __repr__(self) -> str:
        return escape(str(self._spec.description), keep="\n")

    if not TYPE_CHECKING:  # Or a type checker would accept any attribute.

        def __getattr__(self, name: str) -> Any:
            raise missing_attribute(self, name, _ALTERNATIVES)

    def _load(self, package: Package, options: dict[str, Any]) -> None:
        module: Any = package.module()
        function = self.function_name or "main"
        if function not in module.functions:
            raise CompileError(f"the package describes the function {function!r}, but lacks it")
        body, inputs, _ = module.function(function)
        self._states = [
            TensorSpec(name, tuple(param.shape), np.dtype(param.dtype))
            for (name, *_), param in zip(inputs, body.params, strict=True)
            if param.is_state
        ]
        self._widened: list[str] = []  # Inputs that still take only what fp16 holds.
        is_flexible = any(-1 in param.shape for param in body.params)
        if self._states and is_flexible and "io_dtype" not in options:
            # A state's request binds arrays to fix its shapes, and an fp16 port takes no array.
            options["io_dtype"] = "float32"
            self._widened = [
                name
                for (name, *_), param in zip(inputs, body.params, strict=True)
                if param.dtype == "float16" and not param.is_state
            ]
        self._classifiers = package.classifiers(function)
        program = compile(module, function=function, **options)

        self._inputs = {feature.name: feature for feature in self._signature.input}
        computed = {*program.outputs, *(each.label_output for each in self._classifiers)}
        described = {feature.name for feature in self._signature.output}
        if odd := (self._inputs.keys() ^ program.inputs.keys()) | (described - computed):
            raise CompileError(
                f"the package's description and its program disagree about {sorted(odd)}; "
                "aneext.compile takes the program alone"
            )
        self._program = program

    def _predict(self, data: Mapping[str, Any], state: MLState | None) -> dict[str, Any]:
        program = self.program
        for name in data:
            if name not in self._inputs:
                raise InputError(f"there is no input {name!r} among {list(self._inputs)}")
        feed = {
            name: _features.to_input(self._inputs[name], spec, data.get(name))
            for name, spec in program.inputs.items()
        }
        for name in self._widened:
            feed[name] = fitted(feed[name], feed[name].shape, "float16", f"input {name!r}")
        if isinstance(state, MLState):
            arrays = run_with(state, program, feed)
        elif state is None and not self._states:
            arrays = program.run(feed)
        else:
            raise InputError("give predict the state that this model's make_state() returns")
        classes: dict[str, Any] = {}
        for classifier in self._classifiers:
            if classifier.scores_output in arrays:
                classes |= _features.classify(classifier, arrays[classifier.scores_output])
        return {
            x.name: classes[x.name] if x.name in classes else _features.to_output(x, arrays[x.name])
            for x in self._signature.output
        }


def _path_of(model: object) -> Path:
    if not isinstance(model, str | os.PathLike):
        raise InputError(
            f"the model must be the path of an .mlpackage, not {type(model).__name__}; "
            "save it with coremltools first"
        )
    path = Path(os.path.expanduser(os.path.expandvars(model)))
    if path.suffix.lower() == ".mlmodelc":
        raise InputError(f"{str(path)!r} is compiled; give its .mlpackage, or use aneext.compile")
    return path


def _signature(description: Message, function: str | None) -> Message:
    """What lists a function's inputs, outputs and states."""
    signatures = {signature.name: signature for signature in description.functions}
    signatures = signatures or {"main": description}
    if (function or "main") not in signatures:
        raise InputError(f"function_name must be one of {list(signatures)}, not {function!r}")
    return signatures[function or "main"]
