"""All runs: their index, the ones held in memory, and the work that time alone brings."""

from __future__ import annotations

import asyncio
import collections
import logging
import time
from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter

from mldiag_schema.records import Run
from mldiag_server import attempts, captures
from mldiag_server.diagnosis import snapshot
from mldiag_server.live import LiveRun
from mldiag_server.store import documents, samples
from mldiag_server.store.database import Database, Rows, StoreError, migrate
from mldiag_server.store.volume import Volume

IDLE_SECONDS = 600  # after which a finished run leaves memory
THIN_EVERY = 300
HOSTS_PER_SECOND = 2000  # a larger run is diagnosed less often
LATE_EVIDENCE = 120.0  # for how many seconds after its end an attempt's failure may still be refined

log = logging.getLogger(__name__)


def diagnose(run: LiveRun, now: float, times_blamed: Mapping[str, int]) -> bool:
    """Returns whether anything changed."""
    if now - run.diagnosed < len(run.hosts) / HOSTS_PER_SECOND:
        return False
    run.diagnosed = now
    _stop_awaiting_evidence(run, now)
    taken = snapshot.take(run, now, profiling=captures.exporting(run), times_blamed=times_blamed)
    changed = run.tracker.update(taken)
    for new in changed:
        held = run.record if isinstance(new, Run) else run.incidents.get(new.number, new)
        for name, value in new:  # in place, since others hold on to these records
            setattr(held, name, value)
        run.touch(held)
    return bool(changed)


def _stop_awaiting_evidence(run: LiveRun, now: float) -> None:
    for attempt in run.record.attempts:
        if attempt.awaits_evidence and attempt.ended:
            # After an outage an attempt's end is learned of late, and its evidence later still. And while
            # the server is late nothing is diagnosed, so that time must not count either.
            since = max(run.ends_seen.setdefault(attempt.number, now), run.history.last_interrupted)
            if now - since > LATE_EVIDENCE:
                attempt.awaits_evidence = False
                del run.ends_seen[attempt.number]
                run.touch(run.record)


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
        if diagnose(run, now, self._times_blamed(run.record)) or expired or restarted:
            self.on_change(run)
        await self.save(run)
        idle = time.monotonic() - self._used.get(run.record.uid, 0) > IDLE_SECONDS
        if idle and run.record.phase.final and not (run.links or run.unsaved):
            self.live.pop(run.record.uid, None)
            self._used.pop(run.record.uid, None)

    def _times_blamed(self, run: Run) -> Mapping[str, int]:
        """How often each node was the culprit in other runs. Other namespaces' are not this one's to know."""
        times: collections.Counter[str] = collections.Counter()
        for _, other in self.index.values():
            if other.blamed_nodes and other.namespace == run.namespace and other.uid != run.uid:
                times.update(other.blamed_nodes)
        return times

    async def keep_thinning(self) -> None:
        while True:
            await asyncio.sleep(THIN_EVERY)
            try:
                for run_id, _ in list(self.index.values()):
                    while await self.database.change(partial(samples.thin, run_id=run_id, now=time.time())):
                        await asyncio.sleep(0.5)
            except StoreError as error:
                log.warning("cannot thin system metrics: %s", error)
