"""Loads a model in aneext or in a peer. Each library is imported only when it is asked for."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Both peers report their use over the network unless told not to.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

Array = NDArray[Any]
Feed = Mapping[str, Array]
Runner = Callable[[Feed], Sequence[Array]]
"""Gives the outputs in their declared order."""


def load_aneext(source: Any, threads: int, device: str = "cpu") -> Runner:
    import aneext

    program = aneext.compile(source, device=device, threads=threads)
    return lambda feed: list(program.run(feed).values())


def onnxruntime_session(model: Path | bytes, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def load_onnxruntime(model: Path, threads: int) -> Runner:
    session = onnxruntime_session(model, threads)
    return lambda feed: session.run(None, feed)


def load_openvino(model: Path, threads: int) -> Runner:
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()


def load_coreml(package: Path) -> Runner:
    import coremltools

    model = coremltools.models.MLModel(str(package))
    names = [output.name for output in model.get_spec().description.output]

    def run(feed: Feed) -> list[Array]:
        narrow = {k: x.astype(np.int32) if x.dtype == np.int64 else x for k, x in feed.items()}
        outputs = model.predict(narrow)
        return [outputs[name] for name in names]

    return run


def check_answer(who: str, actual: Array, expected: Array, tolerance: float) -> None:
    """Ends the benchmark above a relative L2 error: a wrong answer's speed means nothing."""
    difference = actual.astype(np.float64).ravel() - expected.ravel()
    error = float(np.linalg.norm(difference) / np.linalg.norm(expected.astype(np.float64)))
    if not error <= tolerance:
        raise SystemExit(f"{who} is wrong: its relative error is {error:.2g}, above {tolerance}")
