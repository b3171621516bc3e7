"""A workload's own thresholds, from its annotations."""

from __future__ import annotations

from collections.abc import Mapping

from mldiag_schema import workload_options
from mldiag_schema.workload_options import complaints

__all__ = ["complaints", "threshold"]


def threshold(options: Mapping[str, str], name: str) -> float | None:
    """None if it is unset or unreadable; infinity for `off`."""
    text = workload_options.value(options, name)
    return None if text is None else float(text)
