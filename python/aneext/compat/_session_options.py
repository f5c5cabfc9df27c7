"""ONNX Runtime's providers and option objects, which are read without importing it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from .._errors import InputError, warn

Providers: TypeAlias = "Sequence[str | tuple[str, Mapping[Any, Any]]] | None"
ProviderOptions: TypeAlias = "Sequence[Mapping[Any, Any]] | None"

CPU = "CPUExecutionProvider"
ENGINE = "ANEExecutionProvider"
_CORE_ML = "CoreMLExecutionProvider"
# Azure's is in every build, so it comes with `providers=get_available_providers()`.
_EXPECTED = (CPU, ENGINE, _CORE_ML, "AzureExecutionProvider")
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_REFUSED = {
    "enable_profiling": "use session.program.profile(inputs)",
    "optimized_model_filepath": "use session.program.save(folder)",
}


def _by_name(providers: Providers, options: ProviderOptions) -> dict[str, Mapping[Any, Any]]:
    entries: Sequence[Any] = providers or []
    if isinstance(entries, str) or not isinstance(entries, Sequence):
        raise InputError(f"providers must be a list, not {type(entries).__name__}")
    if entries and options is not None:
        if not isinstance(options, Sequence) or len(options) != len(entries):
            raise InputError("provider_options must be a list with a dict for each provider")
        entries = list(zip(entries, options, strict=True))
    found: dict[str, Mapping[Any, Any]] = {}
    for entry in entries:
        match (entry, {}) if isinstance(entry, str) else entry:
            case (str(name), Mapping() as settings):
                found.setdefault(name, settings)
            case _:
                raise InputError(f"a provider must be a name, or a name and a dict, not {entry!r}")
    return found


def is_cpu_only(providers: Providers, options: ProviderOptions) -> bool:
    """Whether the caller asked for the CPU and no accelerator."""
    found = _by_name(providers, options)
    if absent := [name for name in found if name not in _EXPECTED]:
        warn(f"aneext has no {', '.join(absent)}; it uses the Neural Engine or the CPU")
    if _CORE_ML in found and found[_CORE_ML].get("MLComputeUnits") in ("CPUOnly", "CPUAndGPU"):
        return ENGINE not in found
    return list(found) == [CPU]


def compile_options(sess_options: Any) -> dict[str, Any]:
    """The other fields tune ONNX Runtime's own optimiser, memory and logs."""
    if sess_options is None:
        return {}
    if not hasattr(sess_options, "intra_op_num_threads"):
        raise InputError(
            f"sess_options must be a SessionOptions or None, not {type(sess_options).__name__}"
        )
    for name, alternative in _REFUSED.items():
        if getattr(sess_options, name, None):
            raise InputError(f"sess_options.{name} is not supported; {alternative}")
    threads = sess_options.intra_op_num_threads
    return {"threads": threads} if threads > 0 else {}


def data_folder(sess_options: Any) -> Path | None:
    """Where a model that is given as bytes has its external data."""
    try:
        return Path(sess_options.get_session_config_entry(_DATA_FOLDER))
    except (AttributeError, RuntimeError):  # No options, or no such entry.
        return None
