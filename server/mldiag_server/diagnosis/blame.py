"""Who holds up a job that has stopped. Where the evidence does not single anyone out, nobody."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable
from typing import NamedTuple

from mldiag_server.diagnosis.history import IDLE_DUTY
from mldiag_server.diagnosis.ranks import Rank, by_role

MOSTLY = 0.8
LOOK_AT_LINE = (
    "Look at that line: what is it waiting for? `mldiag stacks RUN --threads` shows its other threads."
)
LOOK_AT_HOST = "Check that host and its node. If it recurs there, cordon the node and restart the job."


class Blame(NamedTuple):
    ranks: list[Rank]
    predicate: str
    """Completes a sentence that starts with their names."""
    advice: str


def main_line(rank: Rank) -> str | None:
    """Where it spent most of the last seconds."""
    lines = rank.pulse.lines if rank.pulse else []
    return max(lines, key=lambda line: line.seconds).location if lines else rank.location


def waits(rank: Rank) -> bool:
    return rank.pulse is not None and (rank.pulse.share("wait") or 0) >= MOSTLY


def _works(rank: Rank) -> bool:
    return rank.pulse is not None and (rank.pulse.share("wait") or 0) <= 1 - MOSTLY


def parked(rank: Rank) -> bool:
    seconds = [line.seconds for line in rank.pulse.lines] if rank.pulse else []
    return bool(seconds) and max(seconds) >= MOSTLY * sum(seconds)


def _outliers(ranks: list[Rank], key: Callable[[Rank], Hashable]) -> list[Rank]:
    """Those that differ from what more than half have in common."""
    keys = [key(rank) for rank in ranks]
    common, count = collections.Counter(keys).most_common(1)[0] if keys else (None, 0)
    return (
        [rank for rank, own in zip(ranks, keys, strict=True) if own != common]
        if 2 * count > len(ranks)
        else []
    )


def _by_stacks(group: list[Rank]) -> Blame | None:
    states = {rank: rank.state for rank in group}
    silent = [rank for rank in group if states[rank] == "silent"]
    if silent and (2 * len(silent) <= len(group) or len(group) == 1):
        advice = "It holds the GIL in native code, or its process is stopped. Look at the calls that follow that line."
        return Blame(silent, f"is silent; it was last seen at {silent[0].location}", advice)
    seen = [rank for rank in group if rank.pulse and states[rank] not in ("exited", "unreachable", "unknown")]
    waiting = [rank for rank in seen if waits(rank) or states[rank] == "silent"]
    working = [rank for rank in seen if _works(rank) and states[rank] != "silent"]
    if len(waiting) + len(working) < len(seen):  # some rank goes back and forth, so the job is alive
        return None
    if len(seen) < len(group) and not waiting:  # the last ones are finishing, or the first are starting
        return None
    if waiting and working:
        stuck = working if 2 * len(working) <= len(seen) else []
    elif len(group) == 1:
        stuck = [rank for rank in working if parked(rank)]
    else:
        stuck = _outliers(seen, main_line) or _outliers(seen, lambda rank: tuple(rank.stack))
        if not all(parked(rank) for rank in seen if rank not in stuck) or (
            waiting and [rank.number for rank in stuck] == [0]
        ):
            stuck = []  # rank 0 alone often waits at a line of its own, where it logs
    return Blame(stuck, f"is stuck at {main_line(stuck[0])}", LOOK_AT_LINE) if stuck else None


def _by_absence(group: list[Rank]) -> Blame | None:
    present = [rank for rank in group if rank.pulse and rank.fresh and not rank.exited]
    if not (present and all(waits(rank) or rank.state == "silent" for rank in present)):
        return None
    if exited := [rank for rank in group if rank.exited]:
        advice = (
            "Every rank must take part in each collective. Check why it left the loop: did its data run out?"
        )
        return Blame(exited, "has left its program, while the others still wait for it", advice)
    if lost := [rank for rank in group if rank.state == "unreachable"]:
        return Blame(lost, "no longer reports; its node may be down", LOOK_AT_HOST)
    if absent := [rank for rank in group if rank.host.injected and not rank.pulse]:
        if any(rank.pulse and rank.pulse.advances for rank in present):  # so they did arrive, without the SDK
            return None
        if unstarted := [rank for rank in absent if not rank.host.started]:
            return Blame(
                unstarted, "has not started, while the others wait for it", "`kubectl describe pod` says why."
            )
        if 2 * len(absent) <= len(group):
            return Blame(absent, "has not arrived where the others wait for it", "Read that pod's logs.")
    return None


def _by_steps(group: list[Rank]) -> Blame | None:
    steps = {
        rank: rank.pulse.steps_done
        for rank in group
        if rank.pulse and rank.pulse.steps_done is not None and not rank.exited
    }
    ahead = max(steps.values(), default=0)
    behind = [rank for rank, step in steps.items() if step < ahead]
    usual = waits(behind[0]) and behind[0].number == 0 if len(behind) == 1 else False
    if (
        behind
        and 2 * len(behind) <= len(steps)
        and not usual
        and all(parked(rank) and rank.fresh for rank in steps)
    ):
        return Blame(
            behind,
            f"is behind, at step {behind[0].pulse and behind[0].pulse.step} and {main_line(behind[0])}",
            LOOK_AT_LINE,
        )
    return None


def _by_devices(group: list[Rank]) -> Blame | None:
    devices = {rank: rank.signs.device.latest for rank in group if rank.fresh and rank.signs.device}
    if odd := _outliers(
        [rank for rank in devices if devices[rank].launch], lambda rank: devices[rank].launch
    ):
        return Blame(odd, f"is alone at {devices[odd[0]].launch} on its TPU", LOOK_AT_HOST)
    duties = {rank: device.duty_cycle for rank, device in devices.items() if device.duty_cycle is not None}
    idle = [rank for rank, duty in duties.items() if duty <= IDLE_DUTY]
    if idle and 2 * len(idle) <= len(duties):
        return Blame(idle, "has an idle TPU, while the others' are busy waiting", LOOK_AT_HOST)
    return None


def blame(ranks: list[Rank]) -> Blame | None:
    """Each rank is compared with the peers of its role. The strongest kind of evidence decides."""
    groups = by_role(ranks)
    if len(groups) > 1 and all(len(group) == 1 for group in groups):  # a leader and its one worker
        groups = [ranks]
    verdicts = (rule(group) for rule in (_by_stacks, _by_absence, _by_devices, _by_steps) for group in groups)
    return next(filter(None, verdicts), None) or (_by_absence(ranks) if len(groups) > 1 else None)
