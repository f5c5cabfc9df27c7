"""An ML Program as a module. It goes through MIL text, so the parser checks all of it."""

from __future__ import annotations

import os
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..._core import Module
from ..._errors import CompileError, ParseError
from ..._text import escape
from ...graph._operands import op_table
from ...graph._origin import printable
from ._flexible import flexible_attribute
from ._schema import Message
from ._values import list_elements, type_text, value_text

_OPSETS = {"CoreML5": "ios15", "CoreML6": "ios16", "CoreML7": "ios17", "CoreML8": "ios18"}
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def _identifier(text: str) -> str:
    if not _IDENTIFIER.fullmatch(text):
        raise CompileError(f"{text!r} is no name for an argument or attribute")
    return text


def _opset(function: Message) -> str:
    return _OPSETS.get(function.opset, "ios26")


def _body(function: Message) -> Message:
    for entry in function.bodies:
        if entry.key == function.opset:
            return entry.value
    raise CompileError(f"a function has no body for its opset, {function.opset!r}")


def _all_ops(block: Message) -> Iterator[Message]:
    for op in block.ops:
        yield op
        for inner in op.blocks:
            yield from _all_ops(inner)


def _outputs(body: Message) -> dict[str, str]:
    """The variable behind each output. A classifier gives its scores alone."""
    outputs = {name: name for name in body.outputs}
    for op in body.ops:
        if op.kind != "classify":
            continue
        scores = [e.value.bindings for e in op.arguments if e.key == "probabilities"]
        if len(op.outputs) != 2 or not scores or not scores[0]:
            raise CompileError("its classify op is malformed")
        outputs.pop(op.outputs[0].name, None)
        outputs[op.outputs[1].name] = scores[0][0].name
    return outputs


class Classifier(NamedTuple):
    label_output: str
    scores_output: str
    labels: list[str | int]


def classifiers(model: Message, function: str) -> Iterator[Classifier]:
    """What the `classify` ops of a function hold, which its module leaves out."""
    for body in (_body(entry.value) for entry in model.program.functions if entry.key == function):
        for op in body.ops:
            if op.kind == "classify":
                yield Classifier(op.outputs[0].name, op.outputs[1].name, _labels(op, body))


def _labels(op: Message, body: Message) -> list[str | int]:
    for binding in (b for e in op.arguments if e.key == "classes" for b in e.value.bindings):
        if binding.HasField("value"):
            return list_elements(binding.value)
        for source in body.ops:
            if source.kind == "const" and [v.name for v in source.outputs] == [binding.name]:
                values = (entry.value for entry in source.attributes if entry.key == "val")
                return [label for value in values for label in list_elements(value)]
    raise CompileError("its classify op has no constant list of classes")


class _Writer:
    """Writes a statement on each line, and remembers what each line is about."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.subjects: list[str] = []
        self._names: ChainMap[str, str] = ChainMap()
        self._taken: set[str] = set()

    def write(self, line: str, subject: str = "") -> None:
        self.lines.append(line)
        self.subjects.append(subject)

    def function(self, index: int, function: Message, features: list[Message]) -> None:
        self._names, self._taken = ChainMap(), set()
        body = _body(function)
        attributes = flexible_attribute(features, function.inputs)
        header = f"func f{index}<{_opset(function)}>({self._declare(function.inputs)}) {attributes}"
        self.write(header + " {", "its inputs")
        for op in body.ops:
            if op.kind != "classify":
                self._op(op)
        results: list[str] = []
        for name in map(self._refer, _outputs(body).values()):
            results.append(self._copy(name, body) if name in results else name)
        self.write(f"}} -> ({', '.join(results)});", "its outputs")

    def _copy(self, name: str, body: Message) -> str:
        """Text cannot return one variable twice."""
        variables = (variable for op in body.ops for variable in op.outputs)
        source = next((v for v in variables if self._names.get(v.name) == name), None)
        if source is None:
            raise CompileError(f"output {name!r} is listed twice")
        copy = self._unused(name)
        self.write(f"{type_text(source.type)} {copy} = identity(x = {name});")
        return copy

    def _unused(self, hint: str) -> str:
        name = re.sub(r"\W|^(?=\d)|^$", "_", hint, flags=re.ASCII)
        while name in self._taken:
            name += f"_{len(self._taken)}"
        self._taken.add(name)
        return name

    def _declare(self, variables: Iterable[Message]) -> str:
        declarations = []
        for variable in variables:
            self._names[variable.name] = name = self._unused(variable.name)
            declarations.append(f"{type_text(variable.type)} {name}")
        return ", ".join(declarations)

    def _refer(self, name: str) -> str:
        if name not in self._names:
            raise CompileError(f"{name!r} is not defined")
        return self._names[name]

    def _argument(self, entry: Message) -> str:
        operands = [
            value_text(binding.value) if binding.HasField("value") else self._refer(binding.name)
            for binding in entry.value.bindings
        ]
        return f"{_identifier(entry.key)} = ({', '.join(operands)})"

    def _op(self, op: Message) -> None:
        subject = f"{op.kind} {op.outputs[0].name!r}" if op.outputs else op.kind
        try:
            arguments = ", ".join(map(self._argument, op.arguments))
            attributes = ", ".join(
                f"{_identifier(entry.key)} = {value_text(entry.value)}" for entry in op.attributes
            )
            start = len(self.lines)
            self.write("", subject)
            for block in op.blocks:
                self._block(block, subject)
            declared = f"{self._declare(op.outputs)} = " if op.outputs else ""
        except CompileError as error:
            raise CompileError(f"{subject}: {error}") from None
        self.lines[start] = f"{declared}{op.kind}({arguments})[{attributes}]"
        self.lines[-1] += ";"

    def _block(self, block: Message, subject: str) -> None:
        self._names = self._names.new_child()
        self.write(f"({self._declare(block.inputs)}) {{", subject)
        for op in block.ops:
            self._op(op)
        self.write(f"}} -> ({', '.join(map(self._refer, block.outputs))})", subject)
        self._names = self._names.parents


def _refuse_unknown_ops(functions: Iterable[Message]) -> None:
    kinds = {op.kind for function in functions for op in _all_ops(_body(function))}
    if unknown := sorted(kinds - {"const", "classify", *op_table()}):
        raise CompileError(f"it has ops that aneext does not support: {escape(', '.join(unknown))}")


def _parse(writer: _Writer, label: str, folder: Path) -> Module:
    try:
        module = Module.parse("\n".join(writer.lines), printable(label), os.fsencode(folder))
    except (ParseError, CompileError) as error:
        # The user never sees this text, so its lines would mean nothing.
        place = re.search(r":(\d+):\d+: (.*)", str(error).removeprefix(printable(label)))
        if place is None:
            raise CompileError(str(error)) from None
        raise CompileError(f"{writer.subjects[int(place[1]) - 1]}: {place[2]}") from None
    module.forget_lines()
    return module


def to_module(model: Message, label: str, folder: Path) -> Module:
    """`folder` holds the weight files that the program names."""
    description = model.description
    functions = dict(
        sorted(((e.key, e.value) for e in model.program.functions), key=lambda e: e[0])
    )
    if not functions:
        raise CompileError("its program has no function")
    _refuse_unknown_ops(functions.values())
    features = {signature.name: list(signature.input) for signature in description.functions}
    if "main" not in functions and description.defaultFunctionName in functions:
        functions["main"] = functions[description.defaultFunctionName]
        features["main"] = features.get(description.defaultFunctionName, [])

    writer = _Writer()
    is_early = all(_opset(function) < "ios18" for function in functions.values())
    writer.write(f"program({'1.0' if is_early else '1.3'}) {{")
    for index, (name, function) in enumerate(functions.items()):
        writer.function(index, function, features.get(name, list(description.input)))
    writer.write("}")
    module = _parse(writer, label, folder)
    for index, (name, function) in enumerate(functions.items()):
        inputs = [variable.name for variable in function.inputs]
        module.rename(index, name, inputs, list(_outputs(_body(function))))
    return module
