"""Reads Core ML packages, without coremltools."""

from __future__ import annotations

import json
import os
from pathlib import Path

from google.protobuf.message import DecodeError

from ..._core import IrBytes, Module
from ..._errors import CompileError
from ...graph import Value
from ...graph._arrays import view
from ...graph._builder import Builder
from ...graph._linker import link
from ._program import to_module
from ._schema import Message, model_class

_CONVERT = 'Convert the original model again with coremltools.convert(..., convert_to="mlprogram")'


def _read_inside(package: Path, relative: str) -> bytes:
    return view(IrBytes.map_inside(os.fsencode(package), os.fsencode(relative))).tobytes()


def _root_model(package: Path) -> str:
    try:
        manifest = json.loads(_read_inside(package, "Manifest.json"))
        relative = manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"]
        os.fsencode(relative)
        return os.path.join("Data", relative)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise CompileError("its Manifest.json is truncated or names no root model") from None


def _decode(content: bytes) -> Message:
    try:
        return model_class().FromString(content)
    except DecodeError:
        raise CompileError("its model file is truncated or corrupt; download it again") from None


def _join_stages(model: Message, stages: list[Module]) -> Module:
    """A pipeline's stages read the inputs and earlier outputs by name."""
    g = Builder()
    produced: dict[str, Value] = {}
    for stage in stages:
        produced.update(link(g, Builder.from_module(stage), produced))
    for feature in model.description.outputs:
        if feature.name in produced:  # A classifier's label is not.
            g.output(feature.name, produced[feature.name])
    return g.to_module()


def _convert(model: Message, label: str, folder: Path) -> Module:
    present = {field.name for field, _ in model.ListFields()}
    if "program" in present:
        return to_module(model, label, folder)
    if any(name.startswith("pipeline") for name in present):
        stages = (
            model.pipeline.models
            or model.pipeline_classifier.pipeline.models
            or model.pipeline_regressor.pipeline.models
        )
        return _join_stages(model, [_convert(stage, label, folder) for stage in stages])
    if any(name.startswith("network") for name in present):
        raise CompileError(f"it is a NeuralNetwork, Core ML's older format. {_CONVERT}")
    raise CompileError("it holds no ML Program: it is another kind of model, or truncated")


def read(path: Path) -> Module:
    try:
        if path.is_dir():
            relative = _root_model(path)
            content, folder = _read_inside(path, relative), (path / relative).parent
        else:
            content, folder = view(IrBytes.map(os.fsencode(path))).tobytes(), path.parent
            if path.suffix.lower() == ".mlpackage":
                raise CompileError("a package is a folder, and this is a file; unzip it first")
        return _convert(_decode(content), str(path), folder)
    except CompileError as error:
        raise CompileError(f"cannot import {str(path)!r}: {error}") from None
