"""The one background thread, and the files that it keeps for this process."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import functools
import itertools
import json
import os
import random
import re
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from mldiagnostics import spool
from mldiagnostics.runtime import (
    faults,
    forks,
    frames,
    frameworks,
    native,
    notices,
    profiler,
    stacks,
    storage,
)
from mldiagnostics.runtime.accelerators import ReaderProcess
from mldiagnostics.runtime.backlog import MAX_BYTES, backlog
from mldiagnostics.runtime.notices import harmless, warn_once
from mldiagnostics.runtime.points import PointWriter
from mldiagnostics.runtime.progress import Progress
from mldiagnostics.runtime.readers import Readers

TICK = 0.1
HURRIED_TICK = 0.002
# An exit waits this long for the backlog, and then this long for the last files: under 10 s in all.
EXIT_FLUSH, EXIT_CLOSE = 5.0, 3.5
SUDDEN_FLUSH = 1.5  # before `os._exit` and `exec`, whose callers are in a hurry
SHOWN_WARNINGS = 16

active: Recorder | None = None
_starting = native.new_reentrant_lock()  # a signal handler may record
_parent: Recorder | None = None


class _Flush(NamedTuple):
    asked: float
    done: native.Bell


class Recorder:
    def __init__(self, parent: Recorder | None) -> None:
        self.home: storage.Home = parent.home if parent else storage.find_home()
        self.spool = spool.Spool(self.home.directory)
        # Named so that they sort by age.
        self.directory = spool.ProcessDirectory(
            self.spool.processes / f"{time.time_ns():x}-{os.urandom(3).hex()}"
        )
        self.turn = profiler.Turn(self.directory)
        self.port = profiler.Port(self.turn, wanted=not parent and os.environ.get("MLDIAG_XPROF") == "true")
        self.gcs_path: str | None = parent.gcs_path if parent else None
        self.forked = parent is not None
        self.slot = 0
        self._is_copy = parent is not None  # after a fork, JAX must not be touched
        self._jax_rank: int | None = parent._jax_rank if parent else None
        self._rank = self.rank()
        self._started = time.time()
        self._ended: float | None = None
        self._replacing = False
        self._dropped: dict[str, int] = {}
        self._suspect: faults.Fault | None = None
        self._descriptors: list[int] = []
        self._owns_faulthandler = False
        self._writer = spool.SegmentWriter(self.spool, self.directory, self.home.cap)
        self._declarations: list[dict[str, Any]] = []
        self._progress = Progress()
        self._points = PointWriter(self._writer, self._progress, also_log=not self.home.shipped)
        self._readers = Readers()
        self._accelerators = ReaderProcess(self.spool.readings)
        self._written_state: dict[str, Any] = {}
        self._described: tuple[str | None, bool] | None = None
        self._flushes: list[_Flush] = []
        self._exit_flush_left = EXIT_FLUSH
        self._stopping = False
        self._wake, self._stopped = native.Bell(), native.Bell()

    def start(self) -> None:
        with harmless(f"write to {self.home.directory}"):
            self._create_files()
        if frames.FREE_THREADED:
            warn_once(
                "sampling", "stacks are not sampled: on a free-threaded Python that can crash the process"
            )
        if not self._is_copy:  # a fork inherits these
            faults.watch.install(before_sudden_end=functools.partial(_finish, SUDDEN_FLUSH))
            _flush_before_exec()
            atexit.register(_finish, EXIT_FLUSH)
        # gevent gives each greenlet an ident of its own, which is not that of the thread.
        on_main = threading.get_native_id() == os.getpid()
        main = native.ident() if on_main else threading.main_thread().ident
        native.start_thread(functools.partial(self._run, main))

    def rank(self) -> int | None:
        """None if nothing tells it. Such a process stores its values, as rank 0 does."""
        if not self._is_copy:
            self._jax_rank = frameworks.jax_rank()
        return self._jax_rank if self._jax_rank is not None else frameworks.launcher_rank()

    def declare(self, declaration: dict[str, Any]) -> None:
        self._declarations.append(declaration)

    def flush(self, seconds: float) -> bool:
        """Waits until the calls so far, and the state, are in the spool."""
        if self._stopping or native.ident() in native.ours:
            return False
        self._flushes.append(request := _Flush(time.time(), native.Bell()))
        self._wake.ring()
        try:
            return request.done.wait(seconds)
        finally:
            self._flushes.remove(request)

    def flush_for_exit(self, seconds: float = EXIT_FLUSH) -> None:
        """The exit has begun, though other exit handlers may take long, and may still record."""
        began = time.monotonic()
        if self._ended is None:
            self._ended = time.time()
        self.flush(max(0.5, min(seconds, self._exit_flush_left)))
        self._exit_flush_left -= time.monotonic() - began

    def finish(self, seconds: float) -> None:
        if not self._stopping:
            self.flush_for_exit(seconds)
            self._stopping = True
            self._wake.ring()
            if not self._stopped.wait(min(seconds, EXIT_CLOSE)) and self.port.server:
                profiler.keep_forever(self.port.server)

    def replace(self, call: Callable[[], None]) -> None:
        """Around `exec`, which ends this program without a word, unless it fails."""
        with harmless("flush before exec"):
            self._replacing = True
            self._replacing = self.flush(SUDDEN_FLUSH)
        try:
            call()
        finally:
            self._replacing = False

    def release_in_child(self) -> None:
        """A fork shares our locks, and would make this process look alive after its end."""
        if self._owns_faulthandler:
            faulthandler.disable()
        for descriptor in self._descriptors:
            os.close(descriptor)
        self._writer.close()
        self.port.release_in_child()

    def _create_files(self) -> None:
        if not self.home.shipped:
            storage.create_local_run(self.home)
        spool.make_directory(self.spool.slots)
        for self.slot in itertools.count():
            if (lock := spool.try_lock(self.spool.slots / str(self.slot))) is not None:
                break
            if self.slot > 4096:
                raise OSError("its file system has no locks")
        # Renamed once it is whole, so that the sidecar never takes it for a dead process's.
        draft = spool.ProcessDirectory(self.spool.processes / f".{self.directory.key}")
        spool.make_directory(draft.requests)
        spool.make_directory(draft.replies)
        self._descriptors += [d for d in (lock, spool.try_lock(draft.alive)) if d is not None]
        spool.write_json(draft.state, self._state())
        draft.path.rename(self.directory.path)
        if not faulthandler.is_enabled():
            self._descriptors.append(spool.open_shared(self.directory.fault))
            # Walking other threads' stacks while they run can itself crash.
            faulthandler.enable(self._descriptors[-1], all_threads=False)
            self._owns_faulthandler = True

    def _run(self, main: int | None) -> None:
        jitter = random.Random()  # else samples could fall in step with training; not the program's generator
        sampled, housekept = time.monotonic() - TICK, -float("inf")
        while not self._stopping:
            with forks.working:
                if (now := time.monotonic()) - sampled >= TICK / 2:
                    with harmless("sample the stack"):
                        if not self.forked and (position := stacks.position(main)):
                            self._progress.sampled(position, time.time(), now - sampled)
                    sampled = now
                self._store()
                if now - housekept >= 1:
                    housekept = now
                    self._housekeep()
            self._wake.wait(HURRIED_TICK if backlog.hurried else TICK * jitter.uniform(0.5, 1.5))
        self._close()
        self._stopped.ring()

    def _store(self) -> None:
        flushes = list(self._flushes)
        backlog.hurried = bool(flushes)
        with harmless("collect configs"):
            self._describe()
        with harmless("store metrics"):
            while self._declarations and not self._writer.append([json.dumps(self._declarations[0]) + "\n"]):
                del self._declarations[0]
            self._rank = self.rank()
            backlog.first_rank = not self._rank
            self._points.write()
            self._readers.wake()
        done = [request for request in flushes if not backlog.holds_calls_from(request.asked)]
        if done:
            self._report()
        else:
            self._write_state()
        for request in done:
            request.done.ring()

    def _housekeep(self) -> None:
        self._report()
        backlog.look_at_load()
        with harmless("look at the spool"):
            if self._writer.crowded:
                self._writer.look_for_room()
        if self.forked:
            return
        with harmless("answer the sidecar"):
            for request in spool.entries(self.directory.requests):
                self._answer(request)
        with harmless("read the accelerators"):
            if self.home.shipped and self.slot == 0:
                self._accelerators.keep_running()
            if not (self._is_copy or self._ended) and (readings := frameworks.memory_readings()):
                spool.write_json(self.directory.readings, {"time": time.time(), "readings": readings})

    def _close(self) -> None:
        with harmless("store the last metrics"):
            self._readers.stop()
            backlog.abandon()
            self._suspect = faults.watch.suspect(self._ended or time.time())
        self._report()
        self._readers.join()
        with harmless("stop reading the accelerators"):
            self._accelerators.stop()
        with harmless("close the profiler's port"):
            self.port.close(patience=EXIT_CLOSE / 2)

    def _report(self) -> None:
        """Drops are counted here and not at each tick, so that a flood does not keep rewriting the state."""
        with harmless("report progress"):
            dropped = {**backlog.dropped, "queue full": backlog.overflowed}
            self._dropped = {cause: count for cause, count in dropped.items() if count}
            self._points.note_newest()
            if not self.forked:
                pulse = {**self._progress.pulse(time.time()), "tracing": self.turn.taken}
                spool.write_json(self.directory.pulse, pulse)
        self._write_state()

    def _write_state(self) -> None:
        with harmless("report this process's state"):
            if (state := self._state()) != self._written_state:
                spool.write_json(self.directory.state, state)
                self._written_state = state

    def _state(self) -> dict[str, Any]:
        if backlog.overflowed:
            warn_once(
                "queue",
                "values are recorded faster than they can be stored without slowing the job, and more than"
                f" {MAX_BYTES >> 20} MiB are waiting. Those of the noisiest metrics are being dropped",
            )
        ports = re.findall("[0-9]{1,5}", os.environ.get("TPU_RUNTIME_METRICS_PORTS", ""))
        return {
            "pid": os.getpid(),
            "started": self._started,
            "rank": self._rank or 0,
            "knows_rank": self._rank is not None,
            "forked": self.forked,
            "framework": frameworks.name(),
            "slot": self.slot,
            "container": os.environ.get("MLDIAG_CONTAINER", "")[:63] or None,
            "profiler_port": self.port.server.port if self.port.server and not self._ended else None,
            "shares_profiler": profiler.SharedSession.turn is not None,
            "tpu_ports": [port for port in map(int, ports[:64]) if 0 < port < 2**16],
            "gcs_path": self.gcs_path,
            "stores_points": self._points.stored_any,
            "dropped": self._dropped,
            "fault": faults.watch.fault(self._ended),
            "suspected_fault": self._suspect,
            "thread_fault": faults.watch.of_thread,
            "non_finite": self._points.non_finite,
            "ended": self._ended,
            "replacing": self._replacing,
            "interrupted": faults.watch.interrupted(),
            "warnings": list(notices.given.values())[:SHOWN_WARNINGS],
        }

    def _describe(self) -> None:
        """Again when the framework has been imported, and when its backend is up."""
        stage = (frameworks.name(), frameworks.jax_backend() is not None)
        if self._is_copy or stage == self._described:
            return
        before, self._described = self._described, stage
        if stage[0] == "JAX" and not (before and before[0] == "JAX"):
            self._saw_jax()
        configs = {"software": frameworks.software_configs(), "system": frameworks.system_configs()}
        self.declare({"kind": "run", "configs": configs})

    def _saw_jax(self) -> None:
        if not self._ended:  # the last handler runs first, and JAX's own can wait minutes for other hosts
            atexit.register(lambda: self.flush_for_exit() if active is self else None)
        with harmless("follow JAX's compilations"):
            frameworks.on_jax_compile(stacks.note_dispatch)
        with harmless("open the profiler's port"):
            self.port.saw_jax()

    def _answer(self, path: Path) -> None:
        request, reply = spool.read_json(path), self.directory.replies / path.name
        path.unlink()
        if request.get("kind") == "threads":
            spool.write_json(reply, {"threads": stacks.all_threads()})
        elif request.get("kind") == "store":  # a mounted directory is visible only in this container
            source, target = self.spool.root / request["source"], Path(request["target"])
            native.start_thread(functools.partial(_store_profile, source, target, reply))


def _store_profile(source: Path, target: Path, reply: Path) -> None:
    answer = {"error": ""}
    try:
        with source.open("rb") as file:
            storage.store_in_directory(file, target)
    except OSError as error:
        answer["error"] = str(error)
    with contextlib.suppress(OSError):
        spool.write_json(reply, answer)


def ensure() -> Recorder:
    """This process's recorder, started on first use."""
    global active
    with _starting:
        if active is None:
            active = Recorder(_parent)
            active.start()
        return active


def ensure_unasked() -> None:
    """Starts in a program that may never call the SDK. Workers that it spawns are left alone."""
    arguments = " ".join(sys.orig_argv)
    if "multiprocessing" not in arguments and "compile_worker" not in arguments:
        ensure()


def _finish(seconds: float) -> None:
    if active:
        active.finish(seconds)


def _flush_before_exec() -> None:
    """The other functions of the `exec` family call these two."""

    def wrapped(original: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(original)
        def replace(*arguments: Any, **options: Any) -> None:
            call = functools.partial(original, *arguments, **options)
            active.replace(call) if active else call()

        if original in os.supports_fd:
            os.supports_fd.add(replace)
        return replace

    for name in ("execv", "execve"):
        setattr(os, name, wrapped(getattr(os, name)))


def _after_fork() -> None:
    global active, _parent, _starting
    _starting = native.new_reentrant_lock()
    if active is not None:
        _parent, active = active, None
        with harmless("let go of the parent's files"):
            forks.after_in_child()
            backlog.clear()  # the parent stores these
            faults.watch.forget()
            _parent.release_in_child()


os.register_at_fork(before=forks.before, after_in_parent=forks.after_in_parent, after_in_child=_after_fork)
