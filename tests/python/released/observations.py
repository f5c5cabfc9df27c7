"""What a user sees of aneext. An earlier commit recorded it, so this runs on that commit too."""

import argparse
import dataclasses
import inspect
import re

import numpy as np

import aneext
import onnx_models
import regression
from aneext import cli, train

TRAINERS = {
    "sgd": lambda: {"optimizer": train.SGD(0.1)},
    "nesterov": lambda: {
        "optimizer": train.SGD(0.05, momentum=0.9, nesterov=True, weight_decay=0.1)
    },
    "adam": lambda: {"optimizer": train.Adam(0.02, weight_decay=0.1), "parameters": ["first"]},
    "adamw": lambda: {
        "optimizer": train.AdamW(train.cosine_schedule(0.03, 8, warmup=2)),
        "accumulate": 2,
        "clip_norm": 0.5,
    },
    "loss-scaled": lambda: {"optimizer": train.AdamW(0.02), "emulate": "M4", "device": "auto"},
}


def ports(program):
    sides = program.inputs, program.outputs
    return [[[s.name, list(s.shape), str(s.dtype)] for s in side.values()] for side in sides]


def answers(program):
    """Of calls at two sizes, of a request that runs twice, and with a new value of `gain`."""
    random = np.random.RandomState(0)  # Its numbers are the same in every NumPy.

    def inputs(free_size):
        shapes = {
            name: [free_size if size is None else size for size in spec.shape]
            for name, spec in program.inputs.items()
        }
        return {
            name: (random.uniform(-2, 2, shapes[name]) + 2 * (spec.dtype.kind != "f")).astype(
                spec.dtype
            )
            for name, spec in program.inputs.items()
        }

    found = [y for size in (2, 5) for y in program.run(inputs(size)).values()]
    fed = inputs(3)
    request = program.specialize({name: x.shape for name, x in fed.items()}).request()
    for name, x in fed.items():
        request.inputs[name][...] = x
    request.run()
    request.run()
    found += [np.array(y) for y in (*request.outputs.values(), *request.states.values())]
    if "gained" in program.outputs:
        program.set_parameters({"gain": np.linspace(-1, 1, 8)})
        found += program.run(fed).values()
    return found


def trainer(name, **changes):
    return regression.make_trainer(**TRAINERS[name]() | changes)


def more_steps(trainer):
    """The losses of five more steps, and the weights after them."""
    steps = range(trainer.steps, trainer.steps + 5)
    losses = [trainer.step(**regression.batch_of(step)) for step in steps]
    return [np.array(losses), *trainer.parameters.values()]


def onnx_tuner(scratch):
    """Its weights are square, so that a change of layout changes no shape."""
    text = """(float[4, 3] x) => (y) {
        a = MatMul(x, plain)
        b = Gemm<beta = 2.0>(a, general, bias)
        turned = Transpose(rows)
        c = MatMul(b, turned)
        y = MatMul(c, plain)
    }"""
    random = np.random.RandomState(0)
    shapes = {"plain": (3, 3), "general": (3, 3), "rows": (3, 3), "bias": (3,)}
    weights = {name: random.uniform(-1, 1, s).astype(np.float32) for name, s in shapes.items()}
    path = onnx_models.save(onnx_models.parse(text, **weights), scratch)
    return tuner_of(path, weights="*", lora="general")


FUSED = """(float[4, 3] x) => (y) {
    a = MatMul(x, first)
    b = Add(a, row)
    c = Gemm(b, second, zeros)
    mean = ReduceMean(c, last)
    centred = Sub(c, mean)
    square = Mul(centred, centred)
    variance = ReduceMean(square, last)
    padded = Add(variance, epsilon)
    deviation = Sqrt(padded)
    normal = Div(centred, deviation)
    scaled = Mul(normal, gain)
    shifted = Add(scaled, shift)
    turned = Transpose(c)
    queries = Mul(shifted, epsilon)
    keys = Mul(turned, epsilon)
    scores = MatMul(queries, keys)
    mixed = MatMul(scores, c)
    y = GroupNormalization<num_groups = 1>(mixed, gamma, beta)
}"""
TIED = "(float[4, 3] x) => (y) { a = MatMul(x, first) y = Gemm<transB = 1>(a, first) }"
TIED_ZEROS = """(float[4, 3] x) => (y) {
    a = Gemm(x, first, zeros)
    y = LayerNormalization(a, gamma, zeros)
}"""
COPIED = """(float[4, 3] x) => (y) {
    soft = Softmax(first)
    a = MatMul(x, soft)
    y = MatMul(a, first)
}"""
SLICED = """(float[4, 3] x) => (y) <int64[1] start = {0}, int64[1] end = {END}> {
    head = Slice(first, start, end)
    tail = Gather(first, last)
    turned = Transpose(head)
    a = MatMul(x, turned)
    b = ReduceMean(a, last)
    y = Sub(b, tail)
}"""
# Models whose weights the importer of 45c4db0 fused, dropped or copied, with what is adapted.
REWRITTEN = {
    "named": (FUSED, {"weights": ["b", "scaled", "shifted", "y.6"]}),
    "all": (FUSED, {"weights": "*"}),
    "tied": (TIED, {"weights": "first"}),
    "tied-lora": (TIED, {"lora": "first"}),
    "tied-zeros": (TIED_ZEROS, {"weights": "*"}),
    "sliced": (SLICED.replace("END", "2"), {"weights": "*"}),
    "tied-slices": (SLICED.replace("END", "3"), {"weights": "*"}),
    "copy-lora": (COPIED, {"lora": "*"}),
}


def rewritten_tuner(name, scratch):
    text, chosen = REWRITTEN[name]
    random = np.random.RandomState(0)
    shapes = dict.fromkeys(["first", "second"], (3, 3)) | dict.fromkeys(["gamma", "beta"], (3,))
    shapes |= dict.fromkeys(["row", "gain", "shift"], (1, 3))
    weights = {name: random.uniform(-1, 1, s).astype(np.float32) for name, s in shapes.items()}
    weights |= {"zeros": np.zeros(3, np.float32), "epsilon": np.float32([0.25]), "last": [-1]}
    return tuner_of(onnx_models.save(onnx_models.parse(text, **weights), scratch), **chosen)


def tuner_of(path, **chosen):
    g, outputs = train.adapt(path, rank=2, **chosen)
    loss = g.reduce_mean(outputs["y"] * outputs["y"])
    return train.Trainer(g, loss, optimizer=train.Adam(0.01), device="cpu")


def tune(tuner):
    """The losses of three more steps, and the weights after them."""
    x = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)
    return [np.array([tuner.step(x=x) for _ in range(3)]), *tuner.parameters.values()]


def interface():
    """Each public name, with its parameters if it has any, as `name`, `name=default` or `*`."""
    g = aneext.Graph()
    value = g.input("x", (1,))
    g.output("y", g.exp(value) * 2)
    program = aneext.compile(g, device="cpu")
    report = aneext.check(g, inputs={"x": [12]})
    profile = program.profile({"x": [1]})
    with program.queue() as queue:
        future = queue.submit([1])
    results = {
        "Value": value,
        "Future": future,
        "Segment": program.placement[0],
        "Stats": program.stats,
        "Device": aneext.devices()[0],
        "Profile": profile,
        "ProfileEntry": profile.entries[0],
        "Report": report,
        "Finding": report.findings[0],
        "ReportSegment": report.segments[0],
    }
    owners = {name: getattr(aneext, name) for name in aneext.__all__ if name != "train"}
    owners |= {f"train.{name}": getattr(train, name) for name in train.__all__}
    names = {name: _parameters(owner) for name, owner in owners.items()}
    for prefix, owner in (owners | {name: type(x) for name, x in results.items()}).items():
        if not isinstance(owner, type):
            continue
        for base in owner.__mro__:
            if base.__module__.startswith("aneext"):
                for name in vars(base):
                    if not name.startswith("_"):
                        names[f"{prefix}.{name}"] = _parameters(getattr(owner, name))
        if dataclasses.is_dataclass(owner):
            names |= {f"{prefix}.{field.name}": [] for field in dataclasses.fields(owner)}
        if hasattr(owner, "_fields"):  # It can be indexed, so the order counts.
            names[f"{prefix}._fields"] = list(owner._fields)
    for op, parameters in aneext._core.op_table().items():
        if hasattr(g, op):
            names[f"Graph.{op}()"] = [name for name, *_ in parameters]
    return names | _flags()


def _parameters(function):
    try:
        signature = inspect.signature(function)
    except TypeError:
        return []
    except ValueError:  # pybind11 has them only in the docstring.
        return re.findall(r"[(,] ?(?!self)(\w+): ", (function.__doc__ or "").partition("\n")[0])
    spelled = []
    for parameter in signature.parameters.values():
        if parameter.kind == parameter.KEYWORD_ONLY and "*" not in spelled:
            spelled.append("*")
        spelled.append(str(parameter.replace(annotation=parameter.empty)))
    return spelled


def _flags():
    (commands,) = (a for a in cli._parser()._actions if isinstance(a, argparse._SubParsersAction))
    flags = {}
    for command, parser in commands.choices.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                flags[f"aneext {command} {flag}"] = ["*", *map(str, action.choices or [])]
    return flags
