"""The process that runs one check: `python -m aneext.cli.selftest.child NAME LOG`."""

import json
import sys

from ..._errors import Error
from .catalog import all_checks
from .check import Observation
from .trials import observe_error


def main(name: str, path: str) -> None:
    # Line by line, so that what was seen before a crash survives it.
    with open(path, "a", encoding="utf-8", buffering=1) as log:

        def record(observation: Observation) -> None:
            log.write(json.dumps(observation) + "\n")

        try:
            for observation in all_checks()[name].probe():
                record(observation)
        except Error as error:
            record(observe_error("", error))


if __name__ == "__main__":
    main(*sys.argv[1:])
