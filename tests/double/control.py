"""Controls the test double from Python. control.h lists the settings, faults and counters."""

import contextlib
import ctypes
import os
import time
from ctypes import c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p

_SIGNATURES = {
    "reset": (None,),
    "set": (c_int, c_char_p, c_double),
    "inject": (c_int, c_char_p, c_int64, c_double, c_uint64),
    "plant": (c_int, c_char_p, c_char_p),
    "count": (c_int64, c_char_p),
    "hold": (None, c_int),
    "release": (None, c_int64, c_int),
    "let_go": (None,),
    "take_violations": (c_size_t, c_char_p, c_size_t),
    "time_next": (None, c_int64, c_void_p),
    "surface_create": (c_void_p, c_size_t),
    "surface_address": (c_void_p, c_void_p),
    "surface_release": (None, c_void_p),
    "event_create": (c_void_p,),
    "event_value": (c_uint64, c_void_p),
    "event_signal": (None, c_void_p, c_uint64),
    "event_release": (None, c_void_p),
}


def is_requested():
    """Whether this process uses the double as its engine."""
    return bool(os.environ.get("ANEEXT_DOUBLE"))


class Double:
    """The double that `ANEEXT_DOUBLE` names. Every instance controls the same state."""

    def __init__(self):
        library = ctypes.CDLL(os.environ["ANEEXT_DOUBLE"])
        self._functions = {}
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(library, f"aneext_double_{name}")
            function.restype, function.argtypes = result, arguments
            self._functions[name] = function

    def _call(self, function, *arguments):
        return self._functions[function](*arguments)

    def _call_by_name(self, function, name, *arguments):
        result = self._call(function, name.encode(), *arguments)
        if result < 0:
            raise KeyError(f"{function}: the double knows no {name!r}")
        return result

    def reset(self):
        self._call("reset")

    def set(self, **settings):
        for name, value in settings.items():
            self._call_by_name("set", name, value)

    def inject(self, fault, count=None, *, rate=0.0, seed=0):
        """Hits the next `count` chances (one, unless a rate is given), then each at `rate`."""
        if count is None:
            count = 0 if rate else 1
        self._call_by_name("inject", fault, count, rate, seed)

    def plant(self, fault, *ops):
        """Gives the fault to every program that has all of `ops`."""
        self._call_by_name("plant", fault, "+".join(ops).encode())

    def count(self, counter):
        return self._call_by_name("count", counter)

    def wait_for(self, counter, value, timeout=10.0):
        """Waits until the counter equals `value`."""
        deadline = time.monotonic() + timeout
        while (seen := self.count(counter)) != value:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{counter} is {seen}, not {value}")
            time.sleep(0.001)

    def hold(self, *, synchronous=False):
        self._call("hold", synchronous)

    def release(self, count=None, *, newest_first=False):
        """Lets `count` requests through the gate, or opens it."""
        self._call("release", -1 if count is None else count, newest_first)

    @contextlib.contextmanager
    def held(self, *, synchronous=False):
        self.hold(synchronous=synchronous)
        try:
            yield
        finally:
            self.release()

    def let_go(self):
        self._call("let_go")

    def take_violations(self):
        text = ctypes.create_string_buffer(1 << 14)
        self._call("take_violations", text, len(text))
        return text.value.decode(errors="replace").splitlines()

    def time_direct_calls(self, run, calls):
        """Nanoseconds of each of `calls` direct calls of the selector that `run()` ends in."""
        nanoseconds = (c_int64 * calls)()
        self._call("time_next", calls, nanoseconds)
        try:
            run()
        finally:
            self._call("time_next", 0, None)
        return list(nanoseconds)

    def create_surface(self, size):
        """A foreign `IOSurfaceRef`, as an integer."""
        return self._call("surface_create", size)

    def surface_address(self, surface):
        return self._call("surface_address", surface)

    def surface_memory(self, surface, size):
        """The first `size` bytes, writable and with no lock taken: what a GPU sees."""
        return (ctypes.c_ubyte * size).from_address(self.surface_address(surface))

    def release_surface(self, surface):
        self._call("surface_release", surface)

    def create_event(self):
        """A foreign `MTLSharedEvent`, as an integer."""
        return self._call("event_create")

    def event_value(self, event):
        return self._call("event_value", event)

    def signal_event(self, event, value):
        self._call("event_signal", event, value)

    def release_event(self, event):
        self._call("event_release", event)
