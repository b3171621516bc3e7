"""The hosts and processes that stored values came from, whether they are in memory or in the archive.

Memory is read first. What leaves it has been archived before, so this order misses nothing.
"""

from __future__ import annotations

from typing import NamedTuple

from sqlalchemy import Connection

from mldiag_schema.records import Host
from mldiag_server.runs.view import RunView
from mldiag_server.store import archive
from mldiag_server.store.archive import Writer


class HostOrigin(NamedTuple):
    pod: str
    slot: str | None
    rank: int | None
    attempt: int
    helper: bool


Hosts = dict[int, HostOrigin]
Writers = dict[int, Writer]


def _origin(host: Host, ranks: list[int], helper: bool) -> HostOrigin:
    return HostOrigin(host.pod, host.slot, next(iter(ranks), None), host.attempt, helper)


def hosts_in_memory(run: RunView) -> Hosts:
    roles = run.training_roles(list(run.hosts.values()))
    return {h.number: _origin(h, run.ranks_of(h), h.role not in roles) for h in run.hosts.values()}


def all_hosts(connection: Connection, run_id: int, in_memory: Hosts) -> Hosts:
    """By their numbers, in order."""
    archived = {h.number: _origin(h, h.ranks, h.helper) for h in archive.hosts(connection, run_id)}
    return dict(sorted((archived | in_memory).items()))


def writers_in_memory(run: RunView) -> Writers:
    return {process.number: Writer.of(process) for process in run.all_processes() if process.offset}


def all_writers(connection: Connection, run_id: int, metric: str, in_memory: Writers) -> Writers:
    """The processes that may have recorded the metric, by their numbers."""
    return {writer.number: writer for writer in archive.writers(connection, run_id, metric)} | in_memory
