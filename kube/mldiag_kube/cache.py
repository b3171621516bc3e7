"""Remembers answers for a while, with one request in flight for each question."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Cache(Generic[T]):
    def __init__(self, lifetime: float, capacity: int = 10_000) -> None:
        self._lifetime = lifetime
        self._capacity = capacity
        self._entries: dict[Hashable, tuple[tuple[float, float], asyncio.Task[T]]] = {}

    async def get(self, key: Hashable, fetch: Callable[[], Coroutine[Any, Any, T]]) -> T:
        # The monotonic clock stops while a laptop sleeps, and the wall clock can be set back.
        now = time.monotonic(), time.time()
        while self._entries:  # they are in order of age
            oldest, (then, _) = next(iter(self._entries.items()))
            age = max(now[0] - then[0], now[1] - then[1])
            if age < self._lifetime and len(self._entries) < self._capacity:
                break
            del self._entries[oldest]
        if key not in self._entries:
            task = asyncio.create_task(fetch())
            task.add_done_callback(lambda done: self._forget_failure(key, done))
            self._entries[key] = (now, task)
        # One caller's timeout must not cancel the request that others wait for.
        return await asyncio.shield(self._entries[key][1])

    def _forget_failure(self, key: Hashable, task: asyncio.Task[T]) -> None:
        if task.cancelled() or task.exception():
            self._entries.pop(key, None)
