"""What this machine can run programs on."""

from __future__ import annotations

from typing import NamedTuple

from . import _core


class DeviceInfo(NamedTuple):
    """A device, whether it is available or not."""

    device: str
    """Either "ane" or "cpu"."""
    available: bool
    simulated: bool
    """Whether the test double stands in for the engine."""
    description: str
    """The chip, or the CPU's instruction set."""
    reason: str
    """Why the device is not available."""


def devices() -> list[DeviceInfo]:
    """The engine and the CPU, in that order."""
    return [DeviceInfo(*row) for row in _core.devices()]


def is_available() -> bool:
    """Whether there is an engine to run on. Safe on any machine."""
    return devices()[0].available
