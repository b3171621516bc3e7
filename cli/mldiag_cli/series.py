"""Whole series as CSV or JSON, in order of time, in little memory.

The server sends points in no particular order, and there can be more than fit in memory. So each is
formatted as it arrives, and sorted on disk. Nothing is written until all have arrived, so an answer
that is cut off leaves no output that could pass for the whole.
"""

from __future__ import annotations

import contextlib
import json
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from typing import TextIO

from mldiag_cli import Failure, output
from mldiag_client.connection import Connection
from mldiag_client.points import JsonPoint

FIELDS = ["value", "step", "time", "pod", "rank", "attempt", "labels"]
CACHE_KIB = 256  # the operating system caches the file too

Formatter = Callable[[str, JsonPoint], tuple[str, str]]
"""From a metric's name and a point, to the group that the point belongs in and its text."""


class SortedPoints:
    """The texts of points by group, in a temporary SQLite file, which is gone however the process ends."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def groups(self) -> list[str]:
        return [name for (name,) in self._database.execute("SELECT DISTINCT grouping FROM points")]

    def texts(self, group: str) -> Iterator[str]:
        """In order of time, and within one instant in order of arrival."""
        query = "SELECT text FROM points WHERE grouping = ? ORDER BY time, rowid"
        return (text for (text,) in self._database.execute(query, [group]))


@contextlib.asynccontextmanager
async def fetched(
    connection: Connection, run: str, metrics: Iterable[str], formatter: Formatter
) -> AsyncIterator[SortedPoints]:
    try:
        with contextlib.closing(sqlite3.connect("")) as database:
            database.execute(f"PRAGMA cache_size = -{CACHE_KIB}")
            database.execute("CREATE TABLE points (time, grouping, text)")
            for metric in metrics:
                async with contextlib.aclosing(connection.json_points(run, metric)) as batches:
                    async for batch in batches:
                        rows = ((point["time"], *formatter(metric, point)) for point in batch)
                        database.executemany("INSERT INTO points VALUES (?, ?, ?)", rows)
            database.execute("CREATE INDEX in_order ON points (grouping, time)")
            yield SortedPoints(database)
    except sqlite3.OperationalError as error:
        raise Failure(f"cannot sort the points on disk: {error}. Set TMPDIR to a folder with room") from None


def as_csv(metric: str, point: JsonPoint) -> tuple[str, str]:
    return metric, output.csv_line(point[field] for field in FIELDS)


def as_json(metric: str, point: JsonPoint) -> tuple[str, str]:
    return metric, json.dumps(point, indent=2)


def write_array(texts: Iterable[str], stream: TextIO, depth: int = 0) -> None:
    """Lays JSON texts out as `json.dumps` with an indent of 2 would, `depth` levels in."""
    margin, opening = "\n" + "  " * depth, "["
    for text in texts:
        stream.write(opening + f"\n{text}".replace("\n", f"{margin}  "))
        opening = ","
    stream.write("[]" if opening == "[" else f"{margin}]")


def write_json(points: SortedPoints, metrics: Sequence[str], stream: TextIO) -> None:
    """An object with an array for each metric."""
    for index, metric in enumerate(metrics):
        stream.write(f"{',' if index else '{'}\n  {json.dumps(metric)}: ")
        write_array(points.texts(metric), stream, depth=1)
    stream.write("\n}\n" if metrics else "{}\n")


def write_csv(points: SortedPoints, metrics: Sequence[str], stream: TextIO) -> None:
    """One table, with the metric's name in its first column."""
    stream.write(output.csv_line(["metric", *FIELDS]))
    for metric in metrics:
        name = output.csv_line([metric, ""]).removesuffix("\r\n")
        stream.writelines(name + text for text in points.texts(metric))
