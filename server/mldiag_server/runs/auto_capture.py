"""With the annotation `auto-capture`, asks for a profile of an incident's culprit and one healthy peer."""

from __future__ import annotations

from mldiag_schema.records import Incident
from mldiag_schema.workload_options import flag
from mldiag_server.runs.state import RunState
from mldiag_server.store.outbox import CaptureWanted

INTERVAL_SECONDS = 1800  # profilers have crashed jobs, so at most one capture in this time


def request_if_due(run: RunState) -> None:
    if flag(run.record.options.get("auto-capture", "")) and (incident := _due(run)):
        session = f"auto-{incident.kind.lower()}-{incident.number}"
        run.update(incident, capture=session)
        run.unsaved.messages.append(CaptureWanted(session=session, pods=_pods_of(run, incident)))


def _due(run: RunState) -> Incident | None:
    captured = (incident.detected for incident in run.incidents.values() if incident.capture)
    earliest = max(captured, default=-INTERVAL_SECONDS) + INTERVAL_SECONDS
    wanting = (each for each in run.open_incidents() if each.kind in ("Hang", "Straggler") and each.culprits)
    return next((incident for incident in wanting if incident.detected >= earliest), None)


def _pods_of(run: RunState, incident: Incident) -> list[str]:
    blamed, hosts = {culprit.pod for culprit in incident.culprits}, run.training_hosts()
    roles = {host.role for host in hosts if host.pod == incident.culprits[0].pod}
    peers = [
        host.pod
        for host in hosts
        if host.role in roles and host.pod not in blamed and host.number in run.connected
    ]
    return [incident.culprits[0].pod, *peers[:1]]
