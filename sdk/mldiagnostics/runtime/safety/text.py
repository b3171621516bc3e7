"""Users' values as text that any store takes."""

from __future__ import annotations

import re
from enum import Enum


def as_text(value: object) -> str:
    """An enum gives its value. Lone surrogates and NUL, which databases refuse, are replaced."""
    text = str(value.value if isinstance(value, Enum) else value)
    return text.encode(errors="replace").decode().replace("\0", "?")


def words_of(name: str) -> list[str]:
    """`hf`, `access` and `token` for `hf_access_token`, `--hf-access-token` and `HFAccessToken2`."""
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower())
