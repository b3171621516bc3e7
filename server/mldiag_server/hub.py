"""All runs: their index, the ones held in memory, and the work that time alone brings."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from operator import attrgetter

from mldiag_schema.records import Run
from mldiag_server import attempts, captures
from mldiag_server.diagnosis import incidents
from mldiag_server.live import LiveRun
from mldiag_server.store import documents, samples
from mldiag_server.store.database import Database, Rows, StoreError, migrate
from mldiag_server.store.volume import Volume

IDLE_SECONDS = 600  # after which a finished run leaves memory
THIN_EVERY = 300

log = logging.getLogger(__name__)


class Hub:
    def __init__(self, database: Database, volume: Volume) -> None:
        self.database, self.volume = database, volume
        self.on_change: Callable[[LiveRun], None] = lambda _run: None
        """Called when something has happened that a run's status shows."""
        self.listening_since = time.time()
        self.index: dict[str, tuple[int, Run]] = {}
        self.live: dict[str, LiveRun] = {}
        self._used: dict[str, float] = {}
        self._loading = asyncio.Lock()

    async def open(self) -> None:
        await self.database.change(migrate)
        self.index = {run.uid: (run_id, run) for run_id, run in await self.database.read(documents.all_runs)}

    def runs(self, namespace: str) -> list[Run]:
        """Newest first."""
        own = [
            (run.created, run_id, run) for run_id, run in self.index.values() if run.namespace == namespace
        ]
        return [run for _, _, run in sorted(own, key=lambda each: each[:2], reverse=True)]

    def find(self, namespace: str, name: str) -> Run | None:
        """A run by its own name, or else the newest with this workload or display name."""
        runs = self.runs(namespace)
        matches = (
            run
            for field in ("name", "workload.name", "display_name")
            for run in runs
            if attrgetter(field)(run) == name
        )
        return next(matches, None)

    async def load(self, run: Run) -> LiveRun:
        """The run in memory. One that is not stored yet is stored first."""
        if run.uid not in self.live:
            async with self._loading:
                if run.uid not in self.index:
                    self.index[run.uid] = (
                        await self.database.change(partial(documents.create_run, run=run)),
                        run,
                    )
                if run.uid not in self.live:
                    run_id, record = self.index[run.uid]
                    stored = await self.database.read(partial(documents.of_run, run_id=run_id))
                    self.live[run.uid] = LiveRun(run_id, record, stored)
        self._used[run.uid] = time.monotonic()
        return self.live[run.uid]

    async def save(self, run: LiveRun, more: Rows | None = None) -> None:
        """Commits what has changed in the run, together with `more`."""
        unsaved, run.unsaved = run.unsaved, {}
        rows = [documents.row(run.id, record) for record in unsaved.values()] + (more or [])
        try:
            if rows and not run.deleted:
                await self.database.write(rows)
        except BaseException:
            run.unsaved = unsaved | run.unsaved
            raise

    async def delete(self, uid: str) -> None:
        """Its objects in a bucket are left alone."""
        if uid not in self.index:
            return
        run_id, record = self.index[uid]
        if run := self.live.pop(uid, None):
            run.deleted = True
            for link in run.links.values():
                link.close()
        await self.database.write([])  # waits for what is queued
        await asyncio.to_thread(self.volume.remove, record)
        await self.database.change(partial(documents.delete_run, run_id=run_id))
        self.index.pop(uid, None)

    async def keep_time(self) -> None:
        while True:
            await asyncio.sleep(1)
            for run in list(self.live.values()):
                try:
                    await self.tick(run, time.time())
                except Exception as error:  # one run's trouble must not stop the others
                    log.warning("%s: %s", run.record.name, error, exc_info=not isinstance(error, StoreError))

    async def tick(self, run: LiveRun, now: float) -> None:
        expired = captures.expire(run, now, self.listening_since)
        restarted = attempts.follow_restarts(run, now)
        if incidents.update(run, now, partial(self._blamed, run.record.namespace)) or expired or restarted:
            self.on_change(run)
        await self.save(run)
        idle = time.monotonic() - self._used.get(run.record.uid, 0) > IDLE_SECONDS
        if idle and run.record.phase.final and not (run.links or run.unsaved):
            self.live.pop(run.record.uid, None)
            self._used.pop(run.record.uid, None)

    def _blamed(self, namespace: str, node: str) -> int:
        """How often the node was the culprit. Other namespaces' incidents are not this one's to know."""
        return sum(run.blamed_nodes.get(node, 0) for run in self.runs(namespace))

    async def keep_thinning(self) -> None:
        while True:
            await asyncio.sleep(THIN_EVERY)
            try:
                for run_id, _ in list(self.index.values()):
                    while await self.database.change(partial(samples.thin, run_id=run_id, now=time.time())):
                        await asyncio.sleep(0.5)
            except StoreError as error:
                log.warning("cannot thin system metrics: %s", error)
