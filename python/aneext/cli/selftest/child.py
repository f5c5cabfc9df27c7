"""The process that runs one check: `python -m aneext.cli.selftest.child NAME LOG FIRST_STEP`."""

import json
import sys

from .catalog import all_checks
from .trials import observe


def main(name: str, path: str, first: str) -> None:
    steps = all_checks()[name].steps()
    # Line by line, so that what was seen before a crash survives it.
    with open(path, "a", encoding="utf-8", buffering=1) as log:
        for number in range(int(first), len(steps)):
            ahead = [step.subject for step in steps[number:]]
            log.write(json.dumps({"step": number, "ahead": ahead}) + "\n")
            for observation in observe(steps[number]):
                log.write(json.dumps(observation) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
