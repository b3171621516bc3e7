"""Keeps an attempt's steps, and the times of its progress, in line with its processes' pulses."""

from __future__ import annotations

from mldiag_schema import wire
from mldiag_schema.records import Process
from mldiag_server.live import LiveRun


def note(run: LiveRun, process: Process, before: wire.Pulse | None, skew: float) -> bool:
    """Takes in the process's pulse, which follows `before`. Returns whether this was the attempt's first step.

    The attempt's step is that of the process that is furthest, and goes back when that one's does: in a
    new epoch, or when it finds that what it had counted was an evaluation's batches.
    """
    record, pulse = run.record, process.pulse
    attempt = record.attempts[process.attempt]
    if pulse is None:
        return False
    leads = before is not None and before.step is not None and before.step == attempt.last_step
    began = (pulse.first_advanced or pulse.advanced or 0) + skew
    retries = attempt.last_progress is not None and began > attempt.last_progress
    if pulse.advanced and pulse.advanced + skew > (attempt.last_progress or 0) + 0.5:
        revised = leads and before and before.first_advanced != pulse.first_advanced
        attempt.first_progress = began if revised else attempt.first_progress or began
        attempt.last_progress = pulse.advanced + skew
        run.touch(record)
    first = attempt.last_step is None
    if pulse.step is None or (before and before.step == pulse.step and not first):
        return False
    if furthest := attempt.last_step is None or pulse.step > attempt.last_step or leads:
        if first or (leads and before and before.first_step == attempt.first_step):
            attempt.first_step = pulse.first_step
        attempt.last_step = pulse.step
        run.touch(record)
    # A second try from a checkpoint is behind the first for a while, but it is where the run is now.
    current = retries or (before.step == record.step if before else False)
    later = any(each.last_step is not None for each in record.attempts[process.attempt + 1 :])
    if (furthest or current) and not later:
        record.step = pulse.step
        run.touch(record)
    return first
