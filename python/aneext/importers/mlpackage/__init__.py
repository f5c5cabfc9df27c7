"""Reads Core ML packages, without coremltools."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from google.protobuf.message import DecodeError

from ..._core import IrBytes, Module
from ..._errors import CompileError, naming
from ..._kinds import kind_of
from ...graph import Value
from ...graph._arrays import view
from ...graph._builder import Builder
from ...graph._linker import link
from ._program import Classifier, classifiers, to_module
from ._schema import Message, message_class

_CONVERT = 'Convert the original model again with coremltools.convert(..., convert_to="mlprogram")'


def _copy(content: IrBytes) -> bytes:
    copy = view(content).tobytes()
    content.require_unchanged()
    return copy


def _read_inside(package: Path, relative: str) -> bytes:
    return _copy(IrBytes.map_inside(os.fsencode(package), os.fsencode(relative)))


def _root_model(package: Path) -> str:
    try:
        manifest = json.loads(_read_inside(package, "Manifest.json"))
        relative = manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"]
        os.fsencode(relative)
        return os.path.join("Data", relative)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise CompileError("its Manifest.json is truncated or names no root model") from None


def _decode(content: bytes, kind: str) -> Message:
    try:
        return message_class(kind).FromString(content)
    except DecodeError:
        raise CompileError("its model file is truncated or corrupt; download it again") from None


def _stages(model: Message) -> Sequence[Message]:
    stages: Sequence[Message] = (
        model.pipeline.models
        or model.pipeline_classifier.pipeline.models
        or model.pipeline_regressor.pipeline.models
    )
    return stages


def _classifiers(model: Message, function: str) -> Iterator[Classifier]:
    yield from classifiers(model, function)
    for stage in _stages(model):
        yield from _classifiers(stage, "main")


def _join_stages(model: Message, stages: list[Module]) -> Module:
    """A pipeline's stages read the inputs and earlier outputs by name."""
    g = Builder()
    produced: dict[str, Value] = {}
    for stage in stages:
        produced.update(link(g, Builder.from_module(stage), produced))
    for feature in model.description.output:
        if feature.name in produced:  # A classifier's label is not.
            g.output(feature.name, produced[feature.name])
    return g.to_module()


def _convert(model: Message, label: str, folder: Path) -> Module:
    present = {field.name for field, _ in model.ListFields()}
    if "program" in present:
        return to_module(model, label, folder)
    if any(name.startswith("pipeline") for name in present):
        return _join_stages(model, [_convert(stage, label, folder) for stage in _stages(model)])
    if any(name.startswith("network") for name in present):
        raise CompileError(f"it is a NeuralNetwork, Core ML's older format. {_CONVERT}")
    raise CompileError("it holds no ML Program: it is another kind of model, or truncated")


class Package:
    """A package, or a lone model file, that has been found but not yet translated."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with naming(self._path, "import"):
            if path.is_dir():
                relative = _root_model(path)
                self._content, self._folder = _read_inside(path, relative), (path / relative).parent
            else:
                if (kind := kind_of(path)).is_other_than("mlmodel"):
                    raise CompileError(str(kind))
                self._content = _copy(IrBytes.map(os.fsencode(path)))
                self._folder = path.parent
            self._model = _decode(self._content, "Model")

    def module(self) -> Module:
        with naming(self._path, "import"):
            return _convert(self._model, str(self._path), self._folder)

    def spec(self) -> Message:
        """The model's message, of which only the description has fields."""
        with naming(self._path, "import"):
            return _decode(self._content, "Spec")

    def classifiers(self, function: str) -> list[Classifier]:
        """Call `module` first, which checks the ops."""
        with naming(self._path, "import"):
            return list(_classifiers(self._model, function))


def read(path: Path) -> Module:
    return Package(path).module()
