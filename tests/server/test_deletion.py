"""Deleting a run holds up no other, gives its room back, and is final."""

import asyncio
import contextlib
import sqlite3
from pathlib import Path

import pytest
import sqlalchemy

from mldiag_schema import names, wire
from mldiag_server.store import deletions, tables
from tests.support.rig import Rig, batch, until


@pytest.fixture
def start(tmp_path):
    return lambda: Rig(f"sqlite:///{tmp_path}/db", tmp_path / "volume")


def blocks_of(connection, run_id):
    return connection.scalar(sqlalchemy.select(sqlalchemy.func.count()).where(tables.blocks.c.run == run_id))


async def test_another_runs_batch_is_stored_between_two_slices(start, monkeypatch):
    monkeypatch.setattr(deletions, "SLICE_BYTES", 1)
    async with start() as rig, rig.uplink() as (exchange, _):
        doomed, left = await rig.large_run("doomed", blocks=200), []

        @sqlalchemy.event.listens_for(rig.service.database.engine, "after_cursor_execute")
        def watch(connection, _cursor, statement, *_):
            if statement.startswith(("DELETE FROM blocks", "INSERT INTO blocks")):
                left.append((statement.split()[0], blocks_of(connection, doomed.id)))

        rig.service.delete("doomed")
        while not left:
            await asyncio.sleep(0)
        await exchange(batch(0, [1]))
        await rig.service.retention.purge()
        assert [count for verb, count in left if verb == "DELETE"] == list(range(199, -1, -1))
        assert 0 < dict(left)["INSERT"] < 200


@pytest.mark.parametrize("written_by", ["this release", "the first release"])
async def test_the_file_shrinks(start, tmp_path, written_by):
    if written_by == "the first release":
        with contextlib.closing(sqlite3.connect(tmp_path / "db")) as connection:
            connection.executescript((Path(__file__).parents[1] / "formats/v1/database.sql").read_text())
    async with start() as rig:
        await rig.large_run("doomed", blocks=200)
        await rig.service.database.checkpoint()
        before = (tmp_path / "db").stat().st_size
        rig.service.delete("doomed")
        await rig.service.retention.purge()
        assert (tmp_path / "db").stat().st_size < 2**18 < 2**22 < before


async def test_a_deleted_run_does_not_come_back_and_a_restart_finishes_its_deletion(start, monkeypatch):
    async def refused(rig):
        response = await rig.client.get(wire.UPLINK_PATH, headers={names.TOKEN_HEADER: "run-1"})
        return (response.status, await response.text()) == (404, "run run-1 has been deleted")

    with monkeypatch.context() as patch:
        patch.setattr("mldiag_server.runs.retention.Retention.purge", lambda _: asyncio.sleep(0))
        async with start() as rig:
            run = await rig.large_run("run-1", blocks=200)
            rig.service.delete("run-1")
            assert await refused(rig)
    async with start() as rig:
        assert (await refused(rig), rig.service.records()) == (True, [])
        with rig.service.database.engine.connect().execution_options(
            isolation_level="AUTOCOMMIT"
        ) as connection:
            await until(lambda: not blocks_of(connection, run.id))


async def test_a_commit_that_waits_for_its_turn_does_not_bring_the_run_back(start):
    async with start() as rig:
        run = await rig.large_run("run-1", blocks=200)  # the writer now rests
        rig.service.update(run, warnings=["late"])
        waiting = asyncio.create_task(rig.service.commit(run))
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        assert not run.unsaved
        rig.service.delete("run-1")
        await asyncio.gather(rig.service.retention.purge(), waiting)
    async with start() as rig:
        assert rig.service.records() == []
