"""Sorts failures into episodes, and tells each episode's first failure from those that followed from it."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from mldiag_schema.records import Attempt, Finding, Host, Occurrence, Raised
from mldiag_server.diagnosis import endings, lives, recovery
from mldiag_server.diagnosis.endings import ADVICE, Failure, Weight
from mldiag_server.diagnosis.ranks import MAX_CULPRITS, named, sentence
from mldiag_server.live import LiveRun

CAUSE_MAY_LAG = 30  # seconds by which a death may be noticed later than its effect on peers
SLOW_EXIT = 15
UNMEASURED_RECOVERY = 60.0  # without steps, running for this long shows that a failure was outlived
SHOWN_FAILURES = 6
ECHO_CODES = (1, 134)  # a peer's echo is a plain 1, or an abort


@dataclass
class Episode:
    """A failure, and all that died of it."""

    failures: list[Failure]
    """The earliest first."""
    aftermath: list[Failure] = field(default_factory=list)
    """Those of later lives that only met what was left of the job."""
    outlived: float | None = None
    """From when another failure cannot have followed from it. Unset: not worked out yet."""

    @functools.cached_property
    def marks(self) -> set[str]:
        """As they were when first asked for, which spares thousands of hosts working them out anew."""
        return marks(self)

    @property
    def sources(self) -> set[str]:
        return {source for failure in self.failures + self.aftermath for source in failure.sources}


def episodes(run: LiveRun, attempts: list[Attempt]) -> list[Episode]:
    """Those of these attempts, in order."""
    numbers = {attempt.number for attempt in attempts}
    generations = {attempt.generation for attempt in attempts}
    hosts = [host for host in run.hosts.values() if host.attempt in numbers or host.generation in generations]
    failures = [failure for host in hosts if _suspect(run, host) for failure in endings.of_host(run, host)]
    failures += _unseen(run, attempts, hosts)
    found: list[Episode] = []
    for failure in sorted(failures, key=lambda failure: (failure.attempt, failure.earliest)):
        if failure.attempt in numbers:
            _place(run, found, failure)
    return found


def _suspect(run: LiveRun, host: Host) -> bool:
    """The quick test first: on most hosts, most of the time, nothing has happened."""
    processes = run.processes.get(host.number, {}).values()
    return bool(host.exits or host.restarts or host.disruption or any(p.state.fault for p in processes))


def _unseen(run: LiveRun, attempts: list[Attempt], hosts: list[Host]) -> Iterator[Failure]:
    """Failures that the workload's controller counted, and whose pods went while the operator was away."""
    predicate = "went while the operator was away"
    for attempt in attempts:
        failed = attempt.ended if endings.counted_as_failed(run, attempt.number) else None
        if attempt.unseen and failed:
            sources = [f"attempt {attempt.number}"]
            yield Failure(None, attempt.number, failed, failed, failed, sources, predicate, Weight.UNSEEN)
    if not any(host.vanished for host in hosts):
        return
    for place in lives.places(hosts):
        for host, successor in zip(place, [*place[1:], None], strict=True):
            if (
                successor
                and successor.generation == host.generation
                and successor.job_restarts > host.job_restarts
            ):
                failed = successor.created
            elif endings.counted_as_failed(run, host.attempt) and (
                not successor or successor.attempt > host.attempt
            ):
                failed = run.record.attempts[host.attempt].ended
            else:
                continue
            if host.vanished and failed:
                sources = [f"host {host.number}: vanished"]
                yield Failure(
                    host, host.attempt, host.created, failed, failed, sources, predicate, Weight.UNSEEN
                )


def _place(run: LiveRun, found: list[Episode], failure: Failure) -> None:
    """Adds it to the earliest episode that it may have followed from, or else begins one."""
    own = [each for each in found if each.failures[0].attempt == failure.attempt]
    # What began after an episode did is another try, and fails for reasons of its own.
    met = (each for each in own if failure.born <= each.failures[0].earliest and not _again(each, failure))
    if episode := next((each for each in met if not _outlived(run, each, failure)), None):
        if failure.weight != Weight.STOPPING:
            episode.failures.append(failure)
        return
    host = failure.host
    doomed = host is not None and lives.doomed(host, lives.start_of(host, failure.born))
    if own and (doomed or failure.weight == Weight.STOPPING):
        # Errors on the way out are common, so one repeats only a failure that the job had not got over.
        repeated = (each for each in own[-2:] if failure.mark(exact=True) in each.marks)
        if any(doomed or not _outlived(run, each, failure) for each in repeated):
            failure.weight = Weight.CAUSE
            found.append(Episode([failure]))
        elif failure.weight != Weight.STOPPING:
            own[-1].aftermath.append(failure)
    elif (
        found and failure.weight in (Weight.ECHO, Weight.UNSEEN) and _met_its_remains(run, found[-1], failure)
    ):
        found[-1].aftermath.append(failure)
    elif failure.weight != Weight.STOPPING:
        found.append(Episode([failure]))


def _again(episode: Episode, failure: Failure) -> bool:
    """Kubernetes rounds down, so a life can seem to have begun before the exit of the life that it follows."""
    first = episode.failures[0]
    return failure.host is first.host and failure.born > first.born and failure.born + 1 > first.earliest


def _met_its_remains(run: LiveRun, episode: Episode, failure: Failure) -> bool:
    first, attempts = episode.failures[0], run.record.attempts
    if attempts[first.attempt].generation != attempts[failure.attempt].generation:
        return False
    soon = failure.born <= first.earliest and failure.earliest < first.latest + UNMEASURED_RECOVERY
    return soon or (failure.weight == Weight.ECHO and not _outlived(run, episode, failure))


def _outlived(run: LiveRun, episode: Episode, failure: Failure) -> bool:
    """Whether the job had got over the episode before this failure."""
    first = episode.failures[0]
    pulse = failure.process and failure.process.pulse
    advanced = (
        pulse.advanced + failure.earliest - failure.fault.time
        if pulse and pulse.advanced and failure.fault
        else 0
    )
    # A trainer that took steps after its own helper had died did not die of that.
    if failure.host is first.host and failure.rank == first.rank and advanced > first.latest + 1:
        return True
    if failure.earliest <= first.latest + recovery.RUN_AHEAD:
        return False
    if advanced > first.latest + recovery.RUN_AHEAD:
        return True
    if episode.outlived is None:
        recovered = recovery.time_of(run, occurrence(episode))
        measured = any(attempt.first_progress for attempt in run.record.attempts)
        episode.outlived = (recovered or math.inf) + (recovery.RUN_AHEAD if measured else UNMEASURED_RECOVERY)
    return failure.earliest > episode.outlived


def first_failures(episode: Episode) -> list[Failure]:
    """Of those that may have come first, the ones that say most, and then those that are unlike the rest."""
    by = episode.failures[0].latest + CAUSE_MAY_LAG
    causes = [each for each in episode.failures if each.weight == Weight.CAUSE and each.earliest <= by]
    by = min((each.latest for each in causes), default=0)
    tied = [each for each in causes if each.earliest < by or each.latest == by]
    telling = (
        [each for each in tied if each.kind != "Crash"] or [each for each in tied if each.location] or tied
    )
    if len({each.predicate for each in telling}) > 1 and not telling[0].location:
        return [each for each in telling if each.fault or each.code not in ECHO_CODES] or telling
    return telling


def marks(episode: Episode) -> set[str]:
    """When all ranks fail alike, any may be first, so each of those stands for the episode."""
    first = first_failures(episode)
    if not first:
        return {episode.failures[0].weight.name}
    alike = [each for each in episode.failures if each.predicate == first[0].predicate][:MAX_CULPRITS]
    return {each.mark(exact) for each in alike for exact in (True, False)}


def occurrence(episode: Episode) -> Occurrence:
    first = (first_failures(episode) or episode.failures)[0]
    return Occurrence(
        attempt=first.attempt,
        started=first.earliest,
        host=first.host.number if first.host else None,
        source=first.sources[0],
        marks=sorted(marks(episode)),
        hidden=first.hidden,
    )


def finding(run: LiveRun, episode: Episode) -> Finding:
    failures = episode.failures + episode.aftermath
    seen = [each for each in failures if each.weight != Weight.UNSEEN]
    if not seen:
        return _of_unseen(run, failures)
    evidence = [
        f"{each.name} {each.predicate}" + (" (an echo)" if each.weight == Weight.ECHO else "")
        for each in seen[:SHOWN_FAILURES]
    ]
    evidence += [f"and {len(seen) - SHOWN_FAILURES} more"] if len(seen) > SHOWN_FAILURES else []
    first = first_failures(episode) or _deleted(run, seen[0])
    if not first:
        summary = (
            f"{named([each.name for each in seen])} aborted or lost a peer, and no first failure is known."
        )
        advice = "Check for a node that went away, and for network faults, in the cluster's Events."
        return Finding(
            kind="Crash",
            started=seen[0].earliest,
            summary=sentence(summary),
            advice=advice,
            evidence=evidence,
            exception=_raised(seen[0]),
        )
    cause = first[0]
    if len(first) > 1 and not cause.location and cause.kind == "Crash":
        summary = f"{len(first)} hosts {cause.predicate} within the same second, so the first is not known."
        advice = "Read their logs. With the SDK, or the annotation mldiagnostics.dev/inject-sdk, we see which fails first."
        return Finding(
            kind="Crash", started=cause.earliest, summary=summary, advice=advice, evidence=evidence
        )
    summary, advice = sentence(f"{named([each.name for each in first])} {cause.predicate}."), cause.advice
    if cause.hidden:
        summary += " Its exit code was hidden: the command that ran it exited with 0."
        advice += " Have that command pass the failure on; in a shell's pipe, that takes `set -o pipefail`."
    if not cause.fault:  # with no exception of its own to go by, the reader should know of these
        evidence += [
            f"Earlier there, a process failed without ending the job: {each.brief()}"
            for each in cause.survived
        ]
    if _lingers(run, cause):
        evidence.append(
            "Its container is still running. At exit JAX waits up to 5 minutes for the other hosts."
        )
    return Finding(
        kind=cause.kind,
        started=cause.earliest,
        summary=summary,
        advice=advice,
        culprits=[each.culprit() for each in first[:MAX_CULPRITS]],
        evidence=evidence,
        exception=_raised(cause),
    )


def _raised(failure: Failure) -> Raised | None:
    if (fault := failure.fault) is None:
        return None
    return Raised(type=fault.type, message=fault.message, traceback=fault.traceback or None)


def _of_unseen(run: LiveRun, failures: list[Failure]) -> Finding:
    first = failures[0]
    if first.host and not first.host.vanished:
        summary = (
            f"{named([each.name for each in failures])} {first.predicate}, and no first failure is known."
        )
        advice = (
            "The kubelet keeps no exit code through such a restart. With the SDK, or the annotation"
            " mldiagnostics.dev/inject-sdk, we see the exception."
        )
        return Finding(kind="Crash", started=first.earliest, summary=sentence(summary), advice=advice)
    workload = run.record.workload
    return Finding(
        kind="Crash",
        started=first.earliest,
        summary="The job failed while the operator was away. Its pods are gone, so the cause is not known.",
        advice=f"Read the Events and conditions of {workload.kind} {workload.name}, and the logs that your cluster keeps.",
        evidence=["The time is when its controller had acted on the failure, which came somewhat earlier."],
    )


def _lingers(run: LiveRun, failure: Failure) -> bool:
    """Nothing restarts a job until its failed process has gone."""
    host, process = failure.host, failure.process
    return (
        run.history.heard_last - failure.latest > SLOW_EXIT
        and host is not None
        and process is not None
        and process.state.framework == "JAX"
        and failure.code is None
        and not (host.ended or host.terminating)
        and any(each is process for each in run.trainers_of(host))
    )


def _deleted(run: LiveRun, echo: Failure) -> list[Failure]:
    """Someone deleted a pod, and its peers died of that."""
    deleted = [
        Failure(
            host,
            host.attempt,
            host.created,
            host.terminating,
            host.terminating + 1,
            [],
            "was deleted",
            kind="Preemption",
            advice=ADVICE["Preemption"],
            rank=host.rank,
        )
        for host in run.hosts.values()
        if host.attempt == echo.attempt
        and host.terminating
        and echo.born <= host.terminating <= echo.latest
        and host is not echo.host
    ]
    return first_failures(Episode(sorted(deleted, key=lambda each: each.earliest))) if deleted else []
