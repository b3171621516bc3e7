"""A metric's points. A series can be larger than memory, so its JSON is parsed as it arrives."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator
from decimal import Decimal
from typing import Any

import ijson

from mldiag_schema.records import Record
from mldiag_schema.times import Time

JsonPoint = dict[str, Any]
"""A `Point` as the server wrote it, for those who only write it out again."""


class Point(Record):
    value: int | float
    step: int | float | None
    time: Time
    pod: str
    rank: int | None
    attempt: int
    labels: dict[str, str]
    min: float | None = None
    """With `max`, only of a system metric whose samples have been thinned. `value` is then their mean."""
    max: float | None = None


async def parse(pieces: AsyncIterable[bytes]) -> AsyncIterator[list[JsonPoint]]:
    """Gives the points that each piece completes. Raises ValueError unless the pieces make a whole array."""
    parsed = ijson.sendable_list()
    parser = ijson.items_coro(parsed, "item")
    try:
        async for piece in pieces:
            parser.send(piece)
            yield [_with_floats(point) for point in parsed]
            parsed.clear()
        parser.close()
    except ijson.JSONError as error:
        raise ValueError(str(error).partition("\n")[0]) from None


def _with_floats(point: JsonPoint) -> JsonPoint:
    """ijson can give floats in place of decimals, but then it refuses integers beyond 64 bits."""
    for field, value in point.items():
        if type(value) is Decimal:
            point[field] = float(value)
    return point
