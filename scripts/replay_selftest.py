"""Compares the outputs in a report of `aneext selftest` with today's emulation; see docs/cli.md."""

from __future__ import annotations

import argparse
import json
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

import aneext
from aneext.cli.selftest import FORMAT
from aneext.cli.selftest.bits.checks import GROUPS
from aneext.cli.selftest.bits.draws import Halves
from aneext.cli.selftest.bits.probe import Probe
from aneext.cli.selftest.bits.recording import compare_bits, unpack


def save(probe: Probe, output: Halves, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with aneext.compile(probe.graph(), device="cpu") as program:
        program.save(folder)
        arrays: dict[str, Any] = dict(zip(program.inputs, probe.inputs, strict=True))
    np.savez(folder / "arrays.npz", **{**arrays, **probe.weights, "y": output})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="write out each probe")
    arguments = parser.parse_args()
    report = json.loads(arguments.report.read_bytes())
    if report.get("format") != FORMAT:
        sys.exit(f"this needs a report of format {FORMAT}; use aneext {report.get('aneext')}")
    if report["simulated"]:
        print("Simulated: these outputs are the test double's, not a Neural Engine's.")

    status = 0
    for check in (check for check in report["checks"] if check["name"] in GROUPS):
        probes = {probe.subject: probe for probe in GROUPS[check["name"]][1]()}
        for number, seen in enumerate(check["observations"]):
            if "recording" not in seen:
                continue
            label, probe = f"{check['name']}, {seen['subject']}", probes.get(seen["subject"])
            if probe is None or probe.digest() != seen["recording"]["operands"]:
                print(f"{label}: it had other operands; use aneext {report['aneext']}")
                status = 1
                continue
            output = unpack(seen["recording"])
            now = compare_bits(probe, output, report["engine"]["rules"])
            print(f"{label}: {now.outcome}, {now.detail}")
            status |= now.outcome != "same bits"
            if arguments.save:
                words = "-".join(re.findall(r"\w+", probe.subject))
                save(probe, output, arguments.save / check["name"] / f"{number}-{words}")
    return status


if __name__ == "__main__":
    sys.exit(main())
