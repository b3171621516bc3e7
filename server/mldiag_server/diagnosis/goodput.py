"""Where a run's wall time went."""

from __future__ import annotations

import collections
from dataclasses import dataclass

from mldiag_schema.records import Attempt, Goodput, Occurrence
from mldiag_schema.resources import RunPhase
from mldiag_server.diagnosis.facts import RunFacts


@dataclass
class Stretch:
    """A time of training. An attempt has several if all that took steps died and began again within it."""

    start: float
    end: float
    first_step: int | None
    last_step: int | None


def of(run: RunFacts, now: float) -> Goodput:
    record = run.record
    end = max(record.created, record.finished or now)
    parts, cursor = Goodput(total=end - record.created), record.created

    def until(instant: float) -> float:
        """The seconds up to it that no part has had yet."""
        nonlocal cursor
        before, cursor = cursor, max(cursor, min(instant, end))
        return cursor - before

    failures = collections.defaultdict(list)
    for failure in (each for incident in run.incidents.values() for each in incident.occurrences):
        failures[failure.attempt].append(failure)
    stretches = [_stretches(run, attempt, failures[attempt.number]) for attempt in record.attempts]
    following = [stretch for own in stretches for stretch in own]
    for attempt, own in zip(record.attempts, stretches, strict=True):
        over = attempt.ended or end
        hosts = [host for host in run.hosts.values() if host.attempt == attempt.number]
        # What pods did between their last report and an end that nobody saw is not known.
        blind = attempt.unseen or (bool(hosts) and all(host.vanished for host in hosts))
        if not (blind and not any(host.started for host in hosts)):
            parts.queued += until(min([*_starts(run, attempt), attempt.first_progress or over, over]))
        if not own:
            # Only a run that records steps at some time can be said to have been starting.
            if any(stretches) and not blind:
                parts.starting += until(over)
            parts.unmeasured += until(over)
            continue
        parts.starting += until(own[0].start)
        broke_off = attempt is not record.attempts[-1] or (
            attempt.ended and record.phase != RunPhase.COMPLETED
        )
        failed = any(
            broke_off or not each.resolved or each.resolved >= over for each in failures[attempt.number][-1:]
        )
        stalls = _stalls(run, attempt, failures[attempt.number], over)
        for stretch in own:
            del following[0]
            parts.stalled += until(stretch.start)
            stop = min(stretch.end, over) if failed or blind or stretch is not own[-1] else over
            stalled = _covered(stalls, cursor, stop)
            running = until(stop)
            working = max(0.0, running - stalled)
            lost, share = _lost_steps(stretch, following)
            parts.repeated_steps += lost
            parts.repeated += working * share
            parts.productive += working * (1 - share)
            parts.stalled += running - working
        parts.unmeasured += until(over) if blind else 0
        parts.stalled += until(over)
    parts.queued += until(end)
    return parts


def _starts(run: RunFacts, attempt: Attempt) -> list[float]:
    """A host that was restarted in place belongs to a later attempt now, but may have started in this one."""
    return [
        max(host.started, host.joined) if host.attempt == attempt.number else host.started
        for host in run.hosts.values()
        if host.started and (host.attempt == attempt.number or attempt.started <= host.started < host.joined)
    ]


def _stretches(run: RunFacts, attempt: Attempt, failures: list[Occurrence]) -> list[Stretch]:
    if attempt.first_progress is None or attempt.last_progress is None:
        return []
    whole = [Stretch(attempt.first_progress, attempt.last_progress, attempt.first_step, attempt.last_step)]
    if not failures:
        return whole
    each_process = [
        Stretch(pulse.first_advanced + skew, pulse.advanced + skew, pulse.first_step, pulse.step)
        for host, processes in run.processes.items()
        for skew in [run.history.skew(host)]
        for process in processes.values()
        if process.attempt == attempt.number
        and (pulse := process.pulse)
        and pulse.first_advanced
        and pulse.advanced
    ]
    found: list[Stretch] = []
    for stretch in sorted(each_process, key=lambda each: each.start):
        last = found[-1] if found else None
        if last is None or (
            last.end < stretch.start and any(last.start <= f.started <= stretch.start for f in failures)
        ):
            found.append(stretch)
        else:
            last.end = max(last.end, stretch.end)
            last.last_step = max(
                (s for s in (last.last_step, stretch.last_step) if s is not None), default=None
            )
    return found if len(found) > 1 else whole


def _stalls(
    run: RunFacts, attempt: Attempt, failures: list[Occurrence], over: float
) -> list[tuple[float, float]]:
    """Hangs, and the times from one host's failure until it was training again."""
    hangs = [
        each for each in run.incidents.values() if each.kind == "Hang" and each.attempt == attempt.number
    ]
    return sorted(
        [(each.started, each.resolved or over) for each in hangs]
        + [(each.started, each.resolved) for each in failures if each.resolved]
    )


def _covered(spans: list[tuple[float, float]], start: float, end: float) -> float:
    """How much of that time lies in any of the spans, which are in order."""
    total = 0.0
    for first, last in spans:
        if (until := min(last, end)) > (since := max(first, start)):
            total, start = total + until - since, until
    return total


def _lost_steps(stretch: Stretch, later: list[Stretch]) -> tuple[int, float]:
    """How many of its steps were done again later, and their share of its steps."""
    resumed = min((each.first_step for each in later if each.first_step is not None), default=None)
    if resumed is None or stretch.first_step is None or stretch.last_step is None:
        return 0, 0
    lost = max(0, stretch.last_step - max(resumed, stretch.first_step))
    return lost, lost / max(1, stretch.last_step - stretch.first_step)
