"""How long the dashboard waits for its largest charts, over HTTP and through its local server."""

from __future__ import annotations

import math
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.seeded import Seeded

POINTS, HOSTS, INSTANTS = 1_000_000, 4096, 120


def _seconds(server: Seeded, path: str, name: str) -> float:
    times = []
    for _ in range(5):
        began = time.perf_counter()
        server.api(path, name=name)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def measure() -> dict[str, float]:
    """The points arrived five at a time, which makes the most rows."""
    with tempfile.TemporaryDirectory() as directory, Seeded(Path(directory), reader_processes=2) as server:
        long, wide = server.add_run("long", age=POINTS), server.add_run("wide", hosts=HOSTS)
        start = long.record.created
        server.add_points(long, "loss", ((start + step, step, math.sin(step)) for step in range(POINTS)))
        rows = ((h, start + 5 * (i + h / HOSTS), [h % 50]) for i in range(INSTANTS) for h in range(HOSTS))
        server.add_samples(wide, ["main_thread_waiting"], rows)
        assert server.api("long/chart", name="loss")["lines"][0]["count"] == POINTS
        return {
            "chart_million_points_s": _seconds(server, "long/chart", "loss"),
            "heat_map_4096_hosts_s": _seconds(server, "wide/heatmap", "main_thread_waiting"),
        }
