"""A step time or duty cycle that is lastingly worse than the attempt's own baseline."""

from __future__ import annotations

import collections
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mldiag_schema.records import Incident
from mldiag_server.diagnosis import options
from mldiag_server.diagnosis.detectors.base import Context, Detector
from mldiag_server.diagnosis.findings import Finding
from mldiag_server.diagnosis.history import WINDOW, StepCount

THRESHOLD = 0.25
LASTING = 60.0  # seconds
LEAST_VALUES = 6
BASELINE_VALUES = 720  # an hour's, at one a window

# The costs that are followed, by their names in `Attempt.baselines`. Of each, more is worse.
STEP_SECONDS = "step_seconds"
INVERSE_DUTY = "inverse_duty"


class Rise(NamedTuple):
    since: float
    baseline: float
    recent: float


@dataclass(frozen=True, kw_only=True)
class Slowdown(Finding):
    cost: str
    rise: Rise


class _Value(NamedTuple):
    time: float
    cost: float


class Trend:
    """Follows one cost. Values join the baseline only while they are as usual, so a slowdown never does."""

    def __init__(self, baseline: float | None) -> None:
        self._usual = collections.deque([baseline] * LEAST_VALUES if baseline else [], maxlen=BASELINE_VALUES)
        self._recent: collections.deque[_Value] = collections.deque()
        self.baseline = baseline or 0.0
        self.rise: Rise | None = None
        self.judged = False
        """It has had enough values, so that no `rise` means that there is none."""

    def add(self, time: float, cost: float, threshold: float) -> None:
        recent = self._recent
        if len(self._usual) < LEAST_VALUES:
            self._usual.append(cost)
        else:
            recent.append(_Value(time, cost))
        while len(recent) > LEAST_VALUES and time - recent[1].time >= LASTING:
            if (oldest := recent.popleft().cost) <= self.baseline * (1 + threshold):
                self._usual.append(oldest)
        self.baseline = statistics.median(self._usual)
        if len(recent) >= LEAST_VALUES and time - recent[0].time >= LASTING:
            self.judged, self.rise = True, self._judge(threshold)

    def _judge(self, threshold: float) -> Rise | None:
        """For a rise to begin, all but the best value must be worse. It ends when the median is nearly back."""
        costs = sorted(value.cost for value in self._recent)
        median = statistics.median_high(costs)
        if self.rise:
            since, worse = self.rise.since, median > self.baseline * (1 + threshold / 2)
        else:
            since, worse = self._recent[0].time, costs[1] > self.baseline * (1 + threshold)
        return Rise(since, self.baseline, median) if worse else None

    def forget_recent(self) -> None:
        self._recent.clear()

    def dismiss(self) -> None:
        """Another incident explains the recent values, and any rise."""
        self.forget_recent()
        self.rise = None


class SlowdownDetector(Detector[Slowdown]):
    def __init__(self) -> None:
        self._trends: dict[str, Trend] = {}
        self._step_count: StepCount | None = None
        self._last_measured = 0.0

    def baselines(self) -> Mapping[str, float]:
        return {cost: trend.baseline for cost, trend in self._trends.items() if trend.baseline}

    def masked(self, context: Context) -> None:
        self._step_count = None
        for trend in self._trends.values():
            trend.dismiss()

    def find(self, context: Context) -> list[Slowdown]:
        self._measure(context)
        if context.suspects("Straggler"):
            for trend in self._trends.values():
                trend.dismiss()
        return [
            Slowdown(kind="Slowdown", started=trend.rise.since, cost=cost, rise=trend.rise)
            for cost, trend in self._trends.items()
            if trend.rise
        ][:1]

    def ended(self, context: Context, incident: Incident, findings: Sequence[Slowdown]) -> float | None:
        judged = any(trend.judged for trend in self._trends.values())
        return context.snapshot.now if judged and not findings else None

    def _measure(self, context: Context) -> None:
        run, now = context.snapshot.run, context.snapshot.now
        if run.history.last_interrupted >= self._last_measured:
            # A rise must be seen to last, and nothing was seen while the server was late.
            self._step_count = None
            for trend in self._trends.values():
                trend.forget_recent()
        self._last_measured = now
        threshold = options.threshold(run.record.options, "slowdown-threshold") or THRESHOLD
        for cost, value in (
            (STEP_SECONDS, self._step_seconds(context)),
            (INVERSE_DUTY, _inverse_duty(context)),
        ):
            if cost not in self._trends:
                self._trends[cost] = Trend(context.baselines.get(cost))
            if value is not None:
                self._trends[cost].add(now, value, threshold)

    def _step_seconds(self, context: Context) -> float | None:
        """The mean since the last measurement, by the first rank that records steps."""
        pulses = (rank.pulse for rank in context.snapshot.ranks if rank.fresh and rank.pulse)
        pulse = next((each for each in pulses if each.step is not None), None)
        before, count = self._step_count, StepCount.of(pulse) if pulse else None
        if count is None or (before and before.steps == count.steps):
            return None
        self._step_count = count
        if before is None or _disturbed_within(context, count.time - before.time + WINDOW):
            return None
        return count.step_seconds_since(before)


def _inverse_duty(context: Context) -> float | None:
    devices = (rank.device.latest for rank in context.snapshot.ranks if rank.fresh and rank.device)
    duties = [device.duty_cycle for device in devices if device.duty_cycle]
    return 1 / statistics.median(duties) if duties and not _disturbed_within(context, 2 * WINDOW) else None


def _disturbed_within(context: Context, seconds: float) -> bool:
    return context.last_long_operation >= context.snapshot.now - seconds
