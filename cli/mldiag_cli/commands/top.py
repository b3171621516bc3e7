"""`top`."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import signal
import time
from typing import Annotated

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from mldiag_cli import output
from mldiag_cli.options import RunName
from mldiag_cli.output import Format
from mldiag_client import MldiagError
from mldiag_client.connection import Connection
from mldiag_kube.client import ApiError
from mldiag_schema.answers import RankNow

BACKOFF = 5  # a costly answer is asked for less often
COLUMNS = {
    "main_thread_waiting": "wait",
    "tpu_duty_cycle": "duty",
    "tpu_tensorcore_utilization": "core",
    "hbm_utilization": "hbm",
    "gpu_utilization": "gpu",
    "vram_utilization": "vram",
    "host_cpu_utilization": "cpu",
    "host_memory_utilization": "mem",
}


def _table(ranks: list[RankNow], room: int) -> Table:
    """Culprits come first. Where not all fit, so do those that have gone quiet."""
    crowded = len(ranks) > room
    ordered = sorted(
        ranks, key=lambda r: (not r.blamed, crowded and r.state not in ("silent", "unreachable"))
    )
    metrics = [name for name in COLUMNS if any(name in rank.metrics for rank in ranks)]
    grid = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), header_style="bold")
    for header in ("", "rank", "pod", "state", "step", *(f"{COLUMNS[name]}%" for name in metrics)):
        grid.add_column(
            header.upper(), no_wrap=True, justify="left" if header in ("pod", "state") else "right"
        )
    grid.add_column("AT")  # the only column that gives way in a narrow terminal
    for rank in ordered[:room]:
        shares = [f"{rank.metrics[name]:.0f}" if name in rank.metrics else None for name in metrics]
        place = rank.location and rank.location.brief()
        cells = ["!" if rank.blamed else " ", rank.rank, rank.pod, rank.state, rank.step, *shares, place]
        texts = (
            Text(output.printable(output.plain(cell)), no_wrap=True, overflow="ellipsis") for cell in cells
        )
        grid.add_row(*texts, style="bold red" if rank.blamed else "")
    return grid


async def _screen(connection: Connection, run: str, height: int | None) -> RenderableType:
    ranks = await connection.ranks(run)
    incidents = await connection.incidents(run)
    states = ", ".join(
        f"{n:,} {state}" for state, n in collections.Counter(r.state for r in ranks).most_common()
    )
    lines = [Text(output.printable(f"{run}: {states or 'no hosts yet'}"), style="bold")]
    for incident in [each for each in incidents if each.resolved is None][-3:]:
        lines.append(Text(output.printable(f"{incident.kind}: {incident.summary}"), style="red"))
    used = sum(len(line.wrap(output.console, output.console.width)) for line in lines) + 3
    room = len(ranks) if height is None else max(1, height - used)
    more = (
        [Text(f"and {len(ranks) - room:,} more; --once lists all", style="dim")] if len(ranks) > room else []
    )
    return Group(*lines, _table(ranks, room), *more)


async def top(
    connection: Connection,
    form: Format,
    run: RunName,
    interval: Annotated[float, typer.Option(min=0.5, help="Seconds between updates.")] = 2,
    once: Annotated[bool, typer.Option("--once", help="Print the table once, as when piped.")] = False,
) -> None:
    """A live table of hosts: where each one is, and how busy. It runs until Ctrl-C."""
    if form != Format.TABLE:
        ranks, fields = (
            await connection.ranks(run),
            ["rank", "pod", "node", "state", "step", "location", "blamed"],
        )
        rows = (
            [*(getattr(rank, name) for name in fields), *map(rank.metrics.get, COLUMNS)] for rank in ranks
        )
        output.show(form, ranks, [*fields, *COLUMNS], rows)
        return
    console = output.console
    if once or not console.is_terminal:
        console.print(await _screen(connection, run, None))
        return
    screen, task = await _screen(connection, run, console.height), asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM):  # either must give the terminal back
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with (
        contextlib.suppress(asyncio.CancelledError),
        Live(console=console, screen=True, auto_refresh=False) as live,
    ):
        took = 0.0
        while True:
            live.update(screen, refresh=True)
            await asyncio.sleep(max(interval, BACKOFF * took))
            began = time.monotonic()
            try:
                screen = await _screen(connection, run, console.height)
                took = time.monotonic() - began
            except (MldiagError, ApiError) as error:
                screen = Text(output.printable(f"{error}. Trying again."), style="yellow")
