"""`compile` and `Program`. What runs a program is in the core; this is the rest."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _core
from ._devices import devices
from ._errors import InputError
from ._profile import Profile, ProfileEntry
from ._source import Samples, Shapes, SourceLike, Weights, read_with_samples
from ._text import escape

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, DTypeLike

    from ._queue import Queue


class TensorSpec(NamedTuple):
    """A port of a program."""

    name: str
    shape: tuple[Any, ...]
    """Integers, and None for a free dimension."""
    dtype: np.dtype[Any]
    zero_copy: bool = False
    """Whether the device works on a request's tensor itself, with no conversion in between."""
    strides: tuple[int, ...] | None = None
    """Those of a request's tensor, in bytes; None while the program has free dimensions."""


class Segment(NamedTuple):
    """A run of ops on one device."""

    device: str
    ops: tuple[str, ...]
    """Their MIL kinds, in order."""
    reason: str
    """Why they run there."""


class _Totals(NamedTuple):
    cache_hit: bool
    """Whether there is an engine segment, and none had to be compiled."""
    compile_time: float
    load_time: float
    runs: int
    """Failures included."""
    failures: int
    engine_time: float | None
    """None where the system does not report it."""


class Stats(_Totals):
    """Totals since `compile`, over every specialisation. Times are in seconds."""

    # It is no item of the tuple, which programs unpack into six names.
    cpu_runs: int = 0
    """The runs that the CPU answered in the engine's place."""

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, cpu_runs={self.cpu_runs})"


class Program(_core.Program):
    """A loaded program, from `compile`. Safe from many threads.

    Call it with arrays, by position or by name. It returns a new array, or a tuple of them in
    declared order. Each call starts from zeroed states; a `request` keeps them between runs.
    """

    __module__ = "aneext"

    def __init__(self, loaded: _core.Program, options: dict[str, Any]) -> None:
        super().__init__(loaded)
        self._options = options
        self._input_specs = _specs(self._inputs())
        self._output_specs = _specs(self._outputs())

    @property
    def inputs(self) -> Mapping[str, TensorSpec]:
        """In declared order. States and parameters are not among them."""
        return self._input_specs

    @property
    def outputs(self) -> Mapping[str, TensorSpec]:
        """In declared order."""
        return self._output_specs

    @property
    def placement(self) -> list[Segment]:
        """Where the ops run, and why; with free dimensions, in the latest specialisation."""
        return [Segment(*row) for row in self._placement()]

    @property
    def stats(self) -> Stats:
        """The totals so far."""
        cache_hit, compile_time, load_time, runs, failures, engine_time, cpu_runs = self._stats()
        stats = Stats(cache_hit, compile_time, load_time, runs, failures, engine_time or None)
        stats.cpu_runs = cpu_runs
        return stats

    def queue(self, *, depth: int = 127, deadline: float = 60.0) -> Queue:
        """A queue of up to `depth` requests, each of which fails after `deadline` seconds."""
        from ._queue import Queue

        return Queue(self, depth=depth, deadline=deadline)

    def specialize(self, shapes: Shapes) -> Program:
        """A program of its own with these input shapes, compiled now."""
        return Program(self._specialize(shapes), self._options)

    def profile(self, inputs: Mapping[str, ArrayLike]) -> Profile:
        """Time each segment and op of one run, after another run that warms it up."""
        entries = [ProfileEntry(*row) for row in self._profile(inputs)]
        return Profile(entries, simulated=self.device == "ane" and devices()[0].simulated)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the program as plain MIL and weights, which `compile` loads on any device."""
        self._save(os.fsencode(folder))

    def __enter__(self) -> Program:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._saved_files(), self._options)

    def __repr__(self) -> str:
        ports = f"{_signature(self.inputs)} -> {_signature(self.outputs)}"
        return f"<aneext.Program {escape(ports)} on {self.device}>"


def compile(
    source: SourceLike,
    *,
    weights: Weights | None = None,
    device: str = "auto",
    allow_cpu: bool = False,
    function: str | None = None,
    shapes: Shapes | None = None,
    io_dtype: DTypeLike | None = None,
    emulate: str | None = None,
    verbatim: bool = False,
    verify: bool = True,
    threads: int | None = None,
    cache: bool = True,
    samples: Samples | None = None,
    cpu_ops: Sequence[str] = (),
    guard: bool = True,
    buckets: Mapping[str, Sequence[int]] | None = None,
    background: bool = False,
) -> Program:
    """Compile and load a model.

    Args:
        source: MIL text, a `Graph`, a `torch.nn.Module` with `samples`, an `ExportedProgram`, or
            the path of a `.mil` file, a folder with `model.mil`, an `.mlpackage`, an `.onnx` file
            or a `.pt2` file. The last may hold a pickle, so load only one that you trust. Any
            other file is known by its content, and ONNX may also be given as bytes.
        weights: The content of weight files, by their paths as the MIL spells them.
        device: "auto" uses the engine where there is one, and the CPU for what it cannot run.
            "ane" raises unless every op runs on the engine. "cpu" is the CPU.
        allow_cpu: Lets "ane" have CPU segments.
        function: Which function of the model; by default `main`, or the only one.
        shapes: Fixes free dimensions: a shape by an input's name, or a size by a dimension's.
        io_dtype: "float16" or "float32": the type of every float input and output.
        emulate: A chip such as "M1", whose numerics and faults the CPU then reproduces.
        verbatim: Hands the MIL to Apple's compiler, or the emulator, as it is written.
        verify: Compares each engine segment with the emulation before its first use.
        threads: Of the CPU backend; by default it chooses.
        cache: Keeps what Apple's compiler made, for later processes.
        samples: A list of typical inputs, each an array, a tuple or a dict. Values are scaled to
            suit fp16 on them, and ops that still stray go to the CPU. What they show is saved
            with the program.
        cpu_ops: Ops to keep on the CPU: their names, kinds or places as `check` prints them, or
            glob patterns. One that matches nothing raises.
        guard: Checks the first input on the CPU and watches every run, so that fp16's range gives
            no wrong answer. False gives the engine's own answer.
        buckets: Sizes by the name of a free dimension. Each is compiled now; a call is padded with
            zeros to the next, and its outputs trimmed. A model that padding changes raises.
        background: This call and new shapes do not wait for the engine's program. The CPU answers
            until it is loaded, which `Program.ready` waits for.
    """
    # These stay with the program, for pickling. The others are part of its function.
    options = {
        "device": device,
        "allow_cpu": bool(allow_cpu),
        "emulate": emulate,
        "verbatim": bool(verbatim),
        "verify": bool(verify),
        "threads": _thread_count(threads),
        "cache": bool(cache),
        "guard": bool(guard),
        "background": bool(background),
    }
    model, samples = read_with_samples(source, samples, weights, shapes)
    loaded = model.compile(
        function=function,
        shapes=shapes,
        io_dtype=io_dtype,
        samples=samples,
        cpu_ops=cpu_ops,
        buckets=buckets,
        **options,
    )
    return Program(loaded, options)


def _restore(files: dict[str, bytes], options: dict[str, Any]) -> Program:
    return Program(_core.Source.from_saved_files(files).compile(**options), options)


def _thread_count(threads: int | None) -> int:
    if threads is None:
        return 0
    if not hasattr(threads, "__index__") or threads < 1:
        raise InputError(f"threads must be a positive integer or None, not {threads!r}")
    return min(operator.index(threads), 2**31 - 1)


def _specs(rows: list[_core._SpecRow]) -> Mapping[str, TensorSpec]:
    specs = {}
    for name, dims, dtype, zero_copy, strides in rows:
        shape = tuple(None if dim < 0 else dim for dim in dims)
        known = len(strides) == len(shape)
        specs[name] = TensorSpec(name, shape, dtype, zero_copy, tuple(strides) if known else None)
    return MappingProxyType(specs)


def _signature(specs: Mapping[str, TensorSpec]) -> str:
    ports = [f"{spec.name}: {spec.dtype}{list(spec.shape)}" for spec in specs.values()]
    if len(ports) > 5:
        ports[4:] = [f"and {len(ports) - 4} more"]
    return f"({', '.join(ports)})"
