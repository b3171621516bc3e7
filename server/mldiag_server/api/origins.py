"""The hosts and processes that stored values came from, whether they are in memory or in the archive.

Memory is read first. What leaves it has been archived before, so this order misses nothing.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from mldiag_schema.records import Host
from mldiag_server.runs.view import RunView
from mldiag_server.store import archive
from mldiag_server.store.archive import Writer
from mldiag_server.store.database import Database


class HostOrigin(NamedTuple):
    pod: str
    slot: str | None
    rank: int | None
    attempt: int
    helper: bool


async def hosts(database: Database, run: RunView) -> dict[int, HostOrigin]:
    """By their numbers, in order."""
    roles = run.training_roles(list(run.hosts.values()))

    def origin(host: Host, ranks: list[int], helper: bool) -> HostOrigin:
        return HostOrigin(host.pod, host.slot, next(iter(ranks), None), host.attempt, helper)

    def archived(connection: Connection) -> dict[int, HostOrigin]:
        return {h.number: origin(h, h.ranks, h.helper) for h in archive.hosts(connection, run.id)}

    held = {h.number: origin(h, run.ranks_of(h), h.role not in roles) for h in run.hosts.values()}
    return dict(sorted((await database.read(archived) | held).items()))


async def writers(database: Database, run: RunView, metric: str) -> dict[int, Writer]:
    """The processes that may have recorded the metric, by their numbers."""
    held = [Writer.of(process) for process in run.all_processes() if process.offset]
    ended = await database.read(partial(archive.writers, run_id=run.id, metric=metric))
    return {writer.number: writer for writer in ended + held}
