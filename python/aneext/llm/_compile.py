"""Compiles the decoder for the devices that were asked for."""

from __future__ import annotations

import hashlib
from typing import Any

from .. import _core
from .._devices import devices
from .._errors import DeviceError, InputError
from .._program import Program, compile
from .._progress import tracked
from ._cache import Cache
from ._decoder import build_body, build_head
from ._runner import Runner
from ._samples import samples_of
from ._session import Session
from ._store import Store
from ._tokenizer import Tokenizer

ENGINE_CHUNK = 128
CPU_CHUNK = 256

# The least model, on which `compile` finds fault with options before a large one is read.
_NOTHING = "program(1.3) { func main<ios18>(tensor<fp16, [1]> x) { } -> (x); }"


def check_options(device: str, emulate: str | None, threads: int | None) -> None:
    if device not in ("auto", "ane", "cpu"):
        raise InputError(f'device must be "auto", "ane" or "cpu", not {device!r}')
    if device == "cpu" and emulate is not None:
        raise InputError('emulate stands in for the engine, so it cannot go with the device "cpu"')
    compile(_NOTHING, device="cpu", emulate=emulate, threads=threads).close()
    if device == "ane" and emulate is None and not (engine := devices()[0]).available:
        raise DeviceError(f"the Neural Engine is not available: {engine.reason}")


def start_session(
    store: Store,
    tokenizer: Tokenizer,
    context: int,
    device: str,
    emulate: str | None,
    threads: int | None,
) -> Session:
    modules: list[Any] = [build_body(store), build_head(store)]
    body, head = (
        compile(module.with_rounded_activations(), device="cpu", threads=threads)
        for module in modules
    )
    prefill = decoding = Runner(body, head, CPU_CHUNK)
    has_surfaces = device != "cpu" and emulate is None and devices()[0].available
    if has_surfaces or emulate is not None:
        options: dict[str, Any] = {"device": device} if has_surfaces else {"emulate": emulate}
        options |= {"allow_cpu": True, "threads": threads}  # Tokens are looked up on the CPU.
        body, head = _for_engine(modules, store, tokenizer, decoding, options)
        engine = "simulated ane" if devices()[0].simulated else "ane"
        prefill = Runner(
            body, head, ENGINE_CHUNK, engine if has_surfaces else f"emulated {emulate}"
        )
        if device == "ane":
            decoding = prefill
    cache = Cache(store.architecture, context, "ane" if has_surfaces else "cpu")
    session = Session(store.architecture, cache, prefill, decoding)
    with tracked([session], "Compiling") as sessions:
        for each in sessions:
            each.prepare()
    return session


def _for_engine(
    modules: list[Any], store: Store, tokenizer: Tokenizer, cpu: Runner, options: dict[str, Any]
) -> list[Program]:
    """What the samples showed is kept with the weights, by the chip and the ops that it is for."""
    ops = [(op.kind, op.origin[2]) for module in modules for op in module.function()[0].ops]
    chip = options.get("emulate") or _core.engine_status()["rules"]
    note = f"ranges-{hashlib.sha256(repr([chip, ops]).encode()).hexdigest()[:16]}.json"
    if not (calibrations := store.note(note)):
        calibrations = []
        with tracked(range(len(modules)), "Measuring ranges for fp16") as indices:
            samples = samples_of(store.architecture, tokenizer, cpu)
            for i in indices:
                with compile(modules[i], samples=samples[i], **options) as program:
                    calibrations.append(program._module().calibration)  # noqa: SLF001
        store.set_note(note, calibrations)
    # In this form they vouch for every length, so no size of the cache costs a check on the CPU.
    for module, calibration in zip(modules, calibrations, strict=True):
        module.calibration = calibration
    return [compile(module, **options) for module in modules]
