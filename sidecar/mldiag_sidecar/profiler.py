"""Takes one profile of one process, by calling the XProf profiler server that runs inside it.

A process has one profiler, and JAX raises in the program if it wants that during our capture. So a capture
holds a lock that the SDK knows, and ends early when the SDK says that the program is waiting for it.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket
import time
from dataclasses import dataclass
from pathlib import Path

import grpc

from mldiag_schema import wire
from mldiag_sidecar import rpc
from mldiag_sidecar.protos import profiler_pb2
from mldiagnostics import spool

SERVICE = "/tensorflow.ProfilerService"
# The profiler is locked while it waits for the start, so it is called only this many seconds before.
CALL_AHEAD = 0.5
MAX_LATENESS = 10  # seconds after the start; a later profile would not overlap with those of the other hosts

HOW_TO_OPEN = (
    "pass on_demand_xprof=True to machinelearning_run, or annotate the workload with"
    ' mldiagnostics.dev/inject-sdk: "true" and mldiagnostics.dev/xprof: "true"'
)


class Failure(Exception):
    """Why this host has no profile. The reason and the message go into the ProfileCapture's status."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class Target:
    port: int
    file: str
    process: spool.ProcessDirectory | None
    """Unset for a server that the program started without the SDK."""


def held_by_sdk(port: int) -> bool:
    """Whether an SDK holds this port. If it is not this pod's, the profiler is somebody else's."""
    with socket.socket(socket.AF_UNIX) as probe:
        try:
            probe.bind(spool.port_claim(port))
        except OSError:
            return True
    return False


async def capture(target: Target, command: wire.Capture, start: float, folder: Path) -> str:
    """Has the workload write `folder/target.file`. Returns a warning, or an empty string."""
    await asyncio.sleep(start - CALL_AHEAD - time.time())
    if time.time() - start > MAX_LATENESS:
        raise Failure("TooLate", "the command reached this host after the others had started; try again")
    with contextlib.ExitStack() as held:
        if process := target.process:
            if process.profiler_wanted.exists() or (lock := spool.try_lock(process.profiler_lock)) is None:
                raise Failure(
                    "ProfilerBusy", "the program is taking a profile of its own; try again after it"
                )
            held.callback(os.close, lock)
        # Made here, because under umask 077 a file that the workload makes would be unreadable.
        os.close(spool.open_shared(folder / target.file))
        async with rpc.channel(target.port) as channel:
            return await _profile(channel, target, command, start, folder)


async def _profile(
    channel: grpc.aio.Channel, target: Target, command: wire.Capture, start: float, folder: Path
) -> str:
    milliseconds = max(1, round(command.duration * 1000))
    request = profiler_pb2.ProfileRequest(
        duration_ms=milliseconds,
        repository_root=str(folder.parent),
        session_id=folder.name,  # unique, or a late Terminate would end the next capture with this id
        host_name=target.file.removesuffix(spool.PROFILE_SUFFIX),
        options=profiler_pb2.ProfileOptions(
            version=1,
            duration_ms=milliseconds,
            start_timestamp_ns=int(start * 1e9) if start > time.time() + 0.05 else 0,
            host_tracer_level=command.host_tracer_level,
            device_tracer_level=command.device_tracer_level,
            python_tracer_level=command.python_tracer_level,
            enable_hlo_proto=True,
        ),
    )
    deadline = command.duration + wire.EXPORT_SECONDS
    call = asyncio.create_task(
        rpc.call(channel, f"{SERVICE}/Profile", request, profiler_pb2.ProfileResponse, deadline)
    )
    warning = ""
    try:
        while not (await asyncio.wait([call], timeout=0.05))[0]:
            if target.process and not warning and target.process.profiler_wanted.exists():
                warning = (
                    "it was cut short, because the program ended or started a profile of its own, as JAX does"
                    " for each new function under JAX_ENABLE_PGLE"
                )
                stop = profiler_pb2.TerminateRequest(session_id=folder.name)
                with contextlib.suppress(grpc.aio.AioRpcError):
                    await rpc.call(channel, f"{SERVICE}/Terminate", stop, profiler_pb2.TerminateResponse, 5)
        if call.result().empty_trace:
            raise Failure(
                "EmptyTrace",
                warning
                or "nothing ran during the capture; the process is idle or blocked. Try a longer one, or `mldiag stacks`",
            )
    except grpc.aio.AioRpcError as error:
        raise _failure_of(error, target.port, deadline) from None
    finally:
        call.cancel()  # which also ends the trace
    return warning


def _failure_of(error: grpc.aio.AioRpcError, port: int, deadline: float) -> Failure:
    details = (error.details() or "")[:300]
    if "Another profiling session active" in details:
        return Failure("ProfilerBusy", "another profile is being taken of this process; try again after it")
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return Failure(
            "ProfilerTimeout", f"the profiler did not answer within {deadline:.0f} s; try a shorter capture"
        )
    if error.code() == grpc.StatusCode.UNAVAILABLE and "connect" in details and "reset" not in details:
        return Failure("NoProfiler", f"no profiler server listens on port {port}; {HOW_TO_OPEN}")
    if error.code() == grpc.StatusCode.UNAVAILABLE:
        return Failure("ProcessEnded", "the process ended during the capture")
    return Failure("ProfilerError", f"port {port} answered {error.code().name}: {details}")
