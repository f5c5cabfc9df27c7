"""ONNX Runtime's `InferenceSession`, over a `Program`."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._errors import Error, InputError
from .._extras import require
from .._program import Program, compile
from . import _session_options
from ._common import check_options, missing_attribute, with_device
from ._session_options import CPU, ENGINE, ProviderOptions, Providers

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ._onnx_description import ModelMetadata, NodeArg

# Keywords that steer ONNX Runtime's own optimiser and providers.
_IGNORED = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
_BIND = "use run, or session.program.request(bind=...) to copy nothing"
_PROFILE = "use session.program.profile(inputs)"
_PLACEMENT = "see session.program.placement"
_ALTERNATIVES = {
    "io_binding": _BIND,
    "run_with_iobinding": _BIND,
    "run_with_ort_values": _BIND,
    "run_with_ortvaluevector": _BIND,
    "create_ortvalue_from_shape_and_type": "use aneext.Tensor",
    "run_async": "use session.program.queue()",
    "end_profiling": _PROFILE,
    "get_profiling_start_time_ns": _PROFILE,
    "get_provider_graph_assignment_info": _PLACEMENT,
    "get_input_epdevices": _PLACEMENT,
    "get_input_memory_infos": "see session.program.inputs",
    "get_output_memory_infos": "see session.program.outputs",
    "set_ep_dynamic_options": "give aneext's options when you make the session",
    "get_tuning_results": "aneext caches what it compiles by itself",
    "set_tuning_results": "aneext caches what it compiles by itself",
}


class InferenceSession:
    """Runs an ONNX model through the calls of `onnxruntime.InferenceSession`.

    Args:
        path_or_bytes: An ONNX file, or its content.
        sess_options: An `onnxruntime.SessionOptions`. Its `intra_op_num_threads` is `threads`.
        providers: The CPU's alone means `device="cpu"`, and anything else `"auto"`.
        provider_options: A dict for each provider.
        **options: Those of `aneext.compile`. They come before the arguments above.
    """

    __module__ = "aneext.compat"

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **options: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise InputError(
                f"the model must be a path or bytes, not {type(path_or_bytes).__name__}; "
                "a ModelProto has SerializeToString()"
            )
        options = {name: value for name, value in options.items() if name not in _IGNORED}
        check_options(options)
        self._sess_options = sess_options
        self._given = _session_options.compile_options(sess_options) | options
        cpu_only = _session_options.is_cpu_only(providers, provider_options)
        require("onnx", "InferenceSession")
        from ..importers.onnx import open_file
        from . import _onnx_description

        source = path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes)
        self._file = open_file(source, _session_options.data_folder(sess_options))
        self._lock = threading.Lock()
        self._load(cpu_only)
        model = self._file.model
        self._ports = _onnx_description.Ports(model, self._program)
        self._metadata = _onnx_description.metadata(model)
        self._overridable = {a.name: a for a in _onnx_description.overridable_initializers(model)}

    @property
    def program(self) -> Program:
        """What runs the model, with its placement, stats, requests and queues."""
        return self._program

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[NDArray[Any]]:
        """The named outputs, or all of them, in the types that the model declares."""
        dtypes = self._ports.output_dtypes
        if isinstance(output_names, str):
            raise InputError(f"output_names must be a list, such as [{output_names!r}], or None")
        names = list(output_names or dtypes)
        for name in names:
            if name not in dtypes:
                raise InputError(f"there is no output {name!r}; the model has {', '.join(dtypes)}")
        if not isinstance(input_feed, Mapping):
            raise InputError(f"input_feed must be a dict, not {type(input_feed).__name__}")
        if run_options is not None:
            self._check_run_options(run_options)
        # `is_tensor` marks an OrtValue.
        feed = {k: x.numpy() if hasattr(x, "is_tensor") else x for k, x in input_feed.items()}
        results = self._program_for(feed).run(feed)
        return [results[name].astype(dtypes[name], copy=False) for name in names]

    def get_inputs(self) -> list[NodeArg]:
        """Each with `name`, `type` and `shape`."""
        return list(self._ports.inputs)

    def get_outputs(self) -> list[NodeArg]:
        """Each with `name`, `type` and `shape`."""
        return list(self._ports.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default. The first run that feeds some compiles again."""
        return list(self._overridable.values())

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> Any:
        """The object that was given, or None."""
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The engine's name comes first if `program.device` is "ane"."""
        return [ENGINE, CPU] if self._program.device == "ane" else [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} for name in self.get_providers()}

    def set_providers(
        self, providers: Providers = None, provider_options: ProviderOptions = None
    ) -> None:
        """Compile again, if that changes the device."""
        cpu_only = _session_options.is_cpu_only(providers, provider_options)
        if with_device(self._given, cpu_only) != self._options:
            self._load(cpu_only)

    def disable_fallback(self) -> None:
        """Does nothing: `device` and `allow_cpu` say what may run on the CPU."""

    def enable_fallback(self) -> None:
        """Does nothing, like `disable_fallback`."""

    if not TYPE_CHECKING:  # Or a type checker would accept any attribute.

        def __getattr__(self, name: str) -> Any:
            raise missing_attribute(self, name, _ALTERNATIVES)

    def _load(self, cpu_only: bool) -> None:
        options = with_device(self._given, cpu_only)
        with self._lock:
            self._program = self._compile(options, frozenset())
            self._options = options
            self._overridden: dict[frozenset[str], Program] = {}

    def _compile(self, options: Mapping[str, Any], fed: frozenset[str]) -> Program:
        from ..importers.onnx import convert

        file = self._file.without_initializers(fed) if fed else self._file
        shapes = options.get("shapes")
        module: Any = convert(file, shapes if isinstance(shapes, Mapping) else {})
        return compile(module, **options)

    def _program_for(self, feed: Mapping[str, Any]) -> Program:
        """Initializers are constants, which fold and fuse, in every run that leaves them alone."""
        fed = frozenset(name for name in feed if name in self._overridable)
        if not fed:
            return self._program
        with self._lock:
            if fed not in self._overridden:
                options = dict(self._options)
                if options.get("samples") is not None:
                    values = {name: feed[name] for name in fed}
                    options["samples"] = [self._named(x) | values for x in options["samples"]]
                self._overridden[fed] = self._compile(options, fed)
            return self._overridden[fed]

    def _named(self, sample: Any) -> dict[str, Any]:
        if isinstance(sample, Mapping):
            return dict(sample)
        arrays = sample if isinstance(sample, tuple) else (sample,)
        return dict(zip(self._program.inputs, arrays, strict=True))

    def _check_run_options(self, run_options: Any) -> None:
        if getattr(run_options, "terminate", False):
            raise Error("the run was not started, because run_options.terminate is set")
        if self._overridable:
            raise InputError(
                "run_options may hold a LoRA adapter for this model's overridable initializers, "
                "which aneext cannot read; leave it out, and put any such weights in input_feed"
            )
