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
from collections.abc import Generator
from typing import Any

from . import _core
from ._errors import InputError, QueueFull
from ._future import EventPoint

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


async def _wait_for_slot(slot: asyncio.Future[None], until: float | None) -> None:
    try:
        await asyncio.wait_for(slot, None if until is None else until - slot.get_loop().time())
    except asyncio.TimeoutError:
        raise QueueFull("no slot came free in time") from None


class _Turns:
    """A semaphore that serves its waiters in order, and is much cheaper than asyncio's."""

    def __init__(self, loop: asyncio.AbstractEventLoop, count: int) -> None:
        self.free = count  # A task that finds one free takes it itself, which saves a call.
        self._loop = loop
        self._waiters: collections.OrderedDict[asyncio.Future[None], None] = (
            collections.OrderedDict()
        )

    async def wait(self, until: float | None) -> None:
        waiter = self._loop.create_future()
        self._waiters[waiter] = None
        try:
            await _wait_for_slot(waiter, until)
        except BaseException:
            self._waiters.pop(waiter, None)
            if waiter.done() and not waiter.cancelled():
                self.pass_on()
            raise

    def pass_on(self) -> None:
        while self._waiters and not self._loop.is_closed():
            waiter, _ = self._waiters.popitem(last=False)
            if not waiter.done():
                waiter.set_result(None)
                return
        self.free += 1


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
        self._array_turns = _Turns(loop, depth)
        # Requests can share memory, so each keeps those behind it waiting until it has its slot.
        self._request_turn = _Turns(loop, 1)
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
        held: _Turns | None = None
        self._tasks += 1
        try:
            # Those that have the turns may be waiting for this very signal.
            if signal is None:
                turns = self._request_turn if type(payload) is _core.Request else self._array_turns
                if turns.free:
                    turns.free -= 1
                else:
                    await turns.wait(until)
                held = turns
            native = self._native
            ticket = native.stage(payload, wait, signal, True)
            if ticket is None:  # It has much to copy, or a shape to compile.
                ticket = await self.loop.run_in_executor(
                    None, native.stage, payload, wait, signal, False
                )
                assert ticket is not None
            while (future := native.start(ticket, payload, 0)) is None:
                await _wait_for_slot(self._room(), until)
            if held is self._request_turn:
                held = None
                self._request_turn.pass_on()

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
            if held is not None:
                held.pass_on()
            self._tasks -= 1
            if not self._tasks:
                self._by_loop.pop(self.loop, None)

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
