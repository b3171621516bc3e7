"""How much of the database each namespace has filled, and how much it may.

Points, system metrics and the archive count. Their sizes are added up as they are written, since asking
the database would mean reading all of it.
"""

from __future__ import annotations

import collections
import contextlib
import math
import os
import shutil
from collections.abc import Iterable, Sized
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import ByteSize
from sqlalchemy import Connection, Table, select

from mldiag_server.store.database import Row
from mldiag_server.store.tables import run_sizes

ROW_BYTES = 64  # for a row's keys and its place in an index
WARNING_SHARE = 0.8
# Past the limit sidecars keep their points back. Those that cannot, as their pod is ending, get this much.
GRACE_SHARE = 1.05
# Quotas may add up to more than the volume. So a namespace may also hold only this many times what is still
# free: as the volume fills, the largest stops first, and the small ones go on.
TIMES_FREE = 4
# Each of these is for a large volume. A small one gets the share of its size that is given beside it.
LOW = (5 * 2**30, 1 / 4)
RESERVE = (2**28, 1 / 10)  # for the records of hosts and incidents, so that diagnosis goes on
BALLAST = (2**24, 1 / 20)  # a file that gives way to a deletion, even if something else has filled the volume

PAUSED = (
    "Diagnosis goes on, but system metrics are not stored, and recorded points wait in their pods"
    " for as long as those run and have room."
)


class Shortage(NamedTuple):
    level: Literal["NearlyFull", "Full"]
    message: str
    """It has no figure that moves, as it goes into the status of each run."""
    overdrawn: bool = False
    """Even the grace is used up."""


def size_of(data_of_rows: Iterable[Sized]) -> int:
    return sum(len(data) + ROW_BYTES for data in data_of_rows)


def sizes(connection: Connection) -> dict[int, int]:
    return dict(connection.execute(select(run_sizes.c.run, run_sizes.c.bytes)).all())


class Space:
    def __init__(self, quota: float = math.inf, directory: Path | None = None) -> None:
        """`directory` is on the database's volume, if we can see that."""
        self.quota, self.directory = quota, directory
        self.free = math.inf
        self.used: collections.Counter[str] = collections.Counter()
        """By namespace."""
        self._of_runs: collections.Counter[int] = collections.Counter()
        capacity = shutil.disk_usage(directory).total if directory else 0
        self._low, self._reserve, self._ballast = (
            int(min(most, share * capacity)) for most, share in (LOW, RESERVE, BALLAST)
        )

    def add(self, run_id: int, namespace: str, size: int) -> tuple[Table, Row]:
        """Returns the row that stores the run's new size."""
        size = max(size, -self._of_runs[run_id])
        self._of_runs[run_id] += size
        self.used[namespace] += size
        return run_sizes, {"run": run_id, "bytes": self._of_runs[run_id]}

    def remove(self, run_id: int, namespace: str) -> None:
        self.used[namespace] -= self._of_runs.pop(run_id, 0)

    def limit(self) -> float:
        """What each namespace may hold for now."""
        return max(0, min(self.quota, TIMES_FREE * (self.free - self._reserve)))

    def shortage(self, namespace: str) -> Shortage | None:
        used, limit = self.used[namespace], self.limit()
        full = used >= limit
        if used >= (self.quota if full else WARNING_SHARE * self.quota):
            cause = f"Namespace {namespace} has used {'all' if full else 'most'} of its"
            cause += f" {ByteSize(self.quota).human_readable()} in the database."
            remedy = "raise the chart's database.quotaPerNamespace"
        elif used >= WARNING_SHARE * limit or self.free < self._low:
            cause = f"The operator's volume {'has no more room for this namespace' if full else 'is nearly full'}."
            remedy = "enlarge the volume"
        else:
            return None
        advice = f"Delete old MLRuns, or {remedy}."
        if not full:
            return Shortage("NearlyFull", f"{cause} {advice}")
        grace = min(GRACE_SHARE * self.quota, TIMES_FREE * (self.free - self._reserve / 2))
        return Shortage("Full", f"{cause} {PAUSED} {advice}", overdrawn=used >= grace)

    def measure(self, reusable: int) -> None:
        """It blocks. `reusable` is the room inside the database's file."""
        if self.directory:
            on_disk, ballast = shutil.disk_usage(self.directory).free, self.directory / "ballast"
            self.free = on_disk + reusable
            if on_disk > 2 * self._ballast and not ballast.exists():
                with contextlib.suppress(OSError), ballast.open("wb") as file:
                    os.posix_fallocate(file.fileno(), 0, self._ballast)

    def drop_ballast(self) -> None:
        if self.directory:
            with contextlib.suppress(OSError):
                (self.directory / "ballast").unlink()
