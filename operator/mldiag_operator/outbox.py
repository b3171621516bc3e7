"""Turns a message from a run's outbox into an Event or a ProfileCapture.

Each is named after its message, so one that is sent again after a crash is not made twice.
"""

from __future__ import annotations

import logging

from mldiag_kube import captures
from mldiag_kube.client import CAPTURE, EVENT, MLRUN, ApiError, Kube
from mldiag_operator import events
from mldiag_schema.records import Run
from mldiag_schema.resources import CaptureOptions
from mldiag_server.store.outbox import CaptureWanted, Message

# What the API server answers when it will never take an object, as in a namespace that is being deleted.
FINAL_REFUSALS = (400, 403, 404, 422)

log = logging.getLogger(__name__)


async def send(kube: Kube, run: Run, message_id: int, message: Message) -> None:
    """Raises if the message should be tried again."""
    try:
        if isinstance(message, CaptureWanted):
            options = CaptureOptions(pods=message.pods)
            await kube.ensure(CAPTURE, run.namespace, captures.manifest(run, message.session, options))
        elif event := events.of_message(message):
            metadata = run.model_dump(include={"name", "namespace", "uid"})
            subject = {"apiVersion": MLRUN.api_version, "kind": MLRUN.name, "metadata": metadata}
            await kube.ensure(EVENT, run.namespace, events.manifest(subject, event, message_id))
    except ApiError as error:
        if error.status not in FINAL_REFUSALS:
            raise
        log.warning("%s/%s: a %s message was refused: %s", run.namespace, run.name, message.type, error)
