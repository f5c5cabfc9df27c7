"""A program's asynchronous queue."""

from __future__ import annotations

import collections
import concurrent.futures
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from . import _core
from ._future import EventPoint, Future

if TYPE_CHECKING:
    from ._event_loop import LoopQueues


class Queue:
    """Runs a program's requests asynchronously. Get one from `Program.queue`.

    A payload is an array, a tuple of arrays, a dict of them by name, or a `Request`. Its result is
    that of `program(...)`, that of `program.run(...)`, or the `Request`. Safe from any thread.
    """

    __module__ = "aneext"

    def __init__(self, program: _core.Program, *, depth: int = 127, deadline: float = 60.0) -> None:
        self._native = _core.Queue(program, depth, deadline, Future)
        self._depth = int(depth)
        self._loops: LoopQueues | None = None

    @property
    def in_flight(self) -> int:
        """The requests that hold a slot: those not ended, and overdue ones that the device has."""
        return self._native.in_flight()

    def submit(
        self,
        payload: Any,
        *,
        timeout: float | None = None,
        wait: EventPoint | None = None,
        signal: EventPoint | None = None,
    ) -> concurrent.futures.Future[Any]:
        """Copy the arrays in, wait for a slot, and start the request.

        Raises `QueueFull` if no slot comes free in `timeout` seconds, or at once in a callback. The
        request starts when the event of `wait` reaches its value, and raises the event of `signal`
        to its value when it ends, even if it fails.
        """
        return self._native.submit(payload, timeout, wait, signal)

    async def run(
        self,
        payload: Any,
        *,
        timeout: float | None = None,
        wait: EventPoint | None = None,
        signal: EventPoint | None = None,
    ) -> Any:
        """Submit the payload and return its result, without ever blocking the event loop.

        Cancelling the task cancels the request, unless it has started.
        """
        if self._loops is None:
            from ._event_loop import LoopQueues

            self._loops = LoopQueues(self._native, self._depth)
        return await self._loops.current(timeout).run(payload, timeout, wait, signal)

    def map(self, payloads: Iterable[Any]) -> Iterator[Any]:
        """Yield the result of each payload, in order, reading at most `depth` payloads ahead.

        An error is raised in its turn, after the results before it. Stopping early cancels what has
        not started.
        """
        submit = self._native.submit
        pending: collections.deque[concurrent.futures.Future[Any]] = collections.deque()
        source = iter(payloads)
        try:
            while True:
                try:
                    pending.append(submit(next(source), None, None, None))
                except StopIteration:
                    break
                except Exception:
                    while pending:
                        yield pending.popleft().result()
                    raise
                while pending and (len(pending) >= self._depth or pending[0].done()):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()

    def drain(self) -> None:
        """Wait until every request submitted so far has ended and its callbacks have returned."""
        self._native.drain()

    def close(self) -> None:
        """Refuse further requests, and drain unless this is a callback. Repeatable."""
        self._native.close()
        if not _core.in_callback() and not self._native.inherited():
            self._native.drain()

    def __enter__(self) -> Queue:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None or issubclass(kind, Exception):
            self.close()
        else:  # Ctrl-C, sys.exit or a cancelled task must not wait for the queue.
            self._native.close()
            self._native.cancel_unstarted()

    def __repr__(self) -> str:
        return f"<aneext.Queue with {self.in_flight} of {self._depth} in flight>"
