"""A snapshot of the run's training processes, and how to speak of them."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mldiag_schema import wire
from mldiag_schema.records import Culprit, Host, Process
from mldiag_server.diagnosis.history import FRESH, SLOW_BY_NATURE, HostHistory, ProcessHistory
from mldiag_server.live import LiveRun

SILENT = 5.0  # seconds without a pulse, which is renewed every second
MAX_CULPRITS = 16


@dataclass(slots=True, eq=False)
class Rank:
    """A training process, or a host on which none is known."""

    host: Host
    signs: HostHistory
    process: Process | None
    history: ProcessHistory | None
    pulse: wire.Pulse | None
    number: int | None
    fresh: bool

    @property
    def exited(self) -> bool:
        return self.host.ended or bool(self.process and self.process.state.ended)

    @property
    def silence(self) -> float:
        """For how long its sidecar has seen no pulse: it holds the GIL, or is stopped."""
        return (self.signs.heard or 0) - (self.pulse.time + self.signs.skew) if self.pulse else 0

    @property
    def state(self) -> str:
        if self.exited:
            return "exited"
        if not self.fresh:
            return "unreachable" if self.host.reported else "unknown"
        if self.silence > SILENT:
            return "silent"
        return self.pulse.current.activity if self.pulse and self.pulse.current else "unknown"

    @property
    def excuse(self) -> str | None:
        """What it is doing that takes long by nature."""
        if not (self.fresh and self.pulse and self.pulse.current) or self.exited:
            return None
        if self.pulse.tracing and self.silence > 2:
            return "profile"
        return self.pulse.current.activity if self.pulse.current.activity in SLOW_BY_NATURE else None

    @property
    def fault(self) -> wire.Fault | None:
        return self.process.state.fault if self.process else None

    @property
    def location(self) -> str | None:
        if self.fault and self.fault.location:
            return self.fault.location
        return self.pulse.current.location if self.pulse and self.pulse.current else None

    @property
    def stack(self) -> list[str]:
        if self.fault and self.fault.location:
            return self.fault.stack
        return self.pulse.stack if self.pulse else []

    @property
    def name(self) -> str:
        return self.host.pod if self.number is None else f"rank {self.number} ({self.host.pod})"

    def culprit(self, location: str | None = None) -> Culprit:
        """At that line, or else where it is now."""
        stack = self.stack if location in (None, self.location) else []
        return Culprit(
            pod=self.host.pod,
            node=self.host.node,
            rank=self.number,
            location=location or self.location,
            stack=stack,
        )


def snapshot(run: LiveRun, hosts: Iterable[Host], now: float) -> list[Rank]:
    ranks = []
    for host in hosts:
        signs = run.history.hosts[host.number]
        fresh = signs.heard is not None and now - signs.heard <= FRESH
        if not (processes := run.trainers_of(host)):
            ranks.append(Rank(host, signs, None, None, None, host.rank, fresh))
        # One that has ended beside others that go on was a tool, or has been replaced.
        for process in [each for each in processes if not each.state.ended] or processes[-1:]:
            history = run.history.processes[process.number]
            ranks.append(Rank(host, signs, process, history, process.pulse, process.state.rank, fresh))
    return ranks


def by_role(ranks: Iterable[Rank]) -> list[list[Rank]]:
    groups = collections.defaultdict(list)
    for rank in ranks:
        groups[rank.host.role].append(rank)
    return list(groups.values())


def named(names: Sequence[str]) -> str:
    others = len(names) - 1
    return names[0] + (f" and {others} other{'s' * (others > 1)}" if others else "")


def sentence(text: str) -> str:
    return text[0].upper() + text[1:] if text.startswith("rank ") else text
