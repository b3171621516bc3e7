"""With the annotation `auto-capture`, profiles an incident's culprit and one healthy peer."""

from __future__ import annotations

from mldiag_kube.queue import Key, WorkQueue
from mldiag_operator.captures import Captures
from mldiag_schema.records import Incident
from mldiag_schema.resources import CaptureOptions
from mldiag_schema.workload_options import flag
from mldiag_server.hub import Hub
from mldiag_server.live import LiveRun

INTERVAL = 1800  # profilers have crashed jobs, so at most one capture in this time


def due(run: LiveRun) -> Incident | None:
    if not flag(run.record.options.get("auto-capture", "")):
        return None
    last = max(
        (incident.detected for incident in run.incidents.values() if incident.capture), default=-INTERVAL
    )
    wanting = (each for each in run.open_incidents() if each.kind in ("Hang", "Straggler") and each.culprits)
    return next((incident for incident in wanting if incident.detected >= last + INTERVAL), None)


def pods_of(run: LiveRun, incident: Incident) -> list[str]:
    blamed, hosts = {culprit.pod for culprit in incident.culprits}, run.training_hosts()
    roles = {host.role for host in hosts if host.pod == incident.culprits[0].pod}
    peers = [
        host.pod
        for host in hosts
        if host.role in roles and host.pod not in blamed and host.number in run.links
    ]
    return [incident.culprits[0].pod, *peers[:1]]


class AutoCapture:
    def __init__(self, hub: Hub, captures: Captures) -> None:
        self.queue = WorkQueue(self._capture, pause=1)
        self._hub, self._captures = hub, captures

    def consider(self, run: LiveRun) -> None:
        if due(run):
            self.queue.add((run.record.namespace, run.record.uid))

    async def _capture(self, key: Key) -> None:
        if (run := self._hub.live.get(key[1])) and (incident := due(run)):
            session = f"auto-{incident.kind.lower()}-{incident.number}"
            await self._captures.request(run, session, CaptureOptions(pods=pods_of(run, incident)))
            incident.capture = session
            run.touch(incident)
