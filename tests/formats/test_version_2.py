"""A sample of the database as version 2 wrote it. It is never changed: every later release must read it."""

import contextlib
import sqlite3
from pathlib import Path

from tests.support.rig import Rig


async def test_the_database_opens_whole(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as connection:
        connection.executescript((Path(__file__).with_name("v2") / "database.sql").read_text())
    async with Rig(f"sqlite:///{tmp_path}/db", tmp_path / "volume") as rig:
        points = await rig.get("/points", name="tokens")
        run, losses = await rig.get(), await rig.get("/points", name="loss")
        unsent, used = rig.service.unsent(await rig.run()), (await rig.storage())["used"]
        assert rig.service.retention.has_name("team", "gone")
    assert [host["attempt"] for host in run["hosts"]] == [0, 0, 1, 1, 2, 2]
    assert [(point["attempt"], point["rank"]) for point in losses] == [
        (a, r) for a in range(3) for r in (5, 6)
    ]
    assert ([message.type for message in unsent.values()], used) == (["status"], 5652)
    assert [(point["step"], point["value"]) for point in points] == [(0, 1), (0.5, 2**70 + 1)]
