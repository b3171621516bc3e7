"""One profiler a process, shared between the program and on-demand captures. The program wins.

jaxlib is used directly. `jax.profiler` would start the backend, which breaks a later
`jax.distributed.initialize()`, and would refuse the program a server of its own.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import socket
import sys
import time
from collections.abc import Iterator
from typing import Any, ClassVar

from mldiagnostics import spool
from mldiagnostics.runtime import native
from mldiagnostics.runtime.notices import harmless, warn_once

FIRST_PORT = 9999
PORTS = 200
PATIENCE = 10.0  # seconds for the sidecar to end its capture


def library() -> Any:
    for module, attribute in (("jaxlib._profiler", None), ("jaxlib.xla_extension", "profiler")):
        with contextlib.suppress(ImportError):
            found = importlib.import_module(module)
            return getattr(found, attribute) if attribute else found
    raise ImportError("profiles need JAX, which is not installed")


class Server:
    """An XProf server on the first port that is really free.

    It only logs when its port is busy, and two of them can bind the same one. So a port is first
    claimed with an abstract socket, which is exclusive within a network namespace.
    """

    def __init__(self, first_port: int) -> None:
        start = library().start_server
        for self.port in range(first_port, min(first_port + PORTS, 2**16)):
            self.claim = socket.socket(socket.AF_UNIX)
            try:
                if sys.platform == "linux":
                    self.claim.bind(spool.port_claim(self.port))
                with socket.create_server(("", self.port), **_both_families()):
                    break
            except OSError:
                self.claim.close()
        else:
            raise OSError(f"no port from {first_port} to {self.port} is free")
        self._server = start(self.port)

    def stop(self) -> None:
        del self._server
        self.claim.close()


def _both_families() -> dict[str, Any]:
    return {"family": socket.AF_INET6, "dualstack_ipv6": True} if socket.has_dualstack_ipv6() else {}


class Turn:
    """The program's hold on the profiler, which the sidecar respects."""

    def __init__(self, directory: spool.ProcessDirectory) -> None:
        self._directory = directory
        self._holders = 0
        self._descriptor: int | None = None
        self._lock = native.new_reentrant_lock()  # a session that is collected gives its turn back

    @property
    def taken(self) -> bool:
        return self._holders > 0

    def take(self, patience: float = PATIENCE) -> bool:
        """Returns False if a capture is still running. Either way, `give_back` must follow."""
        with self._lock, harmless("coordinate with on-demand profiles"):
            self._holders += 1
            if self._holders == 1:
                os.close(spool.open_shared(self._directory.profiler_wanted))
                deadline = time.monotonic() + patience
                while (lock := spool.try_lock(self._directory.profiler_lock)) is None:
                    if time.monotonic() > deadline:
                        break
                    native.sleep(0.01)
                self._descriptor = lock
        return self._descriptor is not None

    def give_back(self) -> None:
        with self._lock, harmless("coordinate with on-demand profiles"):
            self._holders -= 1
            if self._holders == 0:
                self.close()
                self._directory.profiler_wanted.unlink(missing_ok=True)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


class SharedSession:
    """Takes the place of jaxlib's `ProfilerSession`, through which JAX takes all of its own profiles.

    Those are `jax.profiler.start_trace`, and the ones that JAX takes unasked under `JAX_ENABLE_PGLE`.
    Each first ends an on-demand capture. Should the profiler be busy all the same, jaxlib would raise
    into the program; the session then gives an empty profile instead.
    """

    original: ClassVar[Any] = None
    turn: ClassVar[Turn | None] = None
    """Unset in a fork, where nothing can be captured."""

    _turn: Turn | None = None
    _session: Any = None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        if turn := SharedSession.turn:
            self._turn = turn
            turn.take()
        with _unless_busy():
            self._session = SharedSession.original(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("stop"):
            return getattr(self._session, name)

        def stop(*arguments: Any, **options: Any) -> Any:
            try:
                with _unless_busy():
                    return getattr(self._session, name)(*arguments, **options) if self._session else b""
                return b""
            finally:
                self._give_back()

        return stop

    def __del__(self) -> None:
        self._session = None
        self._give_back()

    def _give_back(self) -> None:
        turn, self._turn = self._turn, None
        if turn and turn is SharedSession.turn:
            turn.give_back()


@contextlib.contextmanager
def _unless_busy() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if "Another profiling session active" not in str(error):
            raise
        warn_once("collision", "JAX's own profile is empty, because another was being taken")


def share(turn: Turn) -> None:
    """From now on, JAX's own profiles take this turn."""
    SharedSession.turn = turn
    if SharedSession.original is None:
        SharedSession.original = library().ProfilerSession
        library().ProfilerSession = SharedSession


class Port:
    """The server through which this process is captured, while the program wants one."""

    def __init__(self, turn: Turn, wanted: bool) -> None:
        self.server: Server | None = None
        self._turn, self._wanted = turn, wanted
        self._lock = native.new_lock()

    def open(self, first_port: int = FIRST_PORT) -> None:
        with self._lock:
            self._wanted = False
            share(self._turn)
            self.server = self.server or Server(first_port)

    def saw_jax(self) -> None:
        """The program may run a server of its own, so its profiler is shared even without ours."""
        share(self._turn)
        if self._wanted:
            self.open()

    def close(self, patience: float = PATIENCE) -> None:
        with self._lock:
            self._wanted = False
            if server := self.server:
                self.server = None
                if self._turn.take(patience):
                    server.stop()
                else:
                    keep_forever(server)
                self._turn.give_back()

    def release_in_child(self) -> None:
        SharedSession.turn = None
        self._turn.close()
        if self.server:
            self.server.claim.close()
            keep_forever(self.server)


def keep_forever(server: Server) -> None:
    """Destroying it at exit would wait for a capture to end or, in a fork, for threads that are gone."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(server))
