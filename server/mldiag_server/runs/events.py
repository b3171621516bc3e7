"""Works out what has happened to a run since its last commit, as messages for the outbox."""

from __future__ import annotations

from collections.abc import Iterator

from mldiag_schema.records import Incident
from mldiag_schema.resources import RunPhase
from mldiag_server.runs.state import RunState, Unsaved
from mldiag_server.store.outbox import AttemptBegan, IncidentChange, IncidentChanged, Message, PhaseChanged


class Announcer:
    def __init__(self, run: RunState) -> None:
        """What the run has now counts as announced, unless it is new and has not been stored yet."""
        self._run, self._attempt, self._incidents = run, run.record.attempt, dict(run.incidents)
        self._phase: RunPhase | None = None if run.unsaved else run.record.phase

    def news(self, unsaved: Unsaved) -> Iterator[Message]:
        record = self._run.record
        if record.phase != self._phase:
            yield PhaseChanged(phase=record.phase)
        if record.attempt > self._attempt:
            yield AttemptBegan(attempt=record.attempt)
        self._phase, self._attempt = record.phase, record.attempt
        for incident in unsaved.records.values():
            if isinstance(incident, Incident):
                facts = incident.model_dump(include={"number", "kind", "summary", "count"})
                for change in _changes(self._incidents.get(incident.number), incident):
                    yield IncidentChanged(change=change, **facts)
                self._incidents[incident.number] = incident


def _changes(before: Incident | None, incident: Incident) -> Iterator[IncidentChange]:
    was_over = bool(before and before.resolved)
    repeated = incident.count > (before.count if before else 1)
    reopened = was_over and not (incident.resolved or repeated)
    if before is None or before.kind != incident.kind or reopened:
        yield "opened"
    if repeated:
        yield "repeated"
    if incident.resolved and (repeated or not was_over):
        yield "resolved"
