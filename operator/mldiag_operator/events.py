"""Kubernetes Events about our resources. They follow the status write that they tell of."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from typing import NamedTuple

from mldiag_kube.client import EVENT, ApiError, Kube, Object
from mldiag_schema.resources import IncidentSummary, MLRunStatus, RunPhase
from mldiag_schema.times import timestamp

log = logging.getLogger(__name__)


class Event(NamedTuple):
    reason: str
    message: str
    warning: bool = False


def between(before: MLRunStatus, after: MLRunStatus) -> Iterator[Event]:
    if after.phase and after.phase != before.phase:
        yield Event(after.phase, f"The run is {after.phase.lower()}.", after.phase == RunPhase.FAILED)
    if (after.attempt or 0) > (before.attempt or 0):
        yield Event("NewAttempt", f"Attempt {after.attempt} has begun.")
    reasons = {each.reason for each in before.conditions or []}
    kinds = {incident.kind for incident in after.incidents or []}  # these have Events of their own
    for each in after.conditions or []:
        if each.status == "False" and each.reason not in reasons | kinds:
            yield Event(each.reason, each.message, warning=True)
    for incident in after.incidents or []:
        earlier = next((each for each in before.incidents or [] if _same(each, incident)), None)
        yield from _of_incident(earlier, incident)


def _same(earlier: IncidentSummary, incident: IncidentSummary) -> bool:
    """Its kind and start may be refined, but a status that an older operator wrote has nothing else."""
    if earlier.number is None:
        return (earlier.kind, earlier.started) == (incident.kind, incident.started)
    return earlier.number == incident.number


def _of_incident(earlier: IncidentSummary | None, incident: IncidentSummary) -> Iterator[Event]:
    was_over = bool(earlier and earlier.resolved)
    repeated = (incident.count or 1) > ((earlier and earlier.count) or 1)
    reopened = was_over and not (incident.resolved or repeated)
    if earlier is None or earlier.kind != incident.kind or reopened:
        yield Event(incident.kind, incident.summary, warning=True)
    if repeated:
        message = f"This has now happened {incident.count} times: {incident.summary}"
        yield Event(f"{incident.kind}Repeated", message, warning=True)
    if incident.resolved and (repeated or not was_over):
        yield Event(f"{incident.kind}Resolved", f"This is over: {incident.summary}")


async def post(kube: Kube, subject: Object, event: Event) -> None:
    metadata, now = subject["metadata"], timestamp()
    reference = {key: metadata[key] for key in ("name", "namespace", "uid")}
    body = {
        "metadata": {"generateName": f"{metadata['name'][:50].rstrip('-.')}-"},
        "involvedObject": {"apiVersion": subject["apiVersion"], "kind": subject["kind"], **reference},
        "reason": event.reason,
        "message": event.message[:1024],
        "type": "Warning" if event.warning else "Normal",
        "source": {"component": "mldiagnostics"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await kube.create(EVENT, metadata["namespace"], body)
    except ApiError as error:  # such as in a namespace that is being deleted
        log.info("no Event for %s/%s: %s", metadata["namespace"], metadata["name"], error)
