"""A rank that holds a job back is the one that waits least: all others wait for it.

Waiting only bounds what the rank costs. Peers that prefetch wait all the time for a rank that is
barely slower than they are. So where steps were timed before it fell behind, they decide.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from mldiag_schema.frames import Frame
from mldiag_schema.records import Incident
from mldiag_server.diagnosis import options
from mldiag_server.diagnosis.detectors.base import Context, Detector
from mldiag_server.diagnosis.detectors.slowdowns import STEP_SECONDS
from mldiag_server.diagnosis.findings import MAX_CULPRITS, Finding
from mldiag_server.diagnosis.history import MAX_WINDOWS, RETURN_SECONDS, WINDOW
from mldiag_server.diagnosis.snapshot import RankState, by_role

THRESHOLD = 0.18  # by how much the job must be slowed
MUST_LAST = 10.0
WHILE_OPEN = 0.4  # the share of each threshold that keeps an incident open, so that it does not flap
WINDOWS = 7  # their median is taken, so that a pause now and then counts for nothing
SPREADS = 5  # by how many times its peers' scatter a rank must stand out
LEAST_FOR_SCATTER = 8  # fewer ranks say nothing about their scatter
MAX_PEERS = 32  # enough for a median, and it bounds the cost in a large job
SATURATED = 95  # at this duty cycle the accelerators are never kept waiting
TIMED_WINDOWS = 3  # the fewest from which a step time is taken

Key = TypeVar("Key")
Waits = Mapping[RankState, Sequence[float]]


class StepTimes(NamedTuple):
    keeping_up: float
    behind: float

    @property
    def slowing(self) -> float:
        return self.behind / self.keeping_up - 1


class ExtraWork(NamedTuple):
    """The line at which a rank works most beyond its peers, with its share of time there and theirs."""

    line: Frame | None = None
    share: float = 0
    peers_share: float = 0


@dataclass(frozen=True, kw_only=True)
class Straggler(Finding):
    ranks: Sequence[RankState]
    """The slowest first. The other fields are about that one."""
    peer: RankState
    own_wait: float
    extra_wait: float
    """The share of time that its peers wait beyond its own."""
    extra_work: ExtraWork
    step_times: StepTimes | None


class _Windows(NamedTuple):
    """Those of one process, the newest first."""

    waits: Sequence[float]
    step_seconds: Sequence[float]


class StragglerDetector(Detector[Straggler]):
    def __init__(self) -> None:
        # Both are by the number of a process.
        self._masked_windows: dict[int, int] = {}
        """How many windows it had seen at the end of the last hang."""
        self._best_step_seconds: dict[int, float] = {}
        """The least that a step has taken while it kept up, which may be longer ago than windows are kept."""

    def masked(self, context: Context) -> None:
        self._masked_windows = {
            rank.process.number: rank.process_history.windows_seen
            for rank in context.snapshot.ranks
            if rank.process and rank.process_history
        }

    def find(self, context: Context) -> list[Straggler]:
        snapshot, waits = context.snapshot, self._comparable_waits(context)
        present = {rank.process.number for rank in snapshot.ranks if rank.process}
        self._best_step_seconds = {n: best for n, best in self._best_step_seconds.items() if n in present}
        duties = [rank.device.latest.duty_cycle or 0 for rank in waits if rank.device]
        if duties and min(duties) >= SATURATED:  # work on a host overlaps the device's, and delays nothing
            return []
        threshold = options.threshold(snapshot.run.record.options, "straggler-threshold") or THRESHOLD
        strictness = WHILE_OPEN if context.open_incident("Straggler") else 1
        for group in by_role(waits):
            if not (slow := lagging({rank: waits[rank] for rank in group}, threshold, strictness)):
                continue
            slowest = next(iter(slow))
            peers = [rank for rank in group if rank not in slow][:MAX_PEERS]
            seconds_behind, step_times = self._time_steps(slowest, peers, threshold)
            if step_times and step_times.slowing < strictness * threshold:
                continue
            ranks = list(slow)
            return [
                Straggler(
                    kind="Straggler",
                    started=snapshot.now - seconds_behind,
                    culprits=[
                        rank.culprit_at(_extra_work(rank, peers).line) for rank in ranks[:MAX_CULPRITS]
                    ],
                    must_last=MUST_LAST,
                    ranks=ranks,
                    peer=peers[0],
                    own_wait=statistics.median(waits[slowest]),
                    extra_wait=slow[slowest],
                    extra_work=_extra_work(slowest, peers),
                    step_times=step_times,
                )
            ]
        return []

    def ended(self, context: Context, incident: Incident, findings: Sequence[Straggler]) -> float | None:
        if any(culprit.pod == incident.culprits[0].pod for each in findings for culprit in each.culprits):
            return None
        return context.snapshot.now if len(self._comparable_waits(context)) > 1 else None

    def _comparable_waits(self, context: Context) -> Waits:
        """Each rank's share of waiting in its last windows. Empty while ranks may differ for good reasons."""
        snapshot = context.snapshot
        # Windows are joined until each is longer than a step.
        joined = min(math.ceil(context.baselines.get(STEP_SECONDS, 1) / WINDOW), MAX_WINDOWS // WINDOWS)
        waits = {rank: own for rank in snapshot.ranks if rank.alive and (own := self._waits(rank, joined))}
        # Hosts that the server kept waiting have lost their windows, and the rest are no fair sample.
        refilled = snapshot.run.history.last_interrupted + RETURN_SECONDS + (WINDOWS * joined + 1) * WINDOW
        if snapshot.now < refilled and any(r.alive and r.pulse and r not in waits for r in snapshot.ranks):
            return {}
        return waits if _under_way(context, waits) else {}

    def _usable_windows(self, rank: RankState) -> int:
        if not (rank.process and (history := rank.process_history)):
            return 0
        return min(
            len(history.waits), history.windows_seen - self._masked_windows.get(rank.process.number, 0)
        )

    def _waits(self, rank: RankState, joined: int) -> Sequence[float]:
        if not rank.process_history or self._usable_windows(rank) < WINDOWS * joined:
            return ()
        waits = rank.process_history.waits[-WINDOWS * joined :]
        if joined == 1:
            return waits
        return [sum(waits[start : start + joined]) / joined for start in range(0, len(waits), joined)]

    def _windows(self, rank: RankState) -> _Windows:
        assert rank.process_history
        history, usable = rank.process_history, self._usable_windows(rank)
        return _Windows(history.waits[::-1][:usable], history.step_seconds[::-1][:usable])

    def _time_steps(
        self, rank: RankState, peers: Sequence[RankState], threshold: float
    ) -> tuple[float, StepTimes | None]:
        """For how many seconds the rank has been behind, and what a step took before and since."""
        assert rank.process
        own, others = self._windows(rank), [self._windows(peer) for peer in peers]
        usual_waits = map(statistics.median_high, zip(*(each.waits for each in others), strict=False))
        kept_up = [
            slowing(usual - wait) < threshold / 2 for usual, wait in zip(usual_waits, own.waits, strict=False)
        ]
        # It must have kept up in several windows in a row, since one alone is often chance.
        spans = [slice(start, start + TIMED_WINDOWS) for start in range(len(kept_up) - TIMED_WINDOWS + 1)]
        good_spans = [span for span in spans if all(kept_up[span])]
        windows_behind = good_spans[0].start if good_spans else len(kept_up)

        # Not every rank records steps, but all take the same time for one.
        timed = next((each.step_seconds for each in (own, *others) if any(each.step_seconds)), ())
        best_before = self._best_step_seconds.get(rank.process.number, math.inf)
        best = min([best_before, *(_typical(timed[span]) for span in good_spans)])
        self._best_step_seconds[rank.process.number] = best
        times = StepTimes(keeping_up=best, behind=_typical(timed[: min(windows_behind, 2 * WINDOWS)]))
        return windows_behind * WINDOW, times if all(map(math.isfinite, times)) else None


def _under_way(context: Context, waits: Waits) -> bool:
    """Whether the job is training, and is neither starting nor in a pause."""
    if paces := context.progress.paces.values():
        return any(
            pace.normal_gap is not None
            and pace.known_until - pace.advanced <= max(WINDOW, 2 * pace.normal_gap)
            for pace in paces
        )
    # Without steps, the only sign is that all ranks keep moving.
    return all(rank.pulse and not rank.pulse.stands_still(rank.pulse.time) for rank in waits)


def slowing(extra_wait: float) -> float:
    """By how much a job is slower if its ranks spend this share of their time waiting for one."""
    return extra_wait / (1 - min(extra_wait, 0.99))


def lagging(
    waits: Mapping[Key, Sequence[float]], threshold: float, strictness: float = 1
) -> dict[Key, float]:
    """Of peers with these shares of waiting time, those that wait less by enough, and by how much.

    The slowest is first.
    """
    if len(waits) < 2:
        return {}
    typical = {key: statistics.median(shares) for key, shares in waits.items()}
    usual, least_slowing = statistics.median_high(typical.values()), strictness * threshold
    extra = {key: usual - share for key, share in typical.items()}
    # 1.5 times the median deviation estimates the standard deviation, and is not moved by the stragglers.
    scatter = 1.5 * statistics.median(map(abs, extra.values())) if len(waits) >= LEAST_FOR_SCATTER else 0
    least_extra = strictness * SPREADS * scatter
    slow = [key for key, own in extra.items() if own >= least_extra and slowing(own) >= least_slowing]
    if not slow:
        return {}
    # Windows begin at different times on each host, so a pause that all share can move one's
    # median alone. A straggler is behind in nearly every window.
    usual_waits = [statistics.median_high(window) for window in zip(*waits.values(), strict=True)]

    def steadily_behind(key: Key) -> bool:
        pairs = zip(usual_waits, waits[key], strict=True)
        behind = sum(slowing(theirs - own) >= least_slowing / 2 for theirs, own in pairs)
        return behind >= strictness * (len(usual_waits) - 1)

    slowest_first = sorted(filter(steadily_behind, slow), key=extra.__getitem__, reverse=True)
    return {key: extra[key] for key in slowest_first}


def _typical(step_seconds: Sequence[float]) -> float:
    """Infinite if too few are known."""
    known = [each for each in step_seconds if each]
    return statistics.median(known) if len(known) >= TIMED_WINDOWS else math.inf


def _extra_work(rank: RankState, peers: Sequence[RankState]) -> ExtraWork:
    own, *others = (each.process_history.work for each in (rank, *peers) if each.process_history)
    lines = [
        ExtraWork(line, share, statistics.median(work.get(line, 0) for work in others))
        for line, share in own.items()
    ]
    return max(lines, key=lambda each: each.share - each.peers_share, default=ExtraWork())
