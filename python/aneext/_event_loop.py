"""`await queue.run(...)`: waiting for slots and results on an asyncio event loop."""

from __future__ import annotations

import asyncio
import collections
import concurrent.futures
import contextlib
import math
import numbers
import os
import types
from collections.abc import Awaitable, Generator
from typing import Any

from . import _core
from ._errors import InputError, QueueFull
from ._queue import EventPoint

# The loops that the delivery thread wakes when its batch is over. Waking one for each result would
# cost more than the request does.
_due: set[_LoopQueue] = set()
# The loops with a task that waits for a slot.
_hungry: set[_LoopQueue] = set()


def _wake_loops() -> None:
    while _due:
        with contextlib.suppress(KeyError, RuntimeError):  # Another thread won; a closed loop.
            due = _due.pop()
            due.loop.call_soon_threadsafe(due.resume)
    for hungry in tuple(_hungry):
        try:
            hungry.loop.call_soon_threadsafe(hungry.offer_room)
        except RuntimeError:
            _hungry.discard(hungry)


_core.set_batch_listener(_wake_loops)
os.register_at_fork(after_in_child=_hungry.clear)


def _release(waiters: collections.deque[asyncio.Future[None]]) -> None:
    while waiters:
        waiter = waiters.popleft()
        if not waiter.done():
            waiter.set_result(None)


@types.coroutine
def _yield_to_loop() -> Generator[None, None, None]:
    """`asyncio.sleep(0)`, with one coroutine less."""
    yield


class _LoopQueue:
    """One event loop's use of one queue."""

    def __init__(
        self,
        native: _core.Queue,
        depth: int,
        loop: asyncio.AbstractEventLoop,
        by_loop: dict[asyncio.AbstractEventLoop, _LoopQueue],
    ) -> None:
        self.loop = loop
        self._by_loop = by_loop  # It leaves this with its last task.
        self._tasks = 0
        self._native = native
        # Any number of tasks may wait, but only this many hold a copy of their arrays.
        # Counting them here is much cheaper than `asyncio.Semaphore`.
        self._free_turns = depth
        self._awaiting_turn: collections.OrderedDict[asyncio.Future[None], None] = (
            collections.OrderedDict()
        )
        self._finished: collections.deque[asyncio.Future[None]] = collections.deque()
        self._awaiting_room: collections.deque[asyncio.Future[None]] = collections.deque()

    def resume(self) -> None:
        _release(self._finished)

    def offer_room(self) -> None:
        _hungry.discard(self)
        _release(self._awaiting_room)

    async def run(
        self,
        payload: Any,
        timeout: float | None,
        wait: EventPoint | None,
        signal: EventPoint | None,
    ) -> Any:
        until = None if timeout is None else self.loop.time() + timeout
        has_turn = False
        self._tasks += 1
        try:
            # Those that have the turns may be waiting for this very signal.
            if signal is None:
                if self._free_turns:
                    self._free_turns -= 1
                else:
                    await self._wait_for_turn(until)
                has_turn = True
            native = self._native
            ticket = native.stage(payload, wait, signal, True)
            if ticket is None:  # It has much to copy, or a shape to compile.
                ticket = await self.loop.run_in_executor(
                    None, native.stage, payload, wait, signal, False
                )
                assert ticket is not None
            while (future := native.start(ticket, payload, 0)) is None:
                await self._wait_for_slot(self._room(), until)

            try:
                # A small request ends within a turn of the loop, and then needs no waking.
                await _yield_to_loop()
                if not future.done():
                    await self._ending(future)
                return future.result()
            except asyncio.CancelledError:
                future.cancel()
                raise
            except concurrent.futures.CancelledError:
                raise asyncio.CancelledError from None
        finally:
            if has_turn:
                self._pass_turn()
            self._tasks -= 1
            if not self._tasks:
                self._by_loop.pop(self.loop, None)

    async def _wait_for_turn(self, until: float | None) -> None:
        waiter = self.loop.create_future()
        self._awaiting_turn[waiter] = None
        try:
            await self._wait_for_slot(waiter, until)
        except BaseException:
            self._awaiting_turn.pop(waiter, None)
            if waiter.done() and not waiter.cancelled():
                self._pass_turn()
            raise

    def _pass_turn(self) -> None:
        while self._awaiting_turn and not self.loop.is_closed():
            waiter, _ = self._awaiting_turn.popitem(last=False)
            if not waiter.done():
                waiter.set_result(None)
                return
        self._free_turns += 1

    def _ending(self, future: concurrent.futures.Future[Any]) -> asyncio.Future[None]:
        waiter = self.loop.create_future()

        def finished(_: object) -> None:
            self._finished.append(waiter)
            _due.add(self)

        future.add_done_callback(finished)
        if _due:  # It may have ended too soon for a batch to wake the loop.
            _wake_loops()
        return waiter

    def _room(self) -> asyncio.Future[None]:
        waiter = self.loop.create_future()
        self._awaiting_room.append(waiter)
        _hungry.add(self)
        self._native.announce_room()
        return waiter

    async def _wait_for_slot(self, slot: Awaitable[object], until: float | None) -> None:
        try:
            await asyncio.wait_for(slot, None if until is None else until - self.loop.time())
        except asyncio.TimeoutError:
            raise QueueFull("no slot came free in time") from None


class LoopQueues:
    """One queue's use by event loops. It keeps no loop that has no task in it."""

    def __init__(self, native: _core.Queue, depth: int) -> None:
        self._native = native
        self._depth = depth
        self._by_loop: dict[asyncio.AbstractEventLoop, _LoopQueue] = {}

    def current(self, timeout: float | None) -> _LoopQueue:
        """That of the running loop, for a request with this timeout."""
        if timeout is not None and (not isinstance(timeout, numbers.Real) or math.isnan(timeout)):
            raise InputError(f"timeout must be a number of seconds, not {timeout!r}")
        loop = asyncio.get_running_loop()
        queue = self._by_loop.get(loop)
        if queue is None:
            for other in tuple(self._by_loop):
                if other.is_closed():
                    self._by_loop.pop(other, None)
            queue = self._by_loop[loop] = _LoopQueue(self._native, self._depth, loop, self._by_loop)
        return queue
