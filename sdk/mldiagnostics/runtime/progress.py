"""How a process's recorded steps advance, and where its main thread spends the time."""

from __future__ import annotations

import collections
from typing import Any

from mldiagnostics.runtime import steps
from mldiagnostics.runtime.backlog import Metric
from mldiagnostics.runtime.stacks import Position
from mldiagnostics.runtime.values import Number

WINDOW = 5.0  # seconds of samples in a pulse; the sidecar sends one that often
MAX_LINES = 16
SAME_STEP = 0.05  # values without a step that are this close belong together
BATCH_SECONDS = 10.0  # evaluation steps that are closer than this are batches of one evaluation


class Progress:
    def __init__(self) -> None:
        self._counters: dict[tuple[str, bool], steps.Counter] = {}
        self._latest: Number | None = None
        self._counts_steps = self._trains = False
        self._advances = 0
        self._first_advanced: float | None = None
        self._advanced: float | None = None
        self._gaps: list[float] = []
        self._excused = 0.0
        self._samples: collections.deque[tuple[float, float, str, str]] = collections.deque()
        self._position: Position | None = None
        self._since = 0.0

    def saw(self, metric: Metric, evaluates: bool, step: Number | None, time: float) -> None:
        """A program that gives no step advances with each value that it records."""
        if step is None or abs(step) >= 2**63:
            if not self._counts_steps and time - (self._advanced or 0) >= SAME_STEP:
                self._advance(evaluates, time)
            return
        if (counter := self._counters.get((metric.name, evaluates))) is None:
            leads = metric.is_loss or metric.name == "step"
            self._counters[metric.name, evaluates] = steps.Counter(evaluates, leads, step, step, time)
            self._counts_steps |= not evaluates
        elif not counter.move(step, time):
            return
        if step != self._latest or not (evaluates or self._trains):
            self._latest = step
            self._advance(evaluates, time)

    def saw_call(self, metric: Metric, step: int | None, time: float) -> None:
        """A call that is still queued. Its step is not known if that is an array."""
        if step is not None:
            self.saw(metric, metric.evaluates, step, time)
        elif time - (self._advanced or 0) >= SAME_STEP:
            self._advance(metric.evaluates, time)

    def _advance(self, evaluates: bool, time: float) -> None:
        """An evaluation before the first step says nothing of how long a step takes."""
        if not (evaluates or self._trains):
            self._trains, self._advances, self._gaps = True, 0, []
            self._first_advanced = self._advanced = None
        if self._advanced is None:
            self._advances, self._first_advanced = 1, time
        elif time < self._advanced:  # an array that was ready later than those after it
            return
        elif self._trains or time - self._advanced > BATCH_SECONDS:
            gap = max(0.0, time - self._advanced - self._excused)
            if len(self._gaps) < 2 or gap > self._gaps[1]:
                self._gaps = sorted([*self._gaps, gap], reverse=True)[:2]
            self._advances += 1
        self._advanced, self._excused = time, 0.0

    def sampled(self, position: Position, time: float, elapsed: float) -> None:
        """A sample counts for all the time since the last, which is long if the GIL was held."""
        if self._position is None or position.location != self._position.location:
            self._since = time
        self._position = position
        if position.activity not in ("work", "wait"):
            self._excused += elapsed
        self._samples.append((time, min(elapsed, WINDOW), position.location, position.activity))
        while self._samples[0][0] < time - WINDOW:
            self._samples.popleft()

    def pulse(self, time: float) -> dict[str, Any]:
        spent: dict[tuple[str, str], float] = collections.defaultdict(float)
        for _, seconds, location, activity in self._samples:
            spent[location, activity] += seconds
        longest = sorted(spent, key=spent.__getitem__, reverse=True)[:MAX_LINES]
        pulse: dict[str, Any] = {
            "time": time,
            "first_advanced": self._first_advanced,
            "advances": self._advances,
            "advanced": self._advanced,
            "gaps": self._gaps,
            "lines": [_line(*key, spent[key]) for key in longest],
        }
        if counted := steps.of_run(list(self._counters.values())):
            pulse |= {"first_step": counted.first, "step": counted.latest, "rewound": counted.rewound}
        if self._position is None:
            return pulse
        current = _line(self._position.location, self._position.activity, max(0.0, time - self._since))
        return {**pulse, "current": current, "stack": self._position.stack()}


def _line(location: str, activity: str, seconds: float) -> dict[str, Any]:
    return {"location": location, "activity": activity, "seconds": round(seconds, 3)}
