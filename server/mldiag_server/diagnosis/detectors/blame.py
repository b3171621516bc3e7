"""Who holds up a job that has stopped. Where the evidence does not single anyone out, nobody."""

from __future__ import annotations

import collections
import enum
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from mldiag_schema.frames import Frame
from mldiag_server.diagnosis.history import IDLE_DUTY
from mldiag_server.diagnosis.snapshot import RankState, State, by_role

MOSTLY = 0.8  # of the last seconds

Ranks = Sequence[RankState]


class Reason(enum.Enum):
    SILENT = enum.auto()
    SILENT_WHILE_PEERS_ADVANCE = enum.auto()
    STUCK = enum.auto()
    EXITED = enum.auto()
    UNREACHABLE = enum.auto()
    NOT_STARTED = enum.auto()
    NOT_ARRIVED = enum.auto()
    BEHIND = enum.auto()
    OTHER_LAUNCH = enum.auto()
    IDLE_DEVICE = enum.auto()


class Blame(NamedTuple):
    ranks: Ranks
    reason: Reason
    line: Frame | None = None
    """Where the first of them is, for the reasons that have a place."""


def blame(ranks: Ranks) -> Blame | None:
    """Each rank is compared with the peers of its role. The strongest kind of evidence decides."""
    groups: Sequence[Ranks] = by_role(ranks)
    if all(len(group) == 1 for group in groups):  # such as a leader and its one worker
        groups = [ranks]
    for rule in (_by_silence_or_stacks, _by_absence, _by_devices, _by_steps):
        for group in groups:
            if found := rule(group):
                return found
    return _by_absence(ranks) if len(groups) > 1 else None


def mostly_waits(rank: RankState) -> bool:
    return rank.pulse is not None and (rank.pulse.share("wait") or 0) >= MOSTLY


def _mostly_works(rank: RankState) -> bool:
    return rank.pulse is not None and (rank.pulse.share("wait") or 0) <= 1 - MOSTLY


def stays_on_one_line(rank: RankState) -> bool:
    seconds = [line.seconds for line in rank.pulse.lines] if rank.pulse else []
    return bool(seconds) and max(seconds) >= MOSTLY * sum(seconds)


def at_most_half(some: int, of: int) -> bool:
    """Whether there are some, and few enough to stand out."""
    return 0 < 2 * some <= of


def _outliers(values: Mapping[RankState, Hashable]) -> list[RankState]:
    """Those that differ from what more than half have in common."""
    for common, count in collections.Counter(values.values()).most_common(1):
        if 2 * count > len(values):
            return [rank for rank, value in values.items() if value != common]
    return []


def _only(ranks: Ranks, state: State) -> list[RankState]:
    return [rank for rank in ranks if rank.state is state]


def _is_waiting_rank_0(ranks: Ranks) -> bool:
    """Rank 0 alone often waits at a line of its own, or a step behind, because it logs."""
    return len(ranks) == 1 and ranks[0].number == 0 and mostly_waits(ranks[0])


def _by_silence_or_stacks(group: Ranks) -> Blame | None:
    silent = _only(group, State.SILENT)
    if silent and (at_most_half(len(silent), len(group)) or len(group) == 1):
        return Blame(silent, Reason.SILENT, silent[0].location)
    stuck = _stuck(group)
    return Blame(stuck, Reason.STUCK, stuck[0].main_line) if stuck else None


def _stuck(group: Ranks) -> Ranks:
    seen = [rank for rank in group if rank.alive and rank.state is not State.UNKNOWN]
    waiting = [rank for rank in seen if mostly_waits(rank) or rank.state is State.SILENT]
    working = [rank for rank in seen if _mostly_works(rank) and rank.state is not State.SILENT]
    if len(waiting) + len(working) < len(seen):  # some rank goes back and forth, so the job is alive
        return []
    if len(seen) < len(group) and not waiting:  # the last ones are finishing, or the first are starting
        return []
    if waiting and working:
        return working if at_most_half(len(working), len(seen)) else []
    if len(group) == 1:
        return [rank for rank in working if stays_on_one_line(rank)]
    odd = _outliers({rank: rank.main_line for rank in seen})
    odd = odd or _outliers({rank: tuple(rank.stack) for rank in seen})
    if waiting and [rank.number for rank in odd] == [0]:  # rank 0 often waits at a line of its own, to log
        return []
    return odd if all(map(stays_on_one_line, set(seen) - set(odd))) else []


def _by_absence(group: Ranks) -> Blame | None:
    """If all who are there wait, then they wait for those who are not."""
    present = [rank for rank in group if rank.pulse and rank.alive]
    if not (present and all(mostly_waits(rank) or rank.state is State.SILENT for rank in present)):
        return None
    if exited := _only(group, State.EXITED):
        return Blame(exited, Reason.EXITED)
    if unreachable := _only(group, State.UNREACHABLE):
        return Blame(unreachable, Reason.UNREACHABLE)
    if any(rank.has_stepped for rank in present):  # so those without a pulse did arrive, without the SDK
        return None
    absent = [rank for rank in group if rank.host.injected and not rank.pulse]
    if not_started := [rank for rank in absent if not rank.host.started]:
        return Blame(not_started, Reason.NOT_STARTED)
    return Blame(absent, Reason.NOT_ARRIVED) if at_most_half(len(absent), len(group)) else None


def _by_devices(group: Ranks) -> Blame | None:
    devices = {rank: rank.device.latest for rank in group if rank.fresh and rank.device}
    if odd := _outliers({rank: device.launch for rank, device in devices.items() if device.launch}):
        return Blame(odd, Reason.OTHER_LAUNCH)
    duties = {rank: device.duty_cycle for rank, device in devices.items() if device.duty_cycle is not None}
    idle = [rank for rank, duty in duties.items() if duty <= IDLE_DUTY]
    return Blame(idle, Reason.IDLE_DEVICE) if at_most_half(len(idle), len(duties)) else None


def _by_steps(group: Ranks) -> Blame | None:
    steps = {
        rank: rank.pulse.steps_done
        for rank in group
        if rank.pulse and rank.pulse.steps_done is not None and not rank.exited
    }
    furthest = max(steps.values(), default=0)
    behind = [rank for rank, step in steps.items() if step < furthest]
    if not at_most_half(len(behind), len(steps)) or _is_waiting_rank_0(behind):
        return None
    all_stand_still = all(rank.fresh and stays_on_one_line(rank) for rank in steps)
    return Blame(behind, Reason.BEHIND, behind[0].main_line) if all_stand_still else None
