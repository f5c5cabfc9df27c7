"""None, and objects whose `__init__` never ran, as `self` or as any argument: nothing crashes.

The sweep runs as a script, so that a crash is a failure and names its call.
"""

import enum
import faulthandler
import functools
import inspect
import re
import subprocess
import sys

import numpy as np

import aneext
from aneext import _core
from aneext._future import Future

# How pybind11's signatures name a class that was not yet bound.
CPP_NAMES = {"aneext::mil::Block": "IrBlock"}
PLAIN_VALUES = {
    "Mapping": {},
    "Sequence": [],
    "Set": set(),
    "Supports": 0,
    "Buffer": b"",
    "Callable": print,
    "Trait": _core.Trait.RANDOM,
    "bool": False,
    "str": "",
    "type": object,
}


def test_every_method_property_and_argument(tmp_path):
    command = [sys.executable, __file__]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    calls = result.stdout.splitlines()
    assert result.returncode == 0, f"{calls[-1:]}\n{result.stderr}"
    assert {"Program.close", "Tensor.shape", "raise_ops", "Trainer.step"} <= set(calls)


@functools.cache
def native_classes():
    types = {name: member for name, member in vars(_core).items() if isinstance(member, type)}
    return {name: cls for name, cls in types.items() if not issubclass(cls, enum.Enum)}


def public_classes():
    modules = (aneext, aneext.compat, aneext.llm, aneext.train)
    members = [getattr(module, name) for module in modules for name in module.__all__]
    members.append(Future)
    return [m for m in members if isinstance(m, type) and not issubclass(m, tuple | Exception)]


def hollow(cls):
    """Stand-ins for an instance that have no C++ object."""
    subclass = type("Lazy", (cls,), {"__init__": lambda _: None})
    return [None, cls.__new__(cls), subclass.__new__(subclass)]


def whole_objects():
    """One of each native class, by name."""
    g = aneext.Graph()
    g.output("y", g.input("x", (1,)) + 1)
    module = g._builder.to_module()
    block = module.function()[0]
    program = aneext.compile(g, device="cpu")
    queue = program.queue()._native
    objects = [module, block, block.ops[0], block.params[0], program, program.request(), queue]
    objects += [queue.stage(np.ones(1, np.float32), None, None, False), _core.Source(module)]
    objects += [aneext.Event(), aneext.Tensor((1,), "float32", "cpu"), _core.IrBytes(b"")]
    objects += [_core.CacheEntry("0" * 64)]
    classes = native_classes().items()
    return {name: next(o for o in objects if isinstance(o, cls)) for name, cls in classes}


def parameters(function):
    """From pybind11's docstring: each one's keyword or None, and its type."""
    text = re.match(r"\w*\((.*)\) -> ", function.__doc__ or "")
    flat = text[1] if text else ""
    for _ in range(4):
        flat = re.sub(r"\[([^][]*)\]", lambda found: f"<{found[1].replace(',', ';')}>", flat)
    positional, _, keywords = flat.partition("*, ")
    pattern = r"(\w+): ([^,=]+)"
    return [(None, kind.strip()) for _, kind in re.findall(pattern, positional)] + [
        (name, kind.strip()) for name, kind in re.findall(pattern, keywords)
    ]


def class_in(kind):
    """The name of the native class that a type is, or is a sequence of, or None."""
    inner = re.sub(r"^[\w.]*Sequence<(.*)>$", r"\1", kind)
    name = CPP_NAMES.get(inner, inner.rpartition(".")[2])
    return name if name in native_classes() else None


def attempt(function, /, *arguments, **keywords):
    """Whether it raised. A failed allocation would be a sign of garbage."""
    try:
        function(*arguments, **keywords)
    except Exception as error:
        assert not isinstance(error, MemoryError | SystemError), error
        return True
    return False


def sweep_arguments(function, owner, whole):
    """Spoils one argument at a time. The others are of the right type, or it would not be read."""
    signature = parameters(function)
    if owner and signature:
        signature[0] = (None, owner.__name__)

    def fit(value, kind):
        return [value] if "Sequence" in kind else value

    def good(kind):
        if name := class_in(kind):
            return fit(whole[name], kind)
        outer = kind.partition("<")[0]
        return next((value for word, value in PLAIN_VALUES.items() if word in outer), None)

    everything = [one for cls in native_classes().values() for one in hollow(cls)[1:2]]
    for index, (_, kind) in enumerate(signature):
        name = class_in(kind)
        is_constructor = function.__name__ == "__init__"
        for bad in hollow(native_classes()[name]) if name else everything * (kind == "object"):
            values = [good(other) for _, other in signature]
            if is_constructor:
                values[0] = owner.__new__(owner)
            values[index] = fit(bad, kind)
            pairs = list(zip(signature, values, strict=True))
            raised = attempt(
                function,
                *(value for (keyword, _), value in pairs if not keyword),
                **{keyword: value for (keyword, _), value in pairs if keyword},
            )
            may_return = (is_constructor and index == 0) or function.__name__ in (
                "__eq__",
                "__ne__",
            )
            assert raised or not name or may_return, (index, bad is None)


def sweep_class(cls, whole):
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        if member is inspect.getattr_static(object, name, None) or name.startswith("_pybind11"):
            continue
        print(f"{cls.__name__}.{name}", flush=True)
        is_property = isinstance(member, property)
        functions = [member.fget, member.fset] if is_property else [getattr(cls, name)]
        for function in filter(callable, functions):
            if cls in native_classes().values():
                is_static = isinstance(member, staticmethod)
                sweep_arguments(function, None if is_static else cls, whole)
            for count in range(3):
                for bad in hollow(cls):
                    attempt(function, bad, *[{}] * count)


def sweep():
    whole = whole_objects()
    for cls in {*native_classes().values(), *public_classes()}:
        sweep_class(cls, whole)
    for name, member in vars(_core).items():
        if inspect.isbuiltin(member) and any(class_in(kind) for _, kind in parameters(member)):
            print(name, flush=True)
            sweep_arguments(member, None, whole)

    program = whole["Program"]
    for bad in [
        one for cls in (aneext.Tensor, aneext.Event, aneext.Request) for one in hollow(cls)
    ]:
        print(f"{type(bad)} in a container or as a buffer", flush=True)
        assert attempt(memoryview, bad)
        assert attempt(program, bad)
        assert attempt(program.request, bind={"x": bad})
        assert attempt(program.queue().submit, bad)
        assert attempt(program.queue().submit, np.ones(1, np.float32), wait=(bad, 1))

    print("a second __init__ changes nothing", flush=True)
    tensor, event = aneext.Tensor((1,), "float32"), aneext.Event()
    view = np.asarray(tensor)
    event.signal(3)
    tensor.__init__((2,), "int32")
    event.__init__()
    view[...] = 5
    assert (tensor[...].tolist(), event.value) == ([5], 3)


if __name__ == "__main__":
    faulthandler.enable()
    faulthandler.dump_traceback_later(120, exit=True)
    sweep()
