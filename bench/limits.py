"""How long it takes to refuse input that is just past a limit.

Each input is compiled and run once, in a fresh process. The peak memory is that whole process's.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from footprint import peak_bytes
from report import Report, Row, parse_args

import aneext

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from oversized import OVERSIZED


def write(limit: str, path: Path) -> None:
    path.write_text(OVERSIZED[limit][0]())


def refuse(limit: str, path: Path) -> Row:
    start = time.perf_counter()
    try:
        program = aneext.compile(path, device="cpu")
        program(*(np.zeros(spec.shape, spec.dtype) for spec in program.inputs.values()))
    except aneext.Error:
        return [limit, time.perf_counter() - start, peak_bytes()]
    raise RuntimeError(f"input past the limit on {limit} was accepted")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limits", nargs="+", choices=OVERSIZED, default=list(OVERSIZED))
    args = parse_args(parser)
    report = Report(args)
    rows = []
    # Each task gets a new process, so that the peak is its own.
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        for limit in args.limits:
            pool.apply(write, (limit, Path(folder, "model.mil")))
            rows.append(pool.apply(refuse, (limit, Path(folder, "model.mil"))))
    report.table("Refusals", {"Limit": "text", "Refused in": "s", "Peak memory": "B"}, rows)
    report.save()


if __name__ == "__main__":
    main()
