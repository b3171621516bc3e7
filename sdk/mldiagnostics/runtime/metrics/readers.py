"""Reads values from devices, on threads that nothing else depends on.

Reading a tensor waits for the kernel that computes it, which may be stuck for good. That then holds up
only its own metric: the others go on with another thread, and so does the process's pulse.
"""

from __future__ import annotations

import time

from mldiagnostics.runtime.frameworks.protocol import NotReady
from mldiagnostics.runtime.metrics import values
from mldiagnostics.runtime.metrics.backlog import NUMBER_BYTES, Metric, backlog
from mldiagnostics.runtime.safety import native

MAX_READERS = 8
STUCK_AFTER = 1.0
CALLS_A_TURN = 8


class _Reader:
    def __init__(self, in_hand: dict[Metric, _Reader]) -> None:
        self.bell = native.Bell()
        self.turn_began: float | None = None
        self.stopped = False
        self._in_hand = in_hand
        native.start_thread(self._run)

    def _run(self) -> None:
        while not self.stopped:
            if self.bell.wait(60):
                self._serve()

    def _serve(self) -> None:
        lane, postponed = backlog.unread, []
        for metric in lane.serve(lambda: not self.stopped):
            if self._in_hand.setdefault(metric, self) is not self:
                continue
            self.turn_began = time.monotonic()
            ready = _read_some(metric)
            self.turn_began = None
            del self._in_hand[metric]
            if not ready:
                postponed.append(metric)
            elif metric.unread:
                lane.add(metric)
        for metric in postponed:
            lane.add(metric)


def _read_some(metric: Metric) -> bool:
    """Moves calls on to the metric's plain ones. Returns False if the next is not ready."""
    for _ in range(min(CALLS_A_TURN, len(metric.unread))):
        value, step, labels, everywhere, when, size = metric.unread[0]
        try:
            needed = everywhere or backlog.first_rank or metric.is_loss or metric.name == "step"
            step, value = values.read(step), values.read(value) if needed else None
            labels = labels and tuple((key, str(values.read(text))) for key, text in labels)
        except NotReady:
            return False
        except Exception as error:  # one bad value must not take others with it
            backlog.refuse(metric.name, error)
            kept = 0
        else:
            kept = size if labels else NUMBER_BYTES * values.count(value)
            metric.plain.append((value, step, labels, everywhere, when, kept))
            backlog.plain.add(metric)
        metric.unread.popleft()
        backlog.release(metric, size - kept)
    return True


class Readers:
    def __init__(self) -> None:
        self._readers: list[_Reader] = []
        self._in_hand: dict[Metric, _Reader] = {}

    def wake(self) -> None:
        if not backlog.unread.waiting:
            return
        since = time.monotonic() - STUCK_AFTER
        free = [reader for reader in self._readers if (reader.turn_began or since) >= since]
        if not free and len(self._readers) < MAX_READERS:
            self._readers += (free := [_Reader(self._in_hand)])
        for reader in free[:1]:
            reader.bell.ring()

    def stop(self) -> None:
        for reader in self._readers:
            reader.stopped = True

    def join(self) -> None:
        """A thread that is inside a framework's code as the interpreter ends can abort the process."""
        deadline = time.monotonic() + STUCK_AFTER / 2
        while self._in_hand and time.monotonic() < deadline:
            native.sleep(0.005)
