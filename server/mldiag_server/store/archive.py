"""Hosts and processes that are over. They are not loaded with their run, and are read when they are asked for."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from sqlalchemy import Connection, Table, exists, select

from mldiag_schema.records import HostDetail, Process
from mldiag_server.store.database import Row
from mldiag_server.store.documents import as_json, storable_key
from mldiag_server.store.tables import blocks, ended_processes, past_hosts


class Writer(NamedTuple):
    """What points and charts need to know of a process."""

    number: int
    host: int
    attempt: int
    rank: int | None
    forked: bool
    offset: int

    @classmethod
    def of(cls, process: Process) -> Writer:
        state = process.state
        return cls(process.number, process.host, process.attempt, state.rank, state.forked, process.offset)


def process_row(run_id: int, process: Process) -> tuple[Table, Row]:
    """Its last stack is left out: where that mattered, an incident has it."""
    data = process.model_dump_json(exclude_defaults=True, exclude={"pulse": {"stack", "owners", "lines"}})
    return ended_processes, {"run": run_id, "key": process.key, "data": data, **Writer.of(process)._asdict()}


def processes(connection: Connection, run_id: int, host: int, keys: Collection[str]) -> list[Process]:
    ended = ended_processes.c
    query = select(ended.data).where(ended.run == run_id, ended.host == host, ended.key.in_(keys))
    return list(map(Process.model_validate_json, connection.scalars(query)))


def writers(connection: Connection, run_id: int, metric: str) -> list[Writer]:
    """The ended processes that have recorded this metric."""
    ended = ended_processes.c
    wrote = exists().where(blocks.c.run == run_id, blocks.c.name == metric, blocks.c.process == ended.number)
    query = select(*(ended[name] for name in Writer._fields)).where(ended.run == run_id, wrote)
    return list(map(Writer._make, connection.execute(query).all()))


def host_row(run_id: int, host: HostDetail) -> tuple[Table, Row]:
    return past_hosts, {"run": run_id, "uid": storable_key(host.uid), "data": as_json(host)}


def host(connection: Connection, run_id: int, uid: str) -> HostDetail | None:
    query = select(past_hosts.c.data).where(past_hosts.c.run == run_id, past_hosts.c.uid == storable_key(uid))
    return next(map(HostDetail.model_validate_json, connection.scalars(query)), None)


def hosts(connection: Connection, run_id: int) -> Iterator[HostDetail]:
    query = select(past_hosts.c.data).where(past_hosts.c.run == run_id)
    return map(HostDetail.model_validate_json, connection.scalars(query))
