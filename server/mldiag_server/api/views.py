"""A run as the API shows it."""

from __future__ import annotations

import collections
import itertools

from mldiag_schema import workload_options
from mldiag_schema.records import MetricName, RunDetail, RunSummary
from mldiag_server.diagnosis import goodput
from mldiag_server.runs import sessions
from mldiag_server.runs.view import RunView
from mldiag_server.store import archive
from mldiag_server.store.database import Database

MAX_WARNINGS = 32
CUT_OFF = "a signal ended the process, so its last points may be lost; `metrics.flush()` makes them safe"


async def detail(database: Database, run: RunView, now: float) -> RunDetail:
    held = run.host_details(now)
    past = await database.read(lambda connection: list(archive.hosts(connection, run.id)))
    hosts = {host.number: host for host in past + held}.values()
    cut_off = [host.pod for host in hosts if host.cut_off]
    undelivered = [host.pod for host in hosts if host.undelivered and not host.reporting]
    by_start = sorted(run.sessions.values(), key=lambda session: session.started)
    return RunDetail(
        **{name: getattr(run.record, name) for name in RunSummary.model_fields},
        configs=run.declared.configs,
        metadata=run.declared.metadata,
        attempts=run.record.attempts,
        hosts=sorted(hosts, key=lambda host: (host.attempt, host.helper, host.ranks, host.pod)),
        profiles=[sessions.summarize(run, session, now) for session in by_start],
        incidents=[incident for _, incident in sorted(run.incidents.items())],
        goodput=goodput.of(run, now),
        dropped=run.dropped(),
        incomplete=sorted({*undelivered, *cut_off}),
        warnings=[
            *(run.record.warnings or workload_options.complaints(run.record.options)),
            *_sdk_warnings(run, cut_off),
        ],
    )


def _sdk_warnings(run: RunView, cut_off: list[str]) -> list[str]:
    pods: dict[str, list[str]] = collections.defaultdict(list, {CUT_OFF: cut_off} if cut_off else {})
    for host in run.current_hosts():
        said = (text for p in run.processes.get(host.number, {}).values() for text in p.state.warnings)
        for warning in dict.fromkeys([*host.folded.warnings, *said]):
            pods[warning].append(host.pod)
    return [
        f"In {own[0]}{f' and {len(own) - 1} more' if own[1:] else ''}: {warning.rstrip('.')}."
        for warning, own in itertools.islice(pods.items(), MAX_WARNINGS)
    ]


def metric_names(run: RunView) -> list[MetricName]:
    system = {series.name for layout in run.layouts.values() for series in layout.series}
    recorded = [MetricName(name=name, kind="recorded") for name in sorted(run.names.recorded)]
    return recorded + [MetricName(name=name, kind="system") for name in sorted(system - run.names.recorded)]


def columns(run: RunView, name: str) -> dict[int, list[tuple[int, dict[str, str]]]]:
    """For each layout that has this system metric, its places and their labels."""
    found = {
        layout.number: [
            (index, series.labels) for index, series in enumerate(layout.series) if series.name == name
        ]
        for layout in run.layouts.values()
    }
    return {layout: places for layout, places in found.items() if places}
