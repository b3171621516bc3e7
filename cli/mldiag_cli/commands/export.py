"""`export`."""

from __future__ import annotations

import collections
import json
import sys
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from mldiag_cli import Failure, event_files, output, series
from mldiag_cli.options import RunName
from mldiag_cli.output import Format
from mldiag_client.connection import Connection
from mldiag_client.files import draft_of
from mldiag_client.points import JsonPoint
from mldiag_schema.times import unix


class Target(StrEnum):
    CSV = "csv"
    TENSORBOARD = "tensorboard"


async def export(
    connection: Connection,
    form: Format,
    run: RunName,
    path: Annotated[
        Path | None, typer.Argument(help="A file for CSV (unset: standard output), a folder for TensorBoard.")
    ] = None,
    target: Annotated[Target, typer.Option("--format", "-f", case_sensitive=False)] = Target.CSV,
    chosen: Annotated[
        list[str] | None, typer.Option("--metric", "-m", help="Unset: all. May be repeated.")
    ] = None,
) -> None:
    """Save a run's metrics as CSV, or as event files for TensorBoard."""
    if target == Target.TENSORBOARD and path is None:
        raise Failure("name a folder for the event files: mldiag export RUN DIR --format tensorboard")
    run = (await connection.run(run)).name  # a newer run of the workload must not slip in
    metrics = list(dict.fromkeys(chosen or [metric.name for metric in await connection.metrics(run)]))
    if path and target == Target.TENSORBOARD:
        async with series.fetched(connection, run, metrics, _as_scalar) as points:
            for source in points.groups():
                _write_events(path / run / source, points.texts(source))
        output.say(f"Open it with: tensorboard --logdir {path}")
        return
    formatter, write, suffix = (
        (series.as_json, series.write_json, "json")
        if form == Format.JSON
        else (series.as_csv, series.write_csv, "csv")
    )
    async with series.fetched(connection, run, metrics, formatter) as points:
        if path is None:
            write(points, metrics, sys.stdout)
            return
        file = path / f"{run}.{suffix}" if path.is_dir() else path
        with draft_of(file) as draft, draft.open("w", newline="", encoding="utf-8") as stream:
            write(points, metrics, stream)
    output.progress_console.print(f"Wrote {file}", soft_wrap=True)


def _as_scalar(metric: str, point: JsonPoint) -> tuple[str, str]:
    """TensorBoard gets one run for each attempt and rank, and a tag for each metric and set of labels."""
    host = point["pod"] if point["rank"] is None else f"rank{point['rank']}"
    tag = "/".join([metric, *(f"{key}={value}" for key, value in sorted(point["labels"].items()))])
    value = float(str(point["value"]))  # as text, an integer beyond any float becomes infinity
    return f"attempt{point['attempt']}/{host}", json.dumps([unix(point["time"]), point["step"], tag, value])


def _write_events(folder: Path, scalars: Iterable[str]) -> None:
    """A point without a step is numbered in its series."""
    counts: collections.Counter[str] = collections.Counter()
    folder.mkdir(parents=True, exist_ok=True)
    with draft_of(folder / "events.out.tfevents.0.mldiag") as draft, draft.open("wb") as file:
        for time, step, tag, value in map(json.loads, scalars):
            if not counts:
                file.write(event_files.header(time))
            file.write(event_files.scalar(time, int(counts[tag] if step is None else step), tag, value))
            counts[tag] += 1
