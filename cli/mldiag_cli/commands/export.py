"""`export`."""

from __future__ import annotations

import collections
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from mldiag_cli import Failure, event_files, output
from mldiag_cli.commands.metrics import FIELDS, points_of
from mldiag_cli.connection import Connection
from mldiag_cli.options import RunName
from mldiag_cli.output import Format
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
    metrics = {
        name: await points_of(connection, run, name)
        for name in chosen or [m["name"] for m in await connection.get(run, "metrics")]
    }
    if path and target == Target.TENSORBOARD:
        _write_events(path / run, metrics)
        output.say(f"Open it with: tensorboard --logdir {path}")
    elif path is None:
        _write_points(metrics, form, sys.stdout)
    else:
        file = path / f"{run}.{'json' if form == Format.JSON else 'csv'}" if path.is_dir() else path
        with file.open("w", newline="", encoding="utf-8") as stream:
            _write_points(metrics, form, stream)
        output.progress_console.print(f"Wrote {file}", soft_wrap=True)


def _write_points(metrics: dict[str, list[dict[str, Any]]], form: Format, stream: TextIO) -> None:
    if form == Format.JSON:
        output.print_json(metrics, stream)
        return
    rows = (
        [name, *(point[field] for field in FIELDS)] for name, points in metrics.items() for point in points
    )
    output.write_csv(["metric", *FIELDS], rows, stream)


def _write_events(folder: Path, metrics: dict[str, list[dict[str, Any]]]) -> None:
    """One TensorBoard run for each attempt and rank. A point without a step is numbered in its series."""
    events: dict[str, list[tuple[float, bytes]]] = collections.defaultdict(list)
    counts: collections.Counter[tuple[str, str]] = collections.Counter()
    for name, points in metrics.items():
        for point in points:
            source = f"attempt{point['attempt']}/" + (
                f"rank{point['rank']}" if point["rank"] is not None else point["pod"]
            )
            tag = "/".join([name, *(f"{key}={value}" for key, value in sorted(point["labels"].items()))])
            step, time = counts[source, tag] if point["step"] is None else point["step"], unix(point["time"])
            counts[source, tag] += 1
            events[source].append(
                (time, event_files.scalar(time, int(step), tag, float(str(point["value"]))))
            )
    for source, records in events.items():
        (folder / source).mkdir(parents=True, exist_ok=True)
        records.sort(key=lambda record: record[0])
        with (folder / source / "events.out.tfevents.0.mldiag").open("wb") as file:
            file.writelines([event_files.header(records[0][0]), *(record for _, record in records)])
