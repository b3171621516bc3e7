"""A run in memory. It is changed on the event loop alone, and written through to the store."""

from __future__ import annotations

import asyncio
import collections
import time
from collections.abc import Iterable
from typing import Protocol

from mldiag_schema import records, wire
from mldiag_schema.records import Host, HostProfile, Process, Record, Session
from mldiag_server import lives
from mldiag_server.diagnosis.signs import Signs

STUCK_AFTER = 10  # seconds past a pod's deadline for stopping

LayoutKey = tuple[tuple[str, tuple[tuple[str, str], ...]], ...]


def layout_key(series: list[wire.Series]) -> LayoutKey:
    return tuple((each.name, tuple(each.labels.items())) for each in series)


class Link(Protocol):
    """The open connection to a host's sidecar."""

    def send(self, command: wire.Command) -> None: ...

    def close(self) -> None: ...


class LiveRun:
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
        self.signs = Signs()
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

    def open_incidents(self) -> list[records.Incident]:
        """The newest first."""
        return [each for _, each in sorted(self.incidents.items(), reverse=True) if each.resolved is None]

    def current_hosts(self) -> list[Host]:
        """Those of the latest attempt, and any that have lived on into it."""
        if not self.record.attempts:
            return []
        latest = self.record.attempts[-1]
        own = (host for host in self.hosts.values() if host.attempt == latest.number)
        newest = {place[-1].number for place in lives.places(own)}
        return [
            host
            for host in self.hosts.values()
            if host.number in newest
            or (host.generation == latest.generation and not (host.ended or host.terminating))
        ]

    def programs_of(self, host: Host) -> list[Process]:
        """Its processes of all lives, less their forks. The oldest first."""
        own = (p for p in self.processes.get(host.number, {}).values() if not p.state.forked)
        return sorted(own, key=lambda process: process.state.started)

    def trainers_of(self, host: Host) -> list[Process]:
        """The processes of its latest life that train, rather than load data or run a tool."""
        own = [p for p in self.programs_of(host) if p.attempt == host.attempt]
        if host.restarts:
            own = [process for process in own if process.state.started >= host.restarts[-1]]
        if len(own) < 2:
            return own
        stepping = [process for process in own if process.pulse and process.pulse.advances]
        with_framework = [process for process in own if process.state.framework]
        if stepping and all(process.state.fault or process.state.killed for process in stepping):
            # A script or a launcher may be trying again, and that try has taken no step yet.
            retries = [p for p in with_framework if p.state.started > stepping[-1].state.started]
            return [process for process in retries if not process.state.ended] or stepping
        return stepping or with_framework or own

    def training_roles(self, hosts: list[Host]) -> set[str]:
        """The roles with the best sign of training. Others are helpers, such as a TensorBoard uploader."""
        roles = {host.role for host in hosts}
        if len(roles) < 2:
            return roles
        processes = [(host.role, process) for host in hosts for process in self.trainers_of(host)]
        if accelerated := {host.role for host in hosts if host.accelerator}:
            if any(role in accelerated for role, _ in processes):
                return accelerated
            # No program is seen beside the accelerators, so one that takes steps drives them, as under Pathways.
            return accelerated | {role for role, p in processes if p.pulse and p.pulse.advances}
        training = {role for role, p in processes if p.state.framework or (p.pulse and p.pulse.advances)}
        return training or {role for role, _ in processes} or roles

    def training_hosts(self) -> list[Host]:
        hosts = self.current_hosts()
        roles = self.training_roles(hosts)
        return [host for host in hosts if host.role in roles]

    def ranks_of(self, host: Host) -> list[int]:
        """What its processes say, or else its place in the workload."""
        said = {process.state.rank for process in self.trainers_of(host)}
        return sorted(rank for rank in said if rank is not None) or ([] if host.rank is None else [host.rank])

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
