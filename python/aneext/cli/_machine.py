"""A description of this machine, with nothing that identifies it or its user."""

from __future__ import annotations

import platform
from typing import Any

from .. import _core
from .._devices import devices
from ._output import print_line


def describe_machine() -> dict[str, Any]:
    engine = _core.engine_status()
    mac = platform.mac_ver()[0]
    return {
        "aneext": _core.version(),
        "simulated": engine.pop("simulated"),
        "python": platform.python_version(),
        "os": f"macOS {mac}" if mac else platform.system(),
        "architecture": platform.machine(),
        "cpu": devices()[1].description,
        "engine": engine,
    }


def say_if_simulated(simulated: bool) -> None:
    if simulated:
        print_line("Simulated: this is the test double, not a Neural Engine.\n", "bold yellow")
