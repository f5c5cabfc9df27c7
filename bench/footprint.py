"""Load time and peak memory, each measured in a process of its own, which runs this file."""

import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import peers

LOADERS = {
    "aneext": peers.load_aneext,
    "onnxruntime": peers.load_onnxruntime,
    "openvino": peers.load_openvino,
}


class Footprint(NamedTuple):
    load_seconds: float
    idle_bytes: int
    """The peak before the model is loaded."""
    peak_bytes: int
    """Of the whole process, over loading and two runs."""


def measure(library: str, model: Path, feed: peers.Feed, threads: int) -> Footprint:
    with tempfile.TemporaryDirectory() as folder:
        inputs = Path(folder, "inputs.npz")
        np.savez(inputs, **feed)
        command = [sys.executable, __file__, library, str(model), str(inputs), str(threads)]
        # The first touch of memory that a virtual machine has given back can cost severalfold.
        runs = [Footprint(*json.loads(subprocess.check_output(command))) for _ in range(3)]
        return min(runs, key=lambda run: run.load_seconds)


def peak_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's ru_maxrss starts at the parent's.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def resident_bytes() -> int:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) * 1024


def _measure_here(library: str, model: str, inputs: str, threads: str) -> Footprint:
    feed = dict(np.load(inputs))
    importlib.import_module(library)
    idle = peak_bytes()
    start = time.perf_counter()
    run = LOADERS[library](Path(model), int(threads))
    loaded = time.perf_counter()
    run(feed)
    run(feed)
    return Footprint(loaded - start, idle, peak_bytes())


if __name__ == "__main__":
    print(json.dumps(_measure_here(*sys.argv[1:])))
