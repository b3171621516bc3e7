"""How the lives of one host have failed, from its exits and from what its processes said."""

from __future__ import annotations

import collections
import enum
import hashlib
import math
import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass, field

from mldiag_schema import wire
from mldiag_schema.records import Culprit, Exit, Host, IncidentKind, Process
from mldiag_schema.resources import RunPhase
from mldiag_server.diagnosis import lives, survival
from mldiag_server.diagnosis.survival import Ending
from mldiag_server.live import LiveRun

LOST_PEER = re.compile(
    r"gloo|nccl.*(remote|system error|timeout|abort)|coordination.?service|distributed service|shutdown barrier"
    r"|(closed|reset) by peer.*(collective|rank)|DEADLINE_EXCEEDED.*barrier|another task died|SLICE_FAILURE",
    re.IGNORECASE | re.DOTALL,
)
DEVICE_MEMORY = re.compile(
    r"RESOURCE_EXHAUSTED.*(memory|allocat|hbm)|out of memory|OutOfMemoryError", re.IGNORECASE | re.DOTALL
)
# Addresses, times, ports and process ids differ from one time that a crash happens to the next.
INCIDENTAL = re.compile(r"0x[0-9a-f]+|\d+([.:]\d+)+|\d{4,}")
TOLD_TO_STOP = (128 + signal.SIGTERM, 128 + signal.SIGKILL)

ADVICE = {
    "Crash": "Start with this host's stack and logs. The others' errors are its echo.",
    "host": "Raise the container's memory limit, or lower what the host holds, such as prefetched batches.",
    "device": "Lower the batch size, shard more, or rematerialise. XProf's memory viewer shows the peak.",
    "Preemption": "The program is not at fault. Checkpoint more often, or use capacity that is not preemptible.",
}


class Weight(enum.Enum):
    CAUSE = enum.auto()
    """It may be what started the trouble."""
    ECHO = enum.auto()
    """It only says that a peer, or a launcher's child, was lost."""
    UNSEEN = enum.auto()
    """A life is known to have ended, but not how."""
    STOPPING = enum.auto()
    """Its pod had been told to stop, so it matters only as an earlier failure that happened again."""


@dataclass
class Failure:
    host: Host | None
    attempt: int
    born: float
    """When the process, or else the life, that failed had begun."""
    earliest: float
    latest: float
    """Kubernetes gives times to the second."""
    sources: list[str]
    """The process and the exit that show it, the more lasting first."""
    predicate: str
    weight: Weight = Weight.CAUSE
    kind: IncidentKind = "Crash"
    advice: str = ADVICE["Crash"]
    rank: int | None = None
    process: Process | None = None
    code: int | None = None
    """That of the exit that ended its life."""
    hidden: bool = False
    due: float = 0
    """Until its host has been heard at this time, it may turn out to be something else."""
    survived: list[wire.Fault] = field(default_factory=list)
    """The faults in its life that did no harm."""

    @property
    def fault(self) -> wire.Fault | None:
        return self.process.state.fault if self.process else None

    @property
    def location(self) -> str | None:
        return self.fault.location if self.fault else None

    @property
    def name(self) -> str:
        pod = self.host.pod if self.host else f"attempt {self.attempt}"
        return pod if self.rank is None else f"rank {self.rank} ({pod})"

    def culprit(self) -> Culprit:
        assert self.host
        stack = self.fault.stack if self.fault else []
        return Culprit(
            pod=self.host.pod, node=self.host.node, rank=self.rank, location=self.location, stack=stack
        )

    def mark(self, exact: bool) -> str:
        """What it shares with the same failure in another life: its exception, or else how it exited."""
        place = self.host and (self.host.role, self.host.slot)
        what: object = (self.kind, self.code)
        if exact and self.fault:
            what = (self.fault.type, self.location, INCIDENTAL.sub("", self.fault.message))
        return hashlib.sha256(repr((place, what)).encode()).hexdigest()[:12]


def of_host(run: LiveRun, host: Host) -> Iterator[Failure]:
    yield from _HostEndings(run, host).failures()


class _HostEndings:
    def __init__(self, run: LiveRun, host: Host) -> None:
        self._run, self._host = run, host
        skew = run.history.hosts[host.number].skew
        self._skew = skew if abs(skew) > 2 else 0  # less is mostly the time that a message took

    def failures(self) -> Iterator[Failure]:
        host = self._host
        if host.disruption:
            yield self._preemption(host.disruption)
        ended_by: dict[tuple[int | None, float, str | None], list[Process]] = collections.defaultdict(list)
        for process in self._run.programs_of(host):
            start = lives.start_of(host, process.state.started)
            ended_by[self._exit_of(process, start), start, process.state.container].append(process)
        explained: set[int | None] = set()
        for (index, start, _), life in ended_by.items():
            ended = None if index is None else host.exits[index]
            explained.add(index)
            yield from self._of_life(life, start, ended)
        for index, ended in enumerate(host.exits):
            if index not in explained:
                yield from self._of_life([], self._start_of(ended), ended)
        # When the kubelet restarts a whole pod in place, it wipes the containers' exits.
        for start, following in zip([host.created, *host.restarts], host.restarts, strict=False):
            if not any(start <= each.time <= following for each in host.exits):
                failure = self._failure(
                    start, following, following, f"restart {following}", "was restarted in place"
                )
                failure.weight = Weight.UNSEEN
                yield failure

    def _start_of(self, ended: Exit) -> float:
        return lives.start_of(self._host, ended.started or ended.time - 1)

    def _exit_of(self, process: Process, start: float) -> int | None:
        """The index of the exit that ended the process's container."""
        host, state = self._host, process.state
        alive = state.fault.time if state.fault else process.pulse.time if process.pulse else state.started
        for index, ended in enumerate(host.exits):
            own = ended.container == state.container if state.container else host.trains_in(ended.container)
            if own and ended.time + 1 > alive and self._start_of(ended) <= start:
                return index
        return None

    def _ending(self, start: float, ended: Exit | None) -> Ending | None:
        host = self._host
        if ended:
            return Ending(ended.time, ended.code)
        if following := next((each for each in host.restarts if each > start), None):
            return Ending(following, None)
        # The time is not known, and none is better than a late one, which would excuse the last process.
        if host.phase in ("Succeeded", "Failed") and not host.exits:
            return Ending(-math.inf, 0 if host.phase == "Succeeded" else None)
        return None

    def _of_life(self, life: list[Process], start: float, ended: Exit | None) -> Iterator[Failure]:
        ending = self._ending(start, ended)
        life = survival.with_suspected_faults(life, ending)
        failed = [process for process in life if survival.counts(process, life, ending)]
        counted = {process.number for process in failed}
        survived = [p.state.fault for p in life if p.state.fault and p.number not in counted][-3:]
        # Of several tries in one life, only the last can have ended it.
        last_try = max(
            (p.state.started for p in life if survival.stepped(p) or p.number in counted), default=0
        )
        explained = False
        for process in failed:
            assert process.state.fault
            failure = self._of_fault(process, process.state.fault)
            failure.survived = survived
            if any(survival.relays(process, child) for child in failed):
                failure.weight = Weight.ECHO
            if ending is None:
                failure.due = failure.latest + survival.patience(process, life)
            elif process.state.fault.time >= last_try and not _outlasted(process, life):
                explained, failure.code, failure.hidden = True, ending.code, ending.code == 0
                if ended and ended.reason != "OOMKilled":
                    failure.sources.append(self._source(f"{ended.container} {ended.time}"))
            terminating = self._host.terminating
            if terminating and failure.earliest >= terminating + (failure.weight == Weight.CAUSE):
                failure.weight = Weight.STOPPING
            yield failure
        if ended and ended.code and (not explained or ended.reason == "OOMKilled"):
            failure = self._of_exit(
                ended, start, [p for p in life if p.state.started >= last_try or not p.state.fault]
            )
            failure.survived = survived
            if failure.weight == Weight.CAUSE or ended.code not in TOLD_TO_STOP:
                yield failure

    def _source(self, name: str) -> str:
        return f"host {self._host.number}: {name}"

    def _failure(self, born: float, earliest: float, latest: float, source: str, predicate: str) -> Failure:
        host, skew = self._host, self._skew
        attempt, sources = (
            self._run.attempt_of_failure(host, born, earliest),
            [self._source(source)],
        )
        failure = Failure(host, attempt, born + skew, earliest + skew, latest + skew, sources, predicate)
        failure.rank = next(iter(self._run.ranks_of(host)), None)
        return failure

    def _preemption(self, disruption: str) -> Failure:
        host = self._host
        when = (host.disrupted or host.terminating or host.joined) - self._skew  # the control plane's clock
        predicate = f"was taken away ({disruption.rstrip(': .')})"
        failure = self._failure(lives.start_of(host, when), when - 1, when, "disruption", predicate)
        failure.kind, failure.advice = "Preemption", ADVICE["Preemption"]
        return failure

    def _of_fault(self, process: Process, fault: wire.Fault) -> Failure:
        what, where = fault.brief().rstrip(":."), f" at {fault.location}" if fault.location else ""
        failure = self._failure(
            process.state.started, fault.time, fault.time, process.key, f"failed{where} with {what}"
        )
        failure.process, failure.rank = process, process.state.rank
        if fault.type.endswith("MemoryError") and fault.type != "OutOfMemoryError":
            failure.kind, failure.advice = "OutOfMemory", ADVICE["host"]
            failure.predicate = f"ran out of host memory{where}"
        elif DEVICE_MEMORY.search(what + fault.message):
            failure.kind, failure.advice = "OutOfMemory", ADVICE["device"]
            failure.predicate = f"ran out of device memory{where}, with {what}"
        elif LOST_PEER.search(fault.message) or (fault.type == "Aborted" and not fault.stack):
            failure.weight = (
                Weight.ECHO
            )  # JAX aborts, from a thread of its own, when it loses its coordinator
        return failure

    def _of_exit(self, ended: Exit, start: float, life: list[Process]) -> Failure:
        host, name = self._host, ""
        if ended.code - 128 in signal.valid_signals() and ended.code < 160:
            name = f" ({signal.Signals(ended.code - 128).name})"
        where = "" if host.trains_in(ended.container) else f" in its container {ended.container}"
        predicate = f"exited with code {ended.code}{name}{where}"
        failure = self._failure(
            start, ended.time, ended.time + 1, f"{ended.container} {ended.time}", predicate
        )
        failure.code, failure.due = ended.code, failure.latest
        if ended.reason == "OOMKilled":
            failure.kind, failure.advice = "OutOfMemory", ADVICE["host"]
            failure.predicate = f"was killed for running out of host memory{where}"
        trainers = [p for p in life if survival.stepped(p)] or [p for p in life[-1:] if not p.state.fault]
        failure.rank = next((process.state.rank for process in trainers), failure.rank)
        failure.born = max([failure.born, *(process.state.started + self._skew for process in trainers[:1])])
        # The SDK saw its exit begin, which can be minutes before JAX lets the process go.
        began = [
            p.state.ended for p in trainers if p.state.ended and p.state.framework and not p.state.killed
        ]
        if began and min(began) > ended.time - survival.FRAMEWORK_SECONDS:
            failure.earliest = failure.latest = min(min(began) + self._skew, failure.latest)
        if host.terminating and ended.time >= host.terminating + self._counted(failure.attempt, ended):
            failure.weight = Weight.STOPPING
        return failure

    def _counted(self, attempt: int, ended: Exit) -> bool:
        """An exit in the second of the pod's deletion is its cause only if a failure was counted."""
        restarted = any(start >= ended.time for start in self._host.restarts)
        return ended.code not in TOLD_TO_STOP and (restarted or counted_as_failed(self._run, attempt))


def _outlasted(process: Process, life: list[Process]) -> bool:
    """Whether the trainer of its own rank went on taking steps, so that it was only a helper of that."""
    assert process.state.fault
    return any(
        other.state.rank == process.state.rank
        and (other.pulse.advanced or 0) > process.state.fault.time + survival.AT_ONCE
        for other in life
        if other.pulse
    )


def counted_as_failed(run: LiveRun, attempt: int) -> bool:
    """Whether the workload's controller took the attempt's end for a failure."""
    own, *later = run.record.attempts[attempt : attempt + 2]
    return later[0].generation > own.generation if later else run.record.phase == RunPhase.FAILED
