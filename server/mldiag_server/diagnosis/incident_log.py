"""Writes a run's incidents, and counts how often each node was the culprit."""

from __future__ import annotations

from collections.abc import Callable

from mldiag_schema.records import Finding, Incident
from mldiag_server.live import LiveRun

MAX_INCIDENTS = 2000
NODE_MAY_BE_AT_FAULT = ("Hang", "Straggler", "Crash", "NonFiniteLoss")


class IncidentLog:
    def __init__(self, run: LiveRun, now: float, blamed: Callable[[str], int]) -> None:
        """`blamed` says how often a node has been a culprit."""
        self._run, self._record, self._now, self._blamed = run, run.record, now, blamed
        self.changed = False

    def report(self, finding: Finding) -> list[Incident]:
        """The new incident, unless the run has too many."""
        if (number := len(self._run.incidents)) >= MAX_INCIDENTS:
            return []
        incident = Incident(
            kind=finding.kind,
            started=finding.started,
            summary="",
            advice="",
            number=number,
            attempt=self._record.attempt,
            detected=self._now,
        )
        self.refine(incident, finding)
        return [incident]

    def refine(self, incident: Incident, finding: Finding) -> None:
        if (incident.summary, incident.evidence) == (finding.summary, finding.evidence):
            return
        self._count_node(incident, -1)
        if incident.summary != finding.summary:
            incident.started = min(finding.started, incident.detected)
        for name in ("kind", "summary", "culprits", "evidence", "exception"):
            setattr(incident, name, getattr(finding, name))
        where = "" if self._record.workload.kind == "Process" else f" -n {self._record.namespace}"
        incident.advice = finding.advice.replace(" RUN", f" {self._record.name}{where}")
        if (node := self._count_node(incident, +1)) and (count := self._blamed(node)) > 1:
            alone = all(host.node == node for host in self._run.training_hosts())
            step = "but all hosts run on it" if alone else "so cordon it unless the program was at fault"
            incident.advice += f" Node {node} has now been the culprit {count} times, {step}."
        self.store(incident)

    def resolve(self, incident: Incident, when: float) -> None:
        incident.resolved = when
        self.store(incident)

    def store(self, incident: Incident) -> None:
        self._run.touch(incident)
        self.changed = True

    def _count_node(self, incident: Incident, change: int) -> str | None:
        nodes = {culprit.node for culprit in incident.culprits}
        if incident.kind not in NODE_MAY_BE_AT_FAULT or len(nodes) != 1 or not (node := nodes.pop()):
            return None
        self._record.blamed_nodes[node] = self._record.blamed_nodes.get(node, 0) + change
        self._run.touch(self._record)
        return node
