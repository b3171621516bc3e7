"""Keeps an attempt's steps, and the times of its progress, in line with its processes' pulses."""

from __future__ import annotations

from mldiag_schema import wire
from mldiag_schema.records import Process
from mldiag_server.live import LiveRun


def note(run: LiveRun, process: Process, pulse: wire.Pulse, skew: float) -> bool:
    """Returns whether this was the attempt's first step."""
    record = run.record
    attempt = record.attempts[process.attempt]
    if pulse.advanced and pulse.advanced + skew > (attempt.last_progress or 0) + 0.5:
        attempt.first_progress = attempt.first_progress or (pulse.first_advanced or pulse.advanced) + skew
        attempt.last_progress = pulse.advanced + skew
        run.touch(record)
    first = attempt.last_step is None
    if pulse.step is None or (attempt.last_step is not None and pulse.step <= attempt.last_step):
        return False
    attempt.first_step = pulse.first_step if attempt.first_step is None else attempt.first_step
    attempt.last_step = pulse.step
    record.step = next(each.last_step for each in reversed(record.attempts) if each.last_step is not None)
    run.touch(record)
    return first
