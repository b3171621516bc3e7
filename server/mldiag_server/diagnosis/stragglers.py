"""A rank that holds a job back is the one that waits least: all others wait for it.

Waiting only bounds what the rank costs. Peers that prefetch wait all the time for a rank that is
barely slower than they are. So where steps were timed before it fell behind, they decide.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from mldiag_schema.records import Finding
from mldiag_server.diagnosis.history import MAX_WINDOWS, WINDOW
from mldiag_server.diagnosis.ranks import MAX_CULPRITS, Rank, by_role, named, sentence

THRESHOLD = 0.18  # by how much the job must be slowed
WINDOWS = 7  # their median is taken, so that a pause now and then counts for nothing
SPREADS = 5  # how far a rank must stand out from what its many peers scatter
SATURATED = 95  # at this duty cycle the accelerators are never kept waiting
TIMED_WINDOWS = 3  # the fewest from which a step time is taken
MOST_BOUNDED = 0.75  # beyond this share of waiting, the bound on the slowing says next to nothing

Key = TypeVar("Key")


def slowing(extra_wait: float) -> float:
    """By how much a job is slower if its ranks spend this share of their time waiting for one."""
    return extra_wait / (1 - min(extra_wait, 0.99))


def lagging(
    waits: Mapping[Key, Sequence[float]], threshold: float, strictness: float = 1
) -> dict[Key, float]:
    """Of peers with these shares of waiting time, those that wait less by enough, and by how much."""
    if len(waits) < 2:
        return {}
    typical = {key: statistics.median(shares) for key, shares in waits.items()}
    usual, least = statistics.median_high(typical.values()), strictness * threshold
    scatter = (
        1.5 * statistics.median(abs(share - usual) for share in typical.values()) if len(waits) >= 8 else 0
    )
    extra = {
        key: usual - share
        for key, share in typical.items()
        if usual - share >= strictness * SPREADS * scatter
    }
    if not (slow := [key for key in extra if slowing(extra[key]) >= least]):
        return {}
    # Windows begin at different times on each host, so a pause that all share can move one's
    # median alone. A straggler is behind in nearly every window.
    peers = [statistics.median_high(window) for window in zip(*waits.values(), strict=True)]

    def steadily(key: Key) -> bool:
        behind = sum(
            slowing(theirs - own) >= least / 2 for theirs, own in zip(peers, waits[key], strict=True)
        )
        return behind >= strictness * (len(peers) - 1)

    return {key: extra[key] for key in sorted(filter(steadily, slow), key=extra.__getitem__, reverse=True)}


def _recent_waits(rank: Rank, joined: int) -> list[float] | None:
    """Windows are joined until each is longer than a step."""
    waits = rank.history.waits[-WINDOWS * joined :] if rank.history else ()
    if len(waits) < WINDOWS * joined:
        return None
    return (
        list(waits)
        if joined == 1
        else [sum(waits[i : i + joined]) / joined for i in range(0, len(waits), joined)]
    )


def measurable(ranks: list[Rank], step_seconds: float | None) -> dict[Rank, list[float]]:
    joined = min(math.ceil((step_seconds or 1) / WINDOW), MAX_WINDOWS // WINDOWS)
    return {
        rank: waits
        for rank in ranks
        if rank.fresh and not rank.exited and (waits := _recent_waits(rank, joined))
    }


def detect(waits: dict[Rank, list[float]], threshold: float, now: float, strictness: float) -> Finding | None:
    """A `strictness` below 1 keeps an open incident from flapping."""
    duties = [device.latest.duty_cycle or 0 for rank in waits if (device := rank.signs.device)]
    if duties and min(duties) >= SATURATED:  # its work on the host overlaps the device's
        return None
    for group in by_role(waits):
        slow = lagging({rank: waits[rank] for rank in group}, threshold, strictness)
        peers = [rank for rank in group if rank not in slow][:32]
        if slow:
            past = _past(next(iter(slow)), peers, threshold)
            if not past.steps or past.steps[1] / past.steps[0] - 1 >= strictness * threshold:
                return _finding(slow, peers, waits, past, now)
    return None


class _Past(NamedTuple):
    seconds: float
    """For how long it has been behind."""
    steps: tuple[float, float] | None
    """What a step took while it kept up, and what it takes now."""


def _past(rank: Rank, peers: list[Rank], threshold: float) -> _Past:
    """All windows here are the newest first."""
    own, *others = (each.history for each in (rank, *peers) if each.history)
    theirs = map(statistics.median_high, zip(*(each.waits[::-1] for each in others), strict=False))
    even = [
        slowing(usual - wait) < threshold / 2 for usual, wait in zip(theirs, own.waits[::-1], strict=False)
    ]
    # Several in a row, since one alone is often chance.
    starts = [i for i in range(len(even) - TIMED_WINDOWS + 1) if all(even[i : i + TIMED_WINDOWS])]
    behind = min(starts, default=len(even))
    timed = next((each.step_seconds[::-1] for each in (own, *others) if any(each.step_seconds)), ())
    before = [timed[start : start + TIMED_WINDOWS] for start in starts]
    own.even_step_seconds = min([own.even_step_seconds, *map(_typical, before)])
    steps = (own.even_step_seconds, _typical(timed[: min(behind, 2 * WINDOWS)]))
    return _Past(behind * WINDOW, steps if math.isfinite(sum(steps)) else None)


def _typical(step_seconds: Sequence[float]) -> float:
    known = [each for each in step_seconds if each]
    return statistics.median(known) if len(known) >= TIMED_WINDOWS else math.inf


def _cost(extra_wait: float, past: _Past) -> str:
    if past.steps:
        return f"makes the job about {min(slowing(extra_wait), past.steps[1] / past.steps[0] - 1):.0%} slower"
    if extra_wait <= MOST_BOUNDED:
        return f"makes the job up to {slowing(extra_wait):.0%} slower"
    return f"keeps its peers waiting {extra_wait:.0%} of the time"


def _extra_line(rank: Rank, peers: list[Rank]) -> tuple[str | None, float, float]:
    """The line at which it works most beyond its peers, with its share of time there and theirs."""
    own = rank.history.work if rank.history else {}
    theirs = {
        line: statistics.median(peer.history.work.get(line, 0) for peer in peers if peer.history)
        for line in own
    }
    line = max(own, key=lambda each: own[each] - theirs[each], default=None)
    return (line, own[line], theirs[line]) if line else (None, 0, 0)


def _finding(
    slow: dict[Rank, float], peers: list[Rank], waits: dict[Rank, list[float]], past: _Past, now: float
) -> Finding:
    worst = next(iter(slow))
    line, own, theirs = _extra_line(worst, peers)
    where = f", spending the time at {line}" if line else ""
    waited = statistics.median(waits[worst])
    return Finding(
        kind="Straggler",
        started=now - past.seconds,
        summary=sentence(f"{named([rank.name for rank in slow])} {_cost(slow[worst], past)}{where}."),
        advice=(
            "If that line loads data, check this host's shard and its storage; otherwise check its CPU and node."
            f" `mldiag capture RUN --pods {worst.host.pod},{peers[0].host.pod}` compares it with a peer."
        ),
        culprits=[rank.culprit(_extra_line(rank, peers)[0]) for rank in list(slow)[:MAX_CULPRITS]],
        evidence=[
            f"It waits {waited:.0%} of the time, and its peers {waited + slow[worst]:.0%}.",
            f"It spends {own:.0%} of the time at that line, and its peers {theirs:.0%}.",
            f"A step takes {past.steps[1]:.3g}s, and took {past.steps[0]:.3g}s while it kept up."
            if past.steps
            else "No step was timed while it kept up. If its peers prefetch, they may be nearly as slow.",
        ],
    )
