"""Finds, in the text for Apple's compiler, the forms that nobody has seen run on an engine.

It reads the text itself, so that it shares no mistake with the passes that avoid them.
"""

import re
from typing import NamedTuple

import aneext

_OP = re.compile(r"(?m)^ *(?:tensor<\w+, \[([\d, ]*)\]>|\w+) (\w+) = (\w+)\((.*?)\)\[(.*)\];$")
_PORT = re.compile(r"tensor<\w+, \[([\d, ]*)\]> (\w+)")
_MOVES = ("reshape", "transpose", "cast", "identity")


class Op(NamedTuple):
    kind: str
    shape: list[int]
    arguments: dict[str, str]
    value: str = ""


def _integers(text):
    return [int(number) for number in re.findall(r"-?\d+", text)]


class Text:
    def __init__(self, mil):
        ports = _PORT.findall(re.search(r"func .*", mil)[0])
        self.ops = {name: Op("input", _integers(shape), {}) for shape, name in ports}
        self.ports = len(ports) + len(re.search(r"-> \((.*)\);", mil)[1].split(","))
        found = _OP.findall(mil)
        assert len(found) == mil.count("];\n"), "the scanner does not read every op"
        for shape, name, kind, arguments, attributes in found:
            named = dict(re.findall(r"(\w+) = (\w+)", arguments))
            self.ops[name] = Op(kind, _integers(shape), named, attributes.rpartition("(")[2])

    def operand(self, op, name):
        return self.ops[op.arguments[name]]

    def option(self, op, name):
        return _integers(self.operand(op, name).value)

    def factors(self, name, depth=6):
        """The names of what was multiplied or moved to give `name`."""
        op = self.ops[name]
        operands = {"mul": "xy", **dict.fromkeys(_MOVES, "x")}.get(op.kind, "") if depth else ""
        found = set() if op.kind == "const" else {name}
        return found.union(*(self.factors(op.arguments[key], depth - 1) for key in operands))

    def forms_of(self, name, chip):
        op = self.ops[name]
        if op.kind in ("pixel_unshuffle", "silu"):
            yield op.kind
        if op.kind == "pad" and op.shape[:-2] != self.operand(op, "x").shape[:-2]:
            yield "pad on channels or batch"
        if op.kind == "select":
            sides = [self.operand(op, side) for side in "ab"]
            if all(x.kind == "const" and not x.shape and "inf" not in x.value for x in sides):
                yield "select between numbers"
        if op.kind == "conv_transpose" and (
            max(self.option(op, "strides")) > 2 or max(self.option(op, "dilations")) > 1
        ):
            yield "conv_transpose with a long stride or a dilation"
        if op.kind == "max_pool" and max(self.option(op, "strides")) > 2:
            yield "max_pool with a long stride"
        if op.kind.startswith("conv") and max(op.shape[1], self.operand(op, "x").shape[1]) > 16384:
            yield "convolution past 16,384 channels"
        if op.kind == "transpose" and chip in ("M1", "M2", "M3") and max(op.shape) > 16384:
            yield "transpose past 16,384"
        factors = self.factors(name) if op.kind == "mul" else set()
        for gate in (self.ops[factor] for factor in factors):
            if gate.kind == "sigmoid" and factors & self.factors(gate.arguments["x"]):
                yield "x * sigmoid(x)"


def forms_in(mil, chip):
    text = Text(mil)
    found = {form for name in text.ops for form in text.forms_of(name, chip)}
    if text.ports > 255:
        found.add("over 255 ports")
    if not re.search(r'buildInfo = .*\{"coremlc-version", "[\d.]+"\}', mil):
        found.add("no buildInfo")
    return found


def assert_proven(source, chip="M1", **options):
    """Gives the report, having scanned each of its engine segments."""
    report = aneext.check(source, chip, **options)
    for segment in report.segments:
        if segment.device == "ane":
            assert forms_in(segment.mil, chip) == set()
    return report
