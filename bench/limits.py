"""How long the refusal of input past each limit takes, and the peak memory of its process."""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import duration, machine, print_table

import aneext

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from oversized import OVERSIZED


def write(limit: str, path: Path) -> None:
    path.write_text(OVERSIZED[limit][0]())


def refuse(limit: str, path: Path) -> list[str]:
    start = time.perf_counter()
    try:
        program = aneext.compile(path, device="cpu")
        program(*(np.zeros(spec.shape, spec.dtype) for spec in program.inputs.values()))
    except aneext.Error:
        seconds = time.perf_counter() - start
        unit = 2**20 if sys.platform == "darwin" else 2**10
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
        return [limit, duration(seconds), f"{peak:.0f} MB"]
    raise RuntimeError(f"input past the limit on {limit} was accepted")


if __name__ == "__main__":
    rows = []
    # Each task gets a new process, so that the peak is its own.
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        for limit in OVERSIZED:
            pool.apply(write, (limit, Path(folder, "model.mil")))
            rows.append(pool.apply(refuse, (limit, Path(folder, "model.mil"))))
    print(machine(), end="\n\n")
    print_table(["Limit", "Refused in", "Peak memory"], rows)
