"""The recent past of a run's hosts, on the server's clock. It is not stored: time away is no evidence."""

from __future__ import annotations

import array
import collections
import math
from dataclasses import dataclass, field

from mldiag_schema import wire
from mldiag_schema.records import Layout

FRESH = 12.0  # seconds after which a host that speaks every 5 counts as unreachable
WINDOW = 5.0
MAX_WINDOWS = 108
SLOW_BY_NATURE = ("compile", "checkpoint", "evaluate", "profile")
IDLE_DUTY = 1.0


@dataclass(slots=True)
class DeviceHistory:
    """A TPU advances when its launch id changes or, where tpuz shows no change at all, while it is busy."""

    latest: wire.Device
    launches: int = 0
    advances: int = 0
    advanced: float | None = None
    gaps: list[float] = field(default_factory=list)

    def update(self, device: wire.Device, now: float) -> None:
        launched = None not in (device.launch, self.latest.launch) and device.launch != self.latest.launch
        self.launches += launched
        if launched or (not self.launches and (device.duty_cycle or 0) > IDLE_DUTY):
            if self.advanced is not None:
                self.gaps = sorted([*self.gaps, now - self.advanced], reverse=True)[:2]
            self.advances, self.advanced = self.advances + 1, now
        self.latest = device


@dataclass(slots=True)
class HostHistory:
    heard: float | None = None
    skew: float = 0
    """Add it to the host's times to get the server's."""
    device: DeviceHistory | None = None
    latest: dict[int, tuple[Layout, float, array.array[float]]] = field(default_factory=dict)
    """The time and values of its last sample of each layout."""


@dataclass(slots=True)
class ProcessHistory:
    pulsed: float = 0
    waits: array.array[float] = field(default_factory=lambda: array.array("f"))
    """The share of each window in which it was not at its own work."""
    step_seconds: array.array[float] = field(default_factory=lambda: array.array("f"))
    """What a step took in each of those windows, or 0 where that is not known."""
    mark: tuple[float, int] | None = None
    """The time and number of its last step, as of the last window."""
    even_step_seconds: float = math.inf
    """The least that a step is known to have taken while it kept up with its peers."""
    work: dict[str, float] = field(default_factory=dict)
    """The share of time at each line of its own work, of late."""

    def add_window(self, wait: float, pulse: wire.Pulse) -> None:
        before = self.mark
        done = pulse.steps_done
        self.mark = (pulse.advanced, done) if pulse.advanced and done is not None else None
        seconds, steps = (
            (self.mark[0] - before[0], self.mark[1] - before[1]) if self.mark and before else (0, 0)
        )
        known = steps > 0 and 0 < seconds < 3 * WINDOW and not pulse.share(*SLOW_BY_NATURE)
        self.waits.append(wait)
        self.step_seconds.append(seconds / steps if known else 0)
        del self.waits[:-MAX_WINDOWS], self.step_seconds[:-MAX_WINDOWS]

    def forget_windows(self) -> None:
        del self.waits[:], self.step_seconds[:]


class History:
    def __init__(self) -> None:
        self.hosts: dict[int, HostHistory] = collections.defaultdict(HostHistory)
        self.processes: dict[int, ProcessHistory] = collections.defaultdict(ProcessHistory)
        self.heard_last = 0.0
        self.listening_since = 0.0
        """Since when some host has been heard without a break."""

    def heard(self, host: int, now: float, skew: float, device: wire.Device | None) -> None:
        if now - self.heard_last > FRESH:
            self.listening_since = now
        own = self.hosts[host]
        if own.device and device and now - (own.heard or 0) <= FRESH:
            own.device.update(device, now)
        else:  # what it did while we could not see is unknown
            own.device = DeviceHistory(device) if device else None
        own.heard, own.skew, self.heard_last = now, skew, now

    def pulsed(self, process: int, pulse: wire.Pulse) -> None:
        own, total = self.processes[process], sum(line.seconds for line in pulse.lines)
        if abs(pulse.time - own.pulsed) < 0.7 * WINDOW or total < WINDOW / 2:
            return
        working = {line.location: line.seconds / total for line in pulse.lines if line.activity == "work"}
        if pulse.time - own.pulsed > FRESH:  # its older windows are not those of its peers
            own.forget_windows()
        own.pulsed = pulse.time
        own.add_window(1 - sum(working.values()), pulse)
        smoothed = {
            line: 0.7 * own.work.get(line, 0) + 0.3 * working.get(line, 0) for line in own.work | working
        }
        own.work = {line: share for line, share in smoothed.items() if share > 0.01}

    def forget_windows(self) -> None:
        for own in self.processes.values():
            own.forget_windows()
