"""Runs the detectors on a run, and opens, refines and resolves its incidents."""

from __future__ import annotations

import statistics
import weakref
from collections.abc import Callable

from mldiag_schema.records import Finding, Incident
from mldiag_schema.resources import RunPhase
from mldiag_server import captures
from mldiag_server.diagnosis import hangs, losses, options, recovery, slowdowns, stragglers
from mldiag_server.diagnosis.failure_tracker import SETTLE, FailureTracker
from mldiag_server.diagnosis.history import WINDOW
from mldiag_server.diagnosis.incident_log import IncidentLog
from mldiag_server.diagnosis.ranks import Rank, snapshot
from mldiag_server.live import LiveRun

STRAGGLER_HOLDS = 10.0
HOSTS_PER_SECOND = 2000  # a larger run is looked at less often
ONGOING = ("Hang", "Straggler", "Slowdown", "NonFiniteLoss")


class _Watch:
    """What the diagnosis of one attempt remembers between two looks."""

    def __init__(self, run: LiveRun, failures: FailureTracker) -> None:
        self.attempt, self.failures = run.record.attempt, failures
        baselines = run.record.attempts[-1].baselines
        self.steps, self.duty = (
            slowdowns.Trend(baselines.get("step_seconds")),
            slowdowns.Trend(baselines.get("inverse_duty")),
        )
        self.looked = self.compared = self.excused = 0.0
        self.mark: tuple[float, int] | None = None
        self.first_seen: dict[object, float] = {}


_watches: weakref.WeakKeyDictionary[LiveRun, _Watch] = weakref.WeakKeyDictionary()


def update(run: LiveRun, now: float, blamed: Callable[[str], int]) -> bool:
    """Returns whether anything changed. `blamed` says how often a node has been a culprit."""
    if not run.record.attempts:
        return False
    if run not in _watches:
        _watches[run] = _Watch(run, FailureTracker())
    elif _watches[run].attempt != run.record.attempt:
        _watches[run] = _Watch(run, _watches[run].failures)
    watch = _watches[run]
    if now - watch.looked < len(run.hosts) / HOSTS_PER_SECOND:
        return False
    watch.looked = now
    look = _Look(run, watch, now, blamed)
    look.take()
    return look.log.changed


class _Look:
    def __init__(self, run: LiveRun, watch: _Watch, now: float, blamed: Callable[[str], int]) -> None:
        self.run, self.watch, self.now = run, watch, now
        self.log = IncidentLog(run, now, blamed)
        self.record, self.attempt = run.record, run.record.attempts[-1]

    def take(self) -> None:
        ranks = snapshot(self.run, self.run.training_hosts(), self.now)
        paces = hangs.paces(ranks)[0]
        self.watch.failures.follow(self.run, self.log, self.now)
        self._losses(ranks)
        failed = recovery.is_down(self.run)
        over = (
            self.attempt.ended is not None
            or failed
            or (
                any(rank.host.terminating for rank in ranks[:1])
                and all(rank.host.terminating or rank.exited for rank in ranks)
            )
        )
        for incident in self.run.open_incidents():
            keeps = incident.kind == "NonFiniteLoss" and (incident.attempt == self.attempt.number)
            if incident.kind in ONGOING and (over or incident.attempt < self.attempt.number) and not keeps:
                self._resolve(
                    incident, min(self.now, self.record.attempts[incident.attempt].ended or self.now)
                )
        if not over:
            self._running(ranks, paces)
        well = bool(paces and not over) or self.record.phase == RunPhase.COMPLETED
        health = next((each.kind for each in self.run.open_incidents()), "Healthy" if well else "Unknown")
        if health != self.record.health:
            self.record.health, self.log.changed = health, True
            self.run.touch(self.record)

    def _running(self, ranks: list[Rank], paces: dict[Rank, hangs.Pace]) -> None:
        run, watch = self.run, self.watch
        excuse = "profile" if captures.exporting(run) else None
        excuses = {each for rank in ranks if (each := rank.excuse)}
        excuse = "compile" if "compile" in excuses else next(iter(excuses), excuse)
        watch.excused = self.now if excuse else watch.excused
        timeout = options.threshold(self.record.options, "hang-timeout")
        # While one host starts again its peers wait for it, and it gets as long as a job's start does.
        excused = max(watch.excused, recovery.latest_start(ranks) + hangs.WITHOUT_STEPS - hangs.WITH_CULPRIT)
        finding = hangs.detect(ranks, hangs.Clock(run.history.listening_since, excused, timeout), excuse)
        if hang := self._open("Hang"):
            self._follow_hang(hang, finding, ranks, paces)
        elif finding:
            self.log.report(finding)
        if self._open("Hang"):  # which to the others would look like an extreme case of their own
            run.history.forget_windows()
            watch.steps.interrupt()
            watch.duty.interrupt()
            watch.mark = None
        elif self.now - watch.compared >= WINDOW:
            watch.compared = self.now
            self._stragglers(ranks, paces)
            self._slowdowns(ranks)

    def _follow_hang(
        self, hang: Incident, finding: Finding | None, ranks: list[Rank], paces: dict[Rank, hangs.Pace]
    ) -> None:
        """Only progress ends a hang, and then its culprits' too."""
        pods = {culprit.pod for culprit in hang.culprits}
        telling = [pace for rank, pace in paces.items() if rank.host.pod in pods] or list(paces.values())
        moved = [
            pace.advanced
            for pace in telling
            if pace.advanced > hang.detected - WINDOW and pace.advanced > hang.started + 1
        ]
        if not paces:  # it hung at start-up: it is over when those that waited have moved on
            standing = [
                rank.pulse.current.seconds
                for rank in ranks
                if rank.fresh and rank.pulse and rank.pulse.current
            ]
            moved = [self.now] if standing and max(standing) < self.now - hang.started - 2 * WINDOW else []
        if moved and not finding:
            self._resolve(hang, min(moved))
        elif finding and finding.culprits and not hang.culprits:
            self.log.refine(hang, finding)

    def _stragglers(self, ranks: list[Rank], paces: dict[Rank, hangs.Pace]) -> None:
        incident = self._open("Straggler")
        threshold = options.threshold(self.record.options, "straggler-threshold") or stragglers.THRESHOLD
        waits = stragglers.measurable(ranks, self.watch.steps.baseline)
        # Before training is under way, and while it pauses, ranks differ for good reasons.
        under_way = any(
            p.normal_gap is not None and p.known_until - p.advanced <= max(WINDOW, 2 * p.normal_gap)
            for p in paces.values()
        )
        if not paces:  # without steps, only peers that keep moving show that it is
            under_way = all(rank.pulse and not rank.pulse.stands_still(rank.pulse.time) for rank in waits)
        if not under_way:
            self.watch.first_seen.pop("Straggler", None)
            return
        finding = stragglers.detect(waits, threshold, self.now, strictness=0.4 if incident else 1)
        if finding and not incident and self._lasted("Straggler", STRAGGLER_HOLDS):
            self.log.report(finding)
        elif (
            incident and finding and incident.culprits[0].pod in {culprit.pod for culprit in finding.culprits}
        ):
            return
        elif incident and len(waits) > 1:
            self._resolve(incident, self.now)
        if not finding or incident:
            self.watch.first_seen.pop("Straggler", None)

    def _slowdowns(self, ranks: list[Rank]) -> None:
        watch = self.watch
        threshold = options.threshold(self.record.options, "slowdown-threshold") or slowdowns.THRESHOLD
        pulses = (rank.pulse for rank in ranks if rank.fresh and rank.pulse and rank.pulse.step is not None)
        if (pulse := next(pulses, None)) and pulse.advanced and pulse.steps_done is not None:
            mark, before = (pulse.advanced, pulse.steps_done), watch.mark
            if before is None or mark[1] != before[1]:
                watch.mark = mark
                seconds = mark[0] - before[0] if before else 0
                if (
                    before
                    and mark[1] > before[1]
                    and seconds > 0
                    and watch.excused < self.now - seconds - WINDOW
                ):
                    watch.steps.add(self.now, seconds / (mark[1] - before[1]), threshold)
        duties = [
            duty
            for rank in ranks
            if rank.fresh and rank.signs.device and (duty := rank.signs.device.latest.duty_cycle)
        ]
        if duties and watch.excused < self.now - 2 * WINDOW:
            watch.duty.add(self.now, 1 / statistics.median(duties), threshold)
        baselines = {"step_seconds": watch.steps.baseline, "inverse_duty": watch.duty.baseline}
        self.attempt.baselines = {name: value for name, value in baselines.items() if value}
        if self._open("Straggler") or "Straggler" in watch.first_seen:
            watch.steps.interrupt()
            watch.duty.interrupt()
        incident, finding = self._open("Slowdown"), slowdowns.detect(watch.steps, watch.duty)
        if finding and not incident:
            self.log.report(finding)
        elif incident and not finding and (watch.steps.judged or watch.duty.judged):
            self._resolve(incident, self.now)

    def _losses(self, ranks: list[Rank]) -> None:
        if not (found := losses.detect(ranks)):
            return
        finding, recovered = found
        known = [
            each
            for each in self.run.incidents.values()
            if (each.kind, each.attempt) == ("NonFiniteLoss", self.attempt.number)
        ]
        if not known and (self._lasted("NonFiniteLoss", SETTLE) or self.record.phase.final):
            known = self.log.report(finding)
        for incident in known:
            self.log.refine(incident, finding)
            if recovered and not incident.resolved:
                self._resolve(incident, self.now)
            elif incident.resolved and not recovered:
                incident.resolved, self.log.changed = None, True
                self.run.touch(incident)

    def _lasted(self, what: object, seconds: float) -> bool:
        return self.now - self.watch.first_seen.setdefault(what, self.now) >= seconds

    def _open(self, kind: str) -> Incident | None:
        return next((incident for incident in self.run.open_incidents() if incident.kind == kind), None)

    def _resolve(self, incident: Incident, when: float) -> None:
        self.log.resolve(incident, max(when, incident.detected))
