"""The user's own points. They are never thinned."""

from __future__ import annotations

import binascii
import collections
import json
import struct
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Connection, func, select, tuple_

from mldiag_schema import wire
from mldiag_server.store.database import Rows
from mldiag_server.store.tables import blocks

POINT = struct.Struct("<dqd")  # time, step, value
NO_STEP = -(2**63)


Number = int | float


class Block(NamedTuple):
    process: int
    offset: int
    part: int
    labels: str
    exact: bool
    data: bytes

    def points(self) -> Iterable[tuple[float, Number | None, Number]]:
        if self.exact:
            return exact_points(self.data)
        return (
            (time, None if step == NO_STEP else step, value)
            for time, step, value in POINT.iter_unpack(self.data)
        )


def exact_points(data: bytes) -> list[tuple[float, Number | None, Number]]:
    """Each is written as `[time, step, value],`, so that blocks can be joined like packed ones."""
    return [(time, step, value) for time, step, value in json.loads(b"[" + data.rstrip(b",") + b"]")]


def rows(run_id: int, process: int, offset: int, points: list[wire.Point]) -> Rows:
    series: dict[tuple[str, str, bool], bytearray] = collections.defaultdict(bytearray)
    for point in points:
        labels = json.dumps(point.labels, sort_keys=True) if point.labels else "{}"
        if point.exact_step is None and point.exact_value is None:
            step = NO_STEP if point.step is None else point.step
            series[point.name, labels, False] += POINT.pack(point.time, step, point.value)
        else:
            exact = [point.time, point.exact_step or point.step, point.exact_value or point.value]
            series[point.name, labels, True] += f"{json.dumps(exact)},".encode()
    place = {"run": run_id, "process": process, "offset": offset}
    return [
        (blocks, {**place, "name": name, "part": part, "labels": labels, "exact": exact, "data": bytes(data)})
        for part, ((name, labels, exact), data) in enumerate(series.items())
    ]


def page(connection: Connection, run_id: int, name: str, after: Block | None, limit: int) -> list[Block]:
    order = (blocks.c.process, blocks.c.offset, blocks.c.part)
    query = select(*order, blocks.c.labels, blocks.c.exact, blocks.c.data).where(
        blocks.c.run == run_id, blocks.c.name == name
    )
    if after:
        query = query.where(tuple_(*order) > after[:3])
    return list(map(Block._make, connection.execute(query.order_by(*order).limit(limit))))


def joined(
    connection: Connection, run_id: int, name: str, processes: list[int], offsets: range
) -> list[tuple[str, bool, bytes]]:
    """For each set of labels, the packed points and the exact ones, in no order.

    The database joins the blocks. Python would give up the GIL for each row, and wait to get it back.
    """
    # SQLite joins only text.
    text = connection.dialect.name == "sqlite"
    data = func.group_concat(func.hex(blocks.c.data), "") if text else func.string_agg(blocks.c.data, b"")
    query = select(blocks.c.labels, blocks.c.exact, data).where(
        blocks.c.run == run_id,
        blocks.c.name == name,
        blocks.c.process.in_(processes),
        blocks.c.offset >= offsets.start,
        blocks.c.offset < offsets.stop,
    )
    series = (blocks.c.labels, blocks.c.exact)  # ordered as grouped, or the joined data is sorted again
    found = connection.execute(query.group_by(*series).order_by(*series))
    return [
        (labels, exact, binascii.unhexlify(each) if text else bytes(each)) for labels, exact, each in found
    ]
