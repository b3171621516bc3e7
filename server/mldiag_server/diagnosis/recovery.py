"""When a job was training again after a failure."""

from __future__ import annotations

import math

from mldiag_schema.records import Host, Occurrence, Process
from mldiag_server.diagnosis import lives
from mldiag_server.diagnosis.ranks import Rank
from mldiag_server.live import LiveRun

RUN_AHEAD = 7.0  # seconds for which steps may still be recorded after the failure that stops them


def _place(run: LiveRun, host: Host) -> list[Host]:
    """The host, and those that took its place later."""
    alike = (each for each in run.hosts.values() if (each.role, each.slot) == (host.role, host.slot))
    place = next(place for place in lives.places(alike) if any(each is host for each in place))
    return [each for each in place if each.created >= host.created]


def _progress(run: LiveRun, hosts: list[Host]) -> list[tuple[float, float]]:
    """The first and last step of each process, on the server's clock."""
    return [
        ((pulse.first_advanced or pulse.advanced) + skew, pulse.advanced + skew)
        for host in hosts
        for skew in [run.history.hosts[host.number].skew]
        for process in run.programs_of(host)
        if (pulse := process.pulse) and pulse.advanced and not _doomed(host, process)
    ]


def _doomed(host: Host, process: Process) -> bool:
    return lives.doomed(host, lives.start_of(host, process.state.started))


def _carried_on(run: LiveRun, host: Host, failed: float) -> bool:
    """Whether what failed was no trainer: a helper's pod or container, or a process beside a trainer that went on."""
    if any(each.code and each.time == failed and not host.trains_in(each.container) for each in host.exits):
        return True
    peers = [each for each in run.hosts.values() if each.attempt == host.attempt]
    return host.role not in run.training_roles(peers) or any(
        first < failed and last > failed + RUN_AHEAD for first, last in _progress(run, [host])
    )


def _came_back(run: LiveRun, place: list[Host], failed: float) -> float | None:
    """When the place next ran its program: in a new pod, a restarted container, or another try."""
    starts = [host.started for host in place[1:] if host.started]
    starts += [
        start for start in place[0].restarts if start + 1 > failed and not lives.doomed(place[0], start)
    ]
    starts += [
        process.state.started
        for process in run.programs_of(place[0])
        if process.state.started > failed
        and (process.state.framework or (process.pulse and process.pulse.advances))
        and not _doomed(place[0], process)
    ]
    return min(starts, default=None)


def time_of(run: LiveRun, failure: Occurrence) -> float | None:
    """The job's first step after the failure. For a job that records none, when it was running again."""
    attempts, failed = run.record.attempts, failure.started
    measured = any(each.first_progress for each in attempts)
    later = attempts[failure.attempt + 1 :]
    host = None if failure.host is None else run.hosts[failure.host]
    times = [each.first_progress for each in later]
    if not measured:
        times += [
            max(h.started, h.joined) for h in run.hosts.values() if h.started and h.attempt > failure.attempt
        ]
    if host is None:  # so any host's new start tells
        times += [first for first, _ in _progress(run, list(run.hosts.values())) if first > failed]
    elif _carried_on(run, host, failed):
        last = attempts[failure.attempt].last_progress
        times += [failed] if (last or 0) > failed + RUN_AHEAD or not (measured or later) else []
    elif (back := _came_back(run, place := _place(run, host), failed)) is not None:
        # A host that never records a step depends on the others to show that it is training.
        progress = _progress(run, place) or _progress(run, list(run.hosts.values()))
        times += [
            first if first > failed else back
            for first, last in progress
            if first > failed or last > back + RUN_AHEAD
        ]
        times += [] if measured else [back]
    earliest = min(filter(None, times), default=None)
    return None if earliest is None else max(earliest, failed)


def is_down(run: LiveRun) -> bool:
    """Whether a trainer of the latest attempt has failed, and nothing runs in its place yet."""
    for incident in run.open_incidents():
        for failure in incident.occurrences[-1:]:
            if failure.attempt != run.record.attempt:
                continue
            if failure.host is None:
                return time_of(run, failure) is None
            host = run.hosts[failure.host]
            if not _carried_on(run, host, failure.started) and not _came_back(
                run, _place(run, host), failure.started
            ):
                return True
    return False


def latest_start(ranks: list[Rank]) -> float:
    """When the last rank began that has taken no step, and began after its peers were training."""
    firsts = [rank.pulse.first_advanced for rank in ranks if rank.pulse and rank.pulse.first_advanced]
    starts = (
        max(
            [
                rank.host.started or 0,
                *rank.host.restarts[-1:],
                rank.process.state.started if rank.process else 0,
            ]
        )
        + rank.signs.skew
        for rank in ranks
        if not (rank.pulse and rank.pulse.advances)
    )
    return max((start for start in starts if firsts and start > min(firsts)), default=-math.inf)
