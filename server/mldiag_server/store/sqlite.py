"""What SQLite needs beyond SQL: settings for safe commits, and a file that shrinks when rows are deleted."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import Connection, Engine

# Rewriting more would keep sidecars waiting for minutes, and needs as much room in the temporary folder.
MAX_REWRITE_BYTES = 2**31
SETTINGS = (
    "journal_mode=WAL",
    "synchronous=FULL",  # the sidecar deletes what we acknowledge
    "secure_delete=FAST",  # some builds would write every deleted page again, as zeros
    "journal_size_limit=8388608",
)


def engine(path: str) -> Engine:
    made = sqlalchemy.create_engine(
        sqlalchemy.URL.create("sqlite", database=path), connect_args={"timeout": 30}
    )

    @sqlalchemy.event.listens_for(made, "connect")
    def configure(connection: Any, _record: object) -> None:
        connection.isolation_level = None  # the driver's own BEGIN would leave migrations out
        for setting in SETTINGS:
            connection.execute(f"PRAGMA {setting}")

    @sqlalchemy.event.listens_for(made, "begin")
    def begin(connection: Connection) -> None:
        if connection.get_execution_options().get("isolation_level") != "AUTOCOMMIT":
            connection.exec_driver_sql("BEGIN")

    return made


def _number(connection: Connection, pragma: str) -> int:
    return int(connection.exec_driver_sql(f"PRAGMA {pragma}").scalar_one())


def reusable_bytes(connection: Connection) -> int:
    """The room that deleted rows have left in a file that does not shrink."""
    return _number(connection, "freelist_count") * _number(connection, "page_size")


def make_shrinking(connection: Connection, file: Path) -> None:
    """That takes one rewrite of the file. One that is too large for it reuses its room instead."""
    if not _number(connection, "auto_vacuum"):
        size = _number(connection, "page_count") * _number(connection, "page_size") - reusable_bytes(
            connection
        )
        if size < min(MAX_REWRITE_BYTES, shutil.disk_usage(file.parent).free / 2):
            connection.exec_driver_sql("PRAGMA auto_vacuum=FULL")
            connection.exec_driver_sql("VACUUM")
            checkpoint(connection)


def checkpoint(connection: Connection) -> None:
    """Moves the log of commits into the file, which is when that shrinks. It waits for no reader."""
    connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()
