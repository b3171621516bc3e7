"""Which of the step counters that a program records is the run's.

Each metric's steps are followed apart, because evaluation often counts its own batches, and some
counters start again in each epoch. The run's is that of the training loss, where there is one.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from mldiagnostics.runtime.metrics.values import Number


@dataclass
class Counter:
    evaluates: bool
    leads: bool
    """It is that of a loss, or of the metric named `step`."""
    first: Number
    latest: Number
    time: float
    changes: int = 0
    stride: Number | None = None
    rewound: Number = 0
    """By how much it has gone back in all, each restart counting as one stride forwards."""

    def move(self, step: Number, time: float) -> bool:
        """Returns whether it has moved. A backlog can bring calls that are older than what was seen."""
        if time < self.time:
            self.first = self.first if self.rewound else min(self.first, step)
            return False
        if step == self.latest:
            return False
        if step > self.latest:
            self.stride = step - self.latest
        else:
            self.rewound += self.latest - step + (self.stride or 1)
        self.latest, self.time, self.changes = step, time, self.changes + 1
        return True

    def continues(self, lead: Counter) -> bool:
        """Whether it is the same count as the lead's, but recorded more often, or in a later phase."""
        if self.rewound or self.latest <= lead.latest:
            return False
        if lead.stride is None:
            return self.time >= lead.time
        return self.latest < lead.latest + lead.stride or self.follows_on(lead)

    def follows_on(self, earlier: Counter) -> bool:
        return earlier.latest < self.first <= earlier.latest + (earlier.stride or 1)


class RunSteps(NamedTuple):
    first: int
    latest: int
    rewound: int


def of_run(counters: list[Counter]) -> RunSteps | None:
    training = [each for each in counters if not each.evaluates] or counters
    leading = [each for each in training if each.leads] or training
    if not leading:
        return None
    if steady := [each for each in leading if not each.rewound]:
        lead = max(steady, key=lambda each: each.latest)
        latest = max((each.latest for each in training if each.continues(lead)), default=lead.latest)
        first = min(each.first for each in training if each is lead or lead.follows_on(each))
        return RunSteps(int(first), int(latest), 0)
    lead = max(leading, key=lambda each: each.changes)
    return RunSteps(int(lead.first), int(lead.latest), min(int(lead.rewound), 2**62))
