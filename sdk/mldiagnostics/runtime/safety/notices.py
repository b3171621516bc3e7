"""The SDK's log. Trouble gets one warning, however often it recurs, and `mldiag describe` shows it too."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator

from mldiagnostics.runtime.safety.secrets import redact
from mldiagnostics.runtime.safety.text import as_text

MAX_WARNINGS = 100

log = logging.getLogger("mldiagnostics")
given: dict[str, str] = {}
"""The warnings so far, by topic."""


def warn_once(topic: str, message: str) -> None:
    if topic not in given and len(given) < MAX_WARNINGS:
        given[topic] = redact(as_text(message)[:4000])[:1000]
        with contextlib.suppress(Exception):  # the program's own log handlers run here
            log.warning("mldiagnostics: %s", given[topic])


@contextlib.contextmanager
def harmless(action: str) -> Iterator[None]:
    """Keeps a fault of ours out of the training program."""
    try:
        yield
    except Exception as error:
        warn_once(action, f"could not {action}; training goes on: {type(error).__name__}: {error}")
