"""Keeps a run's incidents in line with its episodes of failure.

Episodes are worked out afresh at each look, since evidence arrives late and in any order. Each is stored as
an occurrence of an incident, and the same failure again is another occurrence of the same incident.
"""

from __future__ import annotations

import math

from mldiag_schema.records import Attempt, Incident, Occurrence
from mldiag_schema.resources import RunPhase
from mldiag_server.diagnosis import failures, recovery
from mldiag_server.diagnosis.endings import Failure, Weight
from mldiag_server.diagnosis.failures import Episode
from mldiag_server.diagnosis.history import FRESH
from mldiag_server.diagnosis.incident_log import IncidentLog
from mldiag_server.live import LiveRun

SETTLE = 2.0  # seconds for other hosts' side of a failure to arrive before it is reported
RECONNECT = 15.0  # for a sidecar, or the watch on pods, to catch up after an outage
RECOVERY_HOLDS = 15.0  # a job that crashes again sooner than this never got over the crash
LATE_EVIDENCE = 120.0  # for how long after its end an attempt's failure may still be refined
MAX_OCCURRENCES = 200  # an incident is stored whole at each change, so after these another begins


class FailureTracker:
    def __init__(self) -> None:
        self._end_seen: dict[int, float] = {}
        self._first_seen: dict[str, float] = {}

    def follow(self, run: LiveRun, log: IncidentLog, now: float) -> None:
        found = failures.episodes(run, self._examined(run, now))
        known = [
            (incident, each) for _, incident in sorted(run.incidents.items()) for each in incident.occurrences
        ]
        by_source = {each.source: (incident, each) for incident, each in known}
        # What an older release stored does not say where it came from, and goes by its attempt and order.
        unsourced = [pair for pair in known if pair[1].source is None]
        waiting = math.inf
        for episode in found:
            pairs = [by_source[source] for source in sorted(episode.sources) if source in by_source]
            if not pairs:
                pairs = [pair for pair in unsourced if pair[1].attempt == episode.failures[0].attempt][:1]
                unsourced = [pair for pair in unsourced if not any(pair is each for each in pairs)]
            if pairs:
                _refine(run, log, episode, *min(pairs, key=lambda pair: pair[0].number))
            elif self._ripe(run, episode, now):
                _add(run, log, episode)
            else:
                waiting = min(waiting, episode.failures[0].earliest)
        for incident in run.open_incidents():
            if incident.occurrences:
                _follow_recovery(run, log, incident, min(now, waiting))

    def _examined(self, run: LiveRun, now: float) -> list[Attempt]:
        for attempt in run.record.attempts:
            # After an outage an attempt's end is learned of late, and its evidence later still.
            waiting = attempt.awaits_evidence and attempt.ended
            if waiting and now - self._end_seen.setdefault(attempt.number, now) > LATE_EVIDENCE:
                attempt.awaits_evidence = False
                run.touch(run.record)
        return [each for each in run.record.attempts if each.awaits_evidence or each.ended is None]

    def _ripe(self, run: LiveRun, episode: Episode, now: float) -> bool:
        seen = min(self._first_seen.setdefault(source, now) for source in episode.sources)
        if all(each.weight == Weight.UNSEEN for each in episode.failures):
            return now - seen >= RECONNECT
        if any(
            _confirmed(run, each, now, now - seen)
            for each in episode.failures
            if each.weight != Weight.UNSEEN
        ):
            return now - seen >= SETTLE or run.record.phase.final
        return False


def _confirmed(run: LiveRun, failure: Failure, now: float, waited: float) -> bool:
    """Whether its host has had the time to add to it, or never will."""
    host = failure.host
    if host is None or host.ended or host.drained or not host.injected or failure.due <= 0:
        return True
    heard = run.history.hosts[host.number].heard or 0
    return heard >= failure.due or (now >= failure.due and now - heard > FRESH and waited >= RECONNECT)


def _refine(run: LiveRun, log: IncidentLog, episode: Episode, incident: Incident, known: Occurrence) -> None:
    new, before = (
        failures.occurrence(episode),
        (incident.model_dump(include={"attempt", "started"}), dict(known)),
    )
    if new.source != known.source:  # else its time would move with each estimate of the host's clock
        known.started = new.started
    known.attempt, known.host, known.source, known.hidden = new.attempt, new.host, new.source, new.hidden
    known.marks = new.marks
    if known is incident.occurrences[0]:
        log.refine(incident, failures.finding(run, episode))
        incident.attempt = known.attempt
    if before != (incident.model_dump(include={"attempt", "started"}), dict(known)):
        log.store(incident)


def _add(run: LiveRun, log: IncidentLog, episode: Episode) -> None:
    new = failures.occurrence(episode)
    earlier = [each for each in run.incidents.values() if each.occurrences and each.started <= new.started]
    latest = max(earlier, key=lambda each: (each.occurrences[-1].started, each.number), default=None)
    if (
        latest
        and len(latest.occurrences) < MAX_OCCURRENCES
        and _repeats(run, episode, latest.occurrences[-1])
    ):
        before = latest.occurrences[-1]
        recovered = before.resolved or recovery.time_of(run, before)
        before.resolved = recovered if recovered and recovered <= new.started else None
        latest.occurrences = sorted([*latest.occurrences, new], key=lambda each: (each.attempt, each.started))
        latest.count, latest.resolved = len(latest.occurrences), latest.occurrences[-1].resolved
        log.store(latest)
        return
    for incident in log.report(failures.finding(run, episode)):
        incident.attempt, incident.occurrences = new.attempt, [new]


def _repeats(run: LiveRun, episode: Episode, before: Occurrence) -> bool:
    """An exception shows that a failure is the same. An exit code does so only if the job never got over it."""
    first = failures.first_failures(episode)
    if first and first[0].fault:
        alike = (each for each in episode.failures if each.predicate == first[0].predicate)
        return any(each.mark(exact=True) in before.marks for each in alike)
    if failures.marks(episode).isdisjoint(before.marks):
        return False
    recovered = before.resolved or recovery.time_of(run, before)
    return recovered is None or episode.failures[0].earliest < recovered + RECOVERY_HOLDS


def _follow_recovery(run: LiveRun, log: IncidentLog, incident: Incident, undisturbed_until: float) -> None:
    record, last = run.record, incident.occurrences[-1]
    recovered = recovery.time_of(run, last)
    if recovered is None and record.phase == RunPhase.COMPLETED and not last.hidden:
        # Its pod's exit, which would show that the failure was only hidden, may be heard of a little later.
        heard_out = last.host is None or run.hosts[last.host].ended
        if heard_out or undisturbed_until > (record.finished or 0) + RECONNECT:
            recovered = record.finished
    if recovered is None:
        return
    ended = record.finished or math.inf
    overtaken = any(each.occurrences and each.started > recovered for each in run.incidents.values())
    # Without steps, only time shows that the job has gone on without what failed.
    unproven = recovered == last.started and not any(each.first_progress for each in record.attempts)
    holds = min(undisturbed_until, ended) - recovered >= (
        failures.UNMEASURED_RECOVERY if unproven else RECOVERY_HOLDS
    )
    if holds or (overtaken and not unproven) or record.phase in (RunPhase.COMPLETED, RunPhase.CANCELLED):
        last.resolved = max(recovered, incident.started)
        log.resolve(incident, last.resolved)
