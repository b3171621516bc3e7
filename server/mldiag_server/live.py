"""A run in memory. It is changed on the event loop alone, and written through to the store."""

from __future__ import annotations

import asyncio
import collections
import time
from collections.abc import Iterable
from typing import Protocol

from mldiag_schema import records, wire
from mldiag_schema.records import Host, HostProfile, Process, Record, Session
from mldiag_server.diagnosis.facts import RunFacts
from mldiag_server.diagnosis.history import History
from mldiag_server.diagnosis.tracker import IncidentTracker

STUCK_AFTER = 10  # seconds past a pod's deadline for stopping

LayoutKey = tuple[tuple[str, tuple[tuple[str, str], ...]], ...]


def layout_key(series: list[wire.Series]) -> LayoutKey:
    return tuple((each.name, tuple(each.labels.items())) for each in series)


class Link(Protocol):
    """The open connection to a host's sidecar."""

    def send(self, command: wire.Command) -> None: ...

    def close(self) -> None: ...


class LiveRun(RunFacts):
    def __init__(self, run_id: int, record: records.Run, stored: Iterable[Record] = ()) -> None:
        self.id = run_id
        self.record = record
        self.declared = records.Declared()
        self.names = records.MetricNames()
        self.layouts: dict[LayoutKey, records.Layout] = {}
        self.hosts: dict[int, Host] = {}
        self.by_uid: dict[str, Host] = {}
        self.processes: dict[int, dict[str, Process]] = collections.defaultdict(dict)
        self.process_count = 0
        self.sessions: dict[str, Session] = {}
        self.profiles: dict[str, dict[str, HostProfile]] = collections.defaultdict(dict)
        self.incidents: dict[int, records.Incident] = {}

        # Not stored.
        self.loaded = time.time()
        self.history = History()
        self.tracker = IncidentTracker()
        self.diagnosed = 0.0
        self.ends_seen: dict[int, float] = {}
        """When each attempt that still awaits evidence was first seen to have ended."""
        self.links: dict[int, Link] = {}
        self.locks: dict[int, asyncio.Lock] = collections.defaultdict(asyncio.Lock)
        self.uncertain: set[int] = set()
        """Hosts whose last commit failed, and so may or may not have happened."""
        self.inspections: dict[tuple[int, str], asyncio.Future[wire.Inspection]] = {}
        self.unsaved: dict[int, Record] = {}
        self.deleted = False
        for each in stored:
            self.hold(each)

    def hold(self, record: Record) -> None:
        match record:
            case records.Declared():
                self.declared = record
            case records.MetricNames():
                self.names = record
            case records.Layout():
                self.layouts[layout_key(record.series)] = record
            case Host():
                self.hosts[record.number] = self.by_uid[record.uid] = record
            case Process():
                self.processes[record.host][record.key] = record
                self.process_count = max(self.process_count, record.number + 1)
            case records.Incident():
                self.incidents[record.number] = record
            case Session():
                self.sessions[record.session] = record
            case HostProfile():
                self.profiles[record.session][record.pod] = record

    def touch(self, record: Record) -> None:
        """Holds a new or changed record, and has the next save write it."""
        self.hold(record)
        self.unsaved[id(record)] = record

    def stuck(self, host: Host, now: float) -> bool:
        return not host.gone and host.deadline is not None and now > host.deadline + STUCK_AFTER

    def dropped(self) -> dict[str, int]:
        counts: collections.Counter[str] = collections.Counter()
        for processes in self.processes.values():
            for process in processes.values():
                if process.state.dropped or process.lost:
                    counts.update(process.state.dropped)
                    counts.update(process.lost)
        return dict(counts)

    def incomplete(self) -> list[str]:
        """Pods that ran, and ended without their sidecar's last word."""
        ran = (host for host in self.hosts.values() if host.injected and host.started and host.ended)
        return [host.pod for host in ran if not host.drained and host.number not in self.links]
