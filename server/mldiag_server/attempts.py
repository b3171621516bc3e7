"""Sorts hosts into attempts. An attempt is a start of the whole job.

One begins when the workload counts a restart, when it is resumed, and when every training host has begun
a new life at about the same time. One host's new life, while its peers go on, begins none.
"""

from __future__ import annotations

import math

from mldiag_schema.records import Attempt, Host, Placement
from mldiag_schema.resources import RunPhase
from mldiag_server.diagnosis import lives
from mldiag_server.ingest import steps
from mldiag_server.live import LiveRun

MAX_RESTARTS = 16
MAX_EXITS = 64  # more than of restarts, so that each life that is kept has its exit
MAX_UNSEEN = 100  # the workload's count of restarts is a label, and anyone can write a large one
RUN_AHEAD_SECONDS = 10  # for which a host may still record steps after a peer has gone


def observe(run: LiveRun, placement: Placement) -> Host:
    """Adds a host, or updates it. What it once showed of its failures and restarts is kept."""
    known = run.by_uid.get(placement.uid)
    if known is None:
        attempt = _attempt_of_new(run, placement)
        host = Host(
            **dict(placement), number=len(run.hosts), attempt=attempt.number, joined=placement.created
        )
        if attempt.unseen or host.created < attempt.started:
            _backdate(run, attempt, host.created)
        run.touch(host)
        return host
    exits = {(each.container, each.time, each.code): each for each in known.exits + placement.exits}
    facts = dict(placement) | {
        "exits": sorted(exits.values(), key=lambda each: each.time)[-MAX_EXITS:],
        "restarts": sorted({*known.restarts, *placement.restarts})[-MAX_RESTARTS:],
        "gone": known.gone or placement.gone,
        **{
            kept: getattr(known, kept)
            for kept in ("started", "terminating", "disruption", "disrupted")
            if getattr(known, kept)
        },
    }
    for name, value in facts.items():
        if getattr(known, name) != value:
            setattr(known, name, value)
            run.touch(known)
    return known


def set_phase(run: LiveRun, phase: RunPhase, when: float) -> None:
    record = run.record
    if phase == record.phase or record.phase.final:
        return
    if phase == RunPhase.FAILED and not record.attempts and when < run.loaded:
        _begin(run, 0, when).unseen = True  # it ran and failed while the operator was away
    record.phase = phase
    if phase.final:
        record.finished = when
    if record.attempts and (phase.final or phase == RunPhase.SUSPENDED):
        latest = record.attempts[-1]
        latest.ended, latest.awaits_evidence = latest.ended or when, True
        follow_restarts(run, when)
    run.touch(record)


def count_restarts(run: LiveRun, generation: int, by: float) -> None:
    """The workload had been restarted this often by then. Attempts of which no pod was seen are added."""
    attempts = run.record.attempts
    following = attempts[-1].generation + 1 if attempts else 0
    for missed in range(max(following, generation + 1 - MAX_UNSEEN), generation + 1):
        _begin(run, missed, by).unseen = True


def follow_restarts(run: LiveRun, now: float) -> bool:
    """Begins an attempt where all training hosts have begun a new life. Returns whether it did."""
    began = False
    while run.record.attempts and (restart := _whole_restart(run)):
        last = max(start for start, _ in restart)
        completed = run.record.phase == RunPhase.COMPLETED
        if not completed and any(lives.doomed(host, start) for start, host in restart):
            break
        if now < last + lives.VERDICT_SECONDS and run.record.attempts[-1].ended is None:
            break
        _move_to_new_attempt(run, restart)
        began = True
    return began


def _whole_restart(run: LiveRun) -> list[tuple[float, Host]] | None:
    """For each training place, the life with which the job as a whole began again."""
    hosts = [host for host in run.hosts.values() if host.attempt == run.record.attempt]
    places = [
        [
            (start, host)
            for start, host in lives.starts(place)
            if start > place[0].joined or host is not place[0]
        ]
        for place in _training_places(run, hosts)
    ]
    if not (places and all(places)):
        return None
    for first in sorted({start for place in places for start, _ in place}):
        restart = []
        for place in places:
            life = next((each for each in place if each[0] >= first), None)
            if life is None or life[0] > first + lives.TOGETHER_SECONDS:
                break
            restart.append(life)
        else:
            if not _trained_meanwhile(run, hosts, first, restart):
                return restart
    return None


def _training_places(run: LiveRun, hosts: list[Host]) -> list[list[Host]]:
    places = lives.places(hosts)
    if len(places) == len(hosts) and not any(host.restarts for host in hosts):  # the quick test first
        return []
    roles = run.training_roles(hosts)
    return [place for place in places if place[0].role in roles]


def _trained_meanwhile(
    run: LiveRun, hosts: list[Host], first: float, restart: list[tuple[float, Host]]
) -> bool:
    """If an old life went on training after the first new one began, the job itself never stopped."""
    last = max(start for start, _ in restart)
    return last > first + RUN_AHEAD_SECONDS and any(
        process.state.started < first and (process.pulse.advanced or 0) > first + RUN_AHEAD_SECONDS
        for host in hosts
        for process in run.programs_of(host)
        if process.pulse and host.role == restart[0][1].role
    )


def _move_to_new_attempt(run: LiveRun, restart: list[tuple[float, Host]]) -> None:
    old = run.record.attempts[-1]
    new = _begin(run, old.generation, min(start for start, _ in restart))
    joined = {host.number: start for start, host in restart}
    hosts = [host for host in run.hosts.values() if host.attempt == old.number]
    for host in hosts:
        if host.number in joined or host.created >= new.started:
            host.attempt, host.joined = new.number, joined.get(host.number, host.created)
            run.touch(host)
    # What the new lives have reported so far was put down to the old attempt.
    old.first_step = old.last_step = old.first_progress = old.last_progress = None
    processes = [process for host in hosts for process in run.processes.get(host.number, {}).values()]
    for process in sorted(processes, key=lambda process: process.state.started):
        if process.attempt == old.number:
            process.attempt = run.attempt_at(run.hosts[process.host], process.state.started)
            run.touch(process)
            steps.note(run, process, None, run.history.skew(process.host))


def _attempt_of_new(run: LiveRun, new: Placement) -> Attempt:
    attempts = run.record.attempts
    count_restarts(run, new.generation, new.created)
    latest = attempts[-1]
    if new.generation < latest.generation or (
        new.created < latest.started and (new.terminating or new.ended)
    ):
        own = [each for each in attempts if each.generation == new.generation] or attempts[:1]
        return next((each for each in reversed(own) if each.started <= new.created), own[0])
    resumed = latest.ended is not None and not (run.record.phase.final or new.terminating)
    if resumed and new.created >= math.floor(latest.ended or 0):
        return _begin(run, new.generation, new.created)
    return latest


def _backdate(run: LiveRun, attempt: Attempt, started: float) -> None:
    """After an outage pods are seen in any order, so a later one may show that its attempt began earlier."""
    attempt.started, attempt.unseen = min(attempt.started, started), False
    for earlier in reversed(run.record.attempts[: attempt.number]):
        earlier.ended = max(min(earlier.ended or started, started), 0 if earlier.unseen else earlier.started)
        if not earlier.unseen:
            break
        earlier.started = min(earlier.started, started)
    run.touch(run.record)


def _begin(run: LiveRun, generation: int, started: float) -> Attempt:
    """An attempt may come to light after its end, and then takes that end over from the one before it."""
    record = run.record
    attempt = Attempt(
        number=len(record.attempts), generation=generation, started=started, awaits_evidence=True
    )
    attempt.ended = record.finished
    for before in record.attempts[-1:]:
        if before.ended and before.ended > started + 1:
            attempt.ended = before.ended
        before.ended, before.awaits_evidence = min(before.ended or started, started), True
    record.attempt = attempt.number
    record.attempts.append(attempt)
    run.touch(record)
    return attempt
