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
    assert [(point["step"], point["value"]) for point in points] == [(0, 1), (0.5, 2**70 + 1)]
