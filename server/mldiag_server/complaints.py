"""Says what is wrong with something that a user sent."""

from __future__ import annotations

from pydantic import ValidationError


def complaint(error: ValueError) -> str:
    """The first bad field, and its value with every character made visible."""
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'])) or 'it'} cannot be {first['input']!r:.300}: {first['msg']}"
