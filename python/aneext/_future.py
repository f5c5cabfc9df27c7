"""The future of a queued request."""

from __future__ import annotations

import concurrent.futures
import threading
from collections.abc import Callable
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, FINISHED, LOGGER, PENDING, RUNNING
from typing import Any

from . import _core
from ._errors import Error

Callback = Callable[["concurrent.futures.Future[Any]"], object]
EventPoint = tuple[_core.Event, int]


class Future(concurrent.futures.Future[Any]):
    """A `concurrent.futures.Future` that builds its lock only if `wait` or the like asks for it.

    The core makes these without calling `__init__`, and finishes one that has no lock by storing
    `_result` and `_outcome` while it holds the GIL. It keeps the callbacks, and delivers a future
    promptly only if that has a callback or a waiter; the others ask their ticket.
    """

    # Storing an ordinary attribute can allocate, so collect garbage, and so let go of the GIL.
    __slots__ = ("_exception", "_outcome", "_result", "_ticket", "_watch")

    _ticket: _core.Ticket | None  # Dropped after `_outcome` is set.
    _outcome: str | None
    _result: Any
    _exception: BaseException | None
    _watch: dict[str, Any]  # The lock and the waiters, once someone has asked for them.

    def result(self, timeout: float | None = None) -> Any:
        if self._outcome != FINISHED:
            self._wait(timeout)
        if self._exception is None:
            return self._result
        try:
            raise self._exception
        finally:
            del self  # The traceback would otherwise make a cycle.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return self._exception

    def done(self) -> bool:
        if (ticket := self._ticket) is not None:
            ticket.poll()
        return self._outcome is not None

    def running(self) -> bool:
        return not self.done() and self._state == RUNNING

    def cancelled(self) -> bool:
        return self.done() and self._outcome == CANCELLED_AND_NOTIFIED

    def cancel(self) -> bool:
        if (ticket := self._ticket) is not None:
            for callback in ticket.cancel():
                self._call(callback)
        return self.cancelled()

    def add_done_callback(self, fn: Callback) -> None:
        if (ticket := self._ticket) is None or not ticket.add_callback(fn):
            self._call(fn)

    # What `concurrent.futures.wait` and `as_completed` use.

    @property
    def _state(self) -> str:
        ticket = self._ticket
        return self._outcome or (RUNNING if ticket is not None and ticket.started() else PENDING)

    @_state.setter
    def _state(self, state: str) -> None:
        self._outcome = state

    @property
    def _condition(self) -> threading.Condition:  # type: ignore[override]
        if (ticket := self._ticket) is not None:
            ticket.expedite()
        if "lock" not in self._watch:
            self._watch.setdefault("lock", threading.Condition())
        lock: threading.Condition = self._watch["lock"]
        return lock

    @property
    def _waiters(self) -> list[Any]:  # type: ignore[override]
        if (ticket := self._ticket) is not None:
            if _core.in_callback() and not self.done():
                raise Error("cannot wait for a request inside a queue's callback")
            ticket.require_own()
        waiters: list[Any] = self._watch.setdefault("waiters", [])
        return waiters

    def _wait(self, timeout: float | None) -> None:
        if (ticket := self._ticket) is not None and self._outcome is None:
            ticket.wait(timeout)
        if self._outcome is None:
            raise concurrent.futures.TimeoutError
        if self._outcome != FINISHED:
            raise concurrent.futures.CancelledError

    def _finish(self, result: Any, exception: BaseException | None) -> None:
        with self._condition:
            if self._outcome is None:
                self._result, self._exception = result, exception
                self._announce(FINISHED, "add_result" if exception is None else "add_exception")

    def _finish_cancelled(self) -> None:
        with self._condition:
            if self._outcome is None:
                self._announce(CANCELLED_AND_NOTIFIED, "add_cancelled")

    def _announce(self, outcome: str, notice: str) -> None:
        self._outcome = outcome
        self._ticket = None
        for waiter in self._waiters:
            getattr(waiter, notice)(self)

    def _invoke_callbacks(self) -> None:
        """Does nothing: even after a caller's own `set_result`, they run when the request ends."""

    def _call(self, callback: Callback) -> None:
        try:
            callback(self)
        except Exception as error:
            self._log_callback_error(error)

    def _log_callback_error(self, error: BaseException) -> None:
        LOGGER.error("exception calling callback for %r", self, exc_info=error)
