"""A run as the API shows it."""

from __future__ import annotations

import collections
import itertools
import json
import math
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from mldiag_schema.records import HostDetail, MetricName, RunDetail, RunSummary
from mldiag_schema.times import rfc3339
from mldiag_server import captures
from mldiag_server.diagnosis import goodput, options
from mldiag_server.live import LiveRun
from mldiag_server.store import blocks, samples
from mldiag_server.store.database import Database

PAGE = 200
# A local export has the server in its own process, so little of a series may be in memory at once.
PAGE_BYTES = 2**18
MAX_BLOCKS_A_PAGE = 50
POINTS_A_BATCH = 250
MAX_WARNINGS = 32


def detail(run: LiveRun, now: float) -> RunDetail:
    roles = run.training_roles(list(run.hosts.values()))
    hosts = []
    for host in run.hosts.values():
        ranks = run.ranks_of(host)
        facts = {
            "reporting": host.number in run.links,
            "stuck": run.stuck(host, now),
            "helper": host.role not in roles,
            "sdk": bool(run.processes.get(host.number)),
        }
        facts["profiler"] = any(process.state.profiler_port for process in run.trainers_of(host))
        hosts.append(HostDetail(**dict(host) | facts | {"ranks": ranks, "rank": ranks[0] if ranks else None}))
    sessions = sorted(run.sessions.values(), key=lambda session: session.started)
    cut_off = _cut_off(run)
    return RunDetail(
        **{name: getattr(run.record, name) for name in RunSummary.model_fields},
        configs=run.declared.configs,
        metadata=run.declared.metadata,
        attempts=run.record.attempts,
        hosts=sorted(hosts, key=lambda host: (host.attempt, host.helper, host.ranks, host.pod)),
        profiles=[captures.summarize(run, session, now) for session in sessions],
        incidents=[incident for _, incident in sorted(run.incidents.items())],
        goodput=goodput.of(run, now),
        dropped=run.dropped(),
        incomplete=sorted({*run.incomplete(), *cut_off}),
        warnings=[
            *(run.record.warnings or options.complaints(run.record.options)),
            *_sdk_warnings(run, cut_off),
        ],
    )


def _cut_off(run: LiveRun) -> list[str]:
    """Pods in which a signal ended a process that was storing points, and with it those that were queued."""
    return [
        run.hosts[host].pod
        for host, processes in run.processes.items()
        if any(each.state.killed and each.state.stores_points for each in processes.values())
    ]


def _sdk_warnings(run: LiveRun, cut_off: list[str]) -> list[str]:
    pods: dict[str, list[str]] = collections.defaultdict(list)
    for host in run.current_hosts():
        for warning in {text: None for p in run.processes[host.number].values() for text in p.state.warnings}:
            pods[warning].append(host.pod)
    if cut_off:
        lost = "a signal ended the process, so its last points may be lost; `metrics.flush()` makes them safe"
        pods = {lost: cut_off, **pods}
    return [
        f"In {own[0]}{f' and {len(own) - 1} more' if own[1:] else ''}: {warning.rstrip('.')}."
        for warning, own in itertools.islice(pods.items(), MAX_WARNINGS)
    ]


def metric_names(run: LiveRun) -> list[MetricName]:
    system = {series.name for layout in run.layouts.values() for series in layout.series}
    recorded = [MetricName(name=name, kind="recorded") for name in sorted(run.names.recorded)]
    return recorded + [MetricName(name=name, kind="system") for name in sorted(system - run.names.recorded)]


def number(value: float) -> float | str:
    """JSON has no NaN or infinities, so they become strings."""
    return value if isinstance(value, int) or math.isfinite(value) else json.dumps(value)


def columns(run: LiveRun, name: str) -> dict[int, list[tuple[int, dict[str, str]]]]:
    """For each layout that has this system metric, its places and their labels."""
    found = {
        layout.number: [
            (index, series.labels) for index, series in enumerate(layout.series) if series.name == name
        ]
        for layout in run.layouts.values()
    }
    return {layout: places for layout, places in found.items() if places}


async def points(database: Database, run: LiveRun, name: str) -> AsyncIterator[list[dict[str, Any]]]:
    """Every point of a metric, some at a time."""
    processes = {process.number: process for own in run.processes.values() for process in own.values()}
    last_block, limit = None, 1
    while page := await database.read(
        partial(blocks.page, run_id=run.id, name=name, after=last_block, limit=limit)
    ):
        # Blocks hold from one point to thousands, and the next are likely to be as large as these.
        last_block, largest = page[-1], max(len(block.data) for block in page)
        limit = min(MAX_BLOCKS_A_PAGE, 1 + PAGE_BYTES // largest)
        for block in page:
            if process := processes.get(block.process):
                origin = {
                    "pod": run.hosts[process.host].pod,
                    "rank": process.state.rank,
                    "attempt": process.attempt,
                }
                fixed = {**origin, "labels": json.loads(block.labels)}
                rest = iter(block.points())
                while some := list(itertools.islice(rest, POINTS_A_BATCH)):
                    yield [
                        {"value": number(v), "step": step, "time": rfc3339(t), **fixed} for t, step, v in some
                    ]
    places, last_sample = columns(run, name), None
    query = partial(samples.page, run_id=run.id, layouts=list(places), limit=PAGE)
    while places and (rows := await database.read(partial(query, after=last_sample))):
        last_sample = rows[-1]
        yield [point for sample in rows for point in _system_points(run, sample, places[sample.layout])]


def _system_points(
    run: LiveRun, sample: samples.Sample, places: list[tuple[int, dict[str, str]]]
) -> list[dict[str, Any]]:
    host = run.hosts[sample.host]
    origin = {"pod": host.pod, "rank": next(iter(run.ranks_of(host)), None), "attempt": host.attempt}
    found = []
    for index, labels in places:
        low, mean, high = map(number, sample.column(index))
        spread = {"min": low, "max": high} if sample.span else {}
        found.append(
            {"value": mean, "step": None, "time": rfc3339(sample.time), **origin, "labels": labels, **spread}
        )
    return found
