"""Deletes a run a slice at a time, so that other runs' commits come in between.

A tombstone takes the run's place first. It lets a restart finish the work, and keeps the run from
coming back while its workload is still there.
"""

from __future__ import annotations

from typing import NamedTuple

from sqlalchemy import Connection, delete, func, select, tuple_

from mldiag_server.store import tables
from mldiag_server.store.database import upsert
from mldiag_server.store.tables import run_sizes, runs, tombstones

SLICE_BYTES = 2**20
SLICE_ROWS = 2000


class Tombstone(NamedTuple):
    run: int
    uid: str
    namespace: str
    name: str
    expires: float
    purged: bool = False
    """All of the run's rows and files are gone."""


def all_tombstones(connection: Connection) -> list[Tombstone]:
    return list(map(Tombstone._make, connection.execute(select(*tombstones.c[*Tombstone._fields]))))


def store(connection: Connection, tombstone: Tombstone) -> None:
    upsert(connection, tombstones, [tombstone._asdict()])
    connection.execute(delete(runs).where(runs.c.id == tombstone.run))
    connection.execute(delete(run_sizes).where(run_sizes.c.run == tombstone.run))


def forget(connection: Connection, now: float) -> None:
    connection.execute(delete(tombstones).where(tombstones.c.purged, tombstones.c.expires < now))


def delete_slice(connection: Connection, run_id: int) -> bool:
    """Returns whether there was anything left."""
    for table in tables.OF_RUNS:
        key, size, last = table.primary_key.columns, 0, None
        first_rows = select(*key, func.length(table.c.data)).where(table.c.run == run_id).order_by(*key)
        with connection.execute(first_rows.limit(SLICE_ROWS)) as rows:
            for row in rows:
                last, size = row[:-1], size + row[-1]
                if size > SLICE_BYTES:
                    break
        if last:
            # The run is left out of the comparison, or SQLite would not end its search at the last row.
            connection.execute(delete(table).where(table.c.run == run_id, tuple_(*list(key)[1:]) <= last[1:]))
            return True
    return False
