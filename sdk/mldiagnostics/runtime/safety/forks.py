"""Keeps our threads from making a fork unsafe, or from making Python say that it is."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings

from mldiagnostics.runtime.safety import native

PATIENCE = 0.1  # seconds that a fork waits for the background thread
_WARNING = r"This process \(pid=\d+\) is multi-threaded, use of fork"

working = native.new_lock()
"""Held by the background thread while it works, when it may also hold a lock that a child would need."""
_forking: set[int] = set()


def before() -> None:
    if not native.ours:
        return
    if native.ident() not in native.ours and working.acquire(timeout=PATIENCE):
        _forking.add(native.ident())
    if sys.version_info >= (3, 12):
        with contextlib.suppress(OSError):
            _silence_warning(only_ours=len(os.listdir("/proc/self/task")) - len(native.ours) <= 1)


def _silence_warning(only_ours: bool) -> None:
    """It stays for a program that has threads of its own."""
    if only_ours:
        warnings.filterwarnings("ignore", _WARNING, DeprecationWarning)
        return
    filters: list[tuple[object, ...]] = warnings.filters  # type: ignore[assignment]
    filters[:] = [each for each in filters if getattr(each[1], "pattern", None) != _WARNING]


def after_in_parent() -> None:
    if native.ident() in _forking:
        _forking.discard(native.ident())
        working.release()


def after_in_child() -> None:
    global working
    working = native.new_lock()
    native.ours.clear()
    _forking.clear()
    _silence_warning(only_ours=False)
