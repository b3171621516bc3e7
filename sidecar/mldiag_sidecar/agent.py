"""The sidecar's working process: one loop that samples, one that watches the spool, one that ships."""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import logging
import math
import os
import random
import signal
import time

import aiohttp
from pydantic import ValidationError

from mldiag_schema import wire
from mldiag_schema.environment import SidecarEnvironment
from mldiag_schema.logs import log_as_json
from mldiag_sidecar.exports import Exports
from mldiag_sidecar.limits import drain_seconds
from mldiag_sidecar.operator_client import OperatorClient, Refused
from mldiag_sidecar.profiles import Profiles
from mldiag_sidecar.sampler import Sampler
from mldiag_sidecar.spools import Spools
from mldiagnostics import spool

ACK_SECONDS = 60
MAX_BACKOFF = 10
INSPECT_SECONDS = 2.5
GIVE_UP_SHARE = 0.7  # of the time to drain, after which what is left is counted instead of sent
PR_SET_PDEATHSIG = 1

log = logging.getLogger("mldiag_sidecar")


class Agent:
    def __init__(self, settings: SidecarEnvironment, sample: bool = True) -> None:
        """`sample` is off for a spool that is delivered after its program has ended."""
        self.current = False
        """Whether the last batch held all that there was."""
        self._sample = sample
        self._settings = settings
        self._wake = asyncio.Event()
        self._stop = asyncio.Event()
        self._operator = OperatorClient(settings)
        self._spools = Spools(settings.dir)
        self._sampler = Sampler(self._spools, settings.tpu_ports)
        self._profiles = Profiles(settings, self._spools, self._operator, self._wake.set)
        self._exports = Exports(settings, self._sampler)
        self._inspections: list[wire.Inspection] = []
        self._inspecting: set[asyncio.Task[None]] = set()
        self._clock_offset = self._asked = 0.0
        self._told: dict[str, object] = {}
        self._give_up_at = math.inf

    def drain(self, hurry: bool = True) -> None:
        self._stop.set()
        if hurry:
            self._profiles.hurry()
            self._give_up_at = min(self._give_up_at, time.monotonic() + GIVE_UP_SHARE * drain_seconds())
        self._wake.set()

    async def run(self) -> None:
        """Returns when the pod is ending and everything has been delivered."""
        with contextlib.suppress(OSError):  # a full volume must not stop what can still be done
            spool.make_directory(self._spools.spool.profiles)
        if not self._spools.spool.pod.exists():
            self._tell_sdk(self._settings.attempt, self._settings.gcs_path)
        self._profiles.adopt()
        try:
            async with self._exports.serving(), asyncio.TaskGroup() as group:
                loops = [group.create_task(self._keep_sampling()), group.create_task(self._keep_watching())]
                await self._keep_shipping()
                for loop in loops:
                    loop.cancel()
        finally:
            await self._profiles.close()
            await self._operator.close()

    async def _keep_sampling(self) -> None:
        await asyncio.sleep(min(0.5, self._settings.interval))  # CPU use is measured over an interval
        while self._sample:
            began = time.monotonic()
            await self._sampler.sample()
            self._exports.sampled()
            self._wake.set()
            await asyncio.sleep(self._settings.interval - (time.monotonic() - began))

    async def _keep_watching(self) -> None:
        while True:
            await asyncio.sleep(1)
            if self._spools.refresh():
                self._wake.set()
            self._profiles.adopt()

    async def _keep_shipping(self) -> None:
        backoff, complaint = 0.5, ""
        while True:
            began, self._asked = time.monotonic(), time.time()
            try:
                async with self._operator.uplink() as socket:
                    return await self._converse(socket)
            except Refused as refusal:
                if str(refusal) != complaint:
                    log.warning("%s; data waits in the spool", complaint := str(refusal))
            self._exports.connected = False
            backoff = 0.5 if time.monotonic() - began > MAX_BACKOFF * 3 else min(2 * backoff, MAX_BACKOFF)
            with contextlib.suppress(TimeoutError):  # at random, or all hosts would come back at once
                await asyncio.wait_for(self._stop.wait(), random.uniform(0.2, backoff))
                await asyncio.sleep(0.3)

    async def _converse(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        answers: asyncio.Queue[wire.Ack | Refused] = asyncio.Queue()
        listener = asyncio.create_task(self._listen(socket, answers))

        async def exchange(batch: wire.Batch | None) -> wire.Ack:
            async with asyncio.timeout(ACK_SECONDS):
                if batch:
                    self._asked = time.time()
                    await socket.send_str(batch.model_dump_json(exclude_none=True))
                if isinstance(answer := await answers.get(), Refused):
                    raise answer
            self._profiles.default_path = answer.gcs_path or self._settings.gcs_path
            self._tell_sdk(answer.attempt, self._profiles.default_path)
            return answer

        try:
            self._spools.reconnected((await exchange(None)).offsets)
            self._sampler.reconnected()
            self._exports.connected = True
            while True:
                self._wake.clear()
                stopping = self._stop.is_set()
                self._profiles.adopt()
                if time.monotonic() > self._give_up_at:
                    self._spools.give_up()
                (updates, more), reports = self._spools.unsent(), self._profiles.unsent()
                batch = wire.Batch(
                    sent=time.time(),
                    processes=updates,
                    samples=self._sampler.unsent(),
                    unavailable=self._sampler.latest.unavailable,
                    device=self._sampler.device,
                    profiles=list(reports.values()),
                    inspections=self._inspections[:16],
                    final=stopping and not more and not self._profiles.busy,
                )
                ack = await exchange(batch)
                self._exports.delivered(updates, ack, self._spools)
                self._spools.delivered(updates, ack.offsets)
                self._profiles.delivered(reports)
                del self._inspections[: len(batch.inspections)]
                self.current = not more
                if batch.final:
                    return
                if not (
                    self._sampler.delivered(batch.samples) or more or (stopping and not self._profiles.busy)
                ):
                    await self._wake.wait()
        finally:
            listener.cancel()

    async def _listen(
        self, socket: aiohttp.ClientWebSocketResponse, answers: asyncio.Queue[wire.Ack | Refused]
    ) -> None:
        reason = "the operator closed the connection"
        try:
            async for frame in socket:
                try:
                    message = wire.DOWNLINK.validate_json(frame.data)
                except ValidationError:  # a newer operator's command, or the connection's error
                    continue
                match message:
                    case wire.Ack():
                        self._set_clock(self._asked, message.time, time.time())  # before any command is read
                        answers.put_nowait(message)
                    case wire.Capture():
                        self._profiles.capture(message, self._clock_offset)
                    case wire.Inspect():
                        task = asyncio.create_task(self._inspect(message))
                        self._inspecting.add(task)
                        task.add_done_callback(self._inspecting.discard)
                    case wire.Refusal():
                        reason = f"the operator refused: {message.message}"
        finally:
            answers.put_nowait(Refused(reason))
            self._wake.set()

    async def _inspect(self, command: wire.Inspect) -> None:
        cores = asyncio.create_task(self._sampler.runtime.cores(self._sampler.tpu_ports))
        processes = self._spools.living()[:16]
        asking = (self._spools.ask(process, {"kind": "threads"}, INSPECT_SECONDS) for process in processes)
        replies = zip(processes, await asyncio.gather(*asking), strict=True)
        threads = {process.key: reply["threads"] for process, reply in replies if "threads" in reply}
        with contextlib.suppress(ValidationError):
            self._inspections.append(wire.Inspection(id=command.id, threads=threads, cores=await cores))
            self._wake.set()

    def _set_clock(self, sent: float, server_time: float, received: float) -> None:
        """The offset moves only as far as a round trip proves it wrong, so good clocks are left alone."""
        self._clock_offset = min(max(self._clock_offset, server_time - received), server_time - sent)

    def _tell_sdk(self, attempt: int, gcs_path: str | None) -> None:
        facts = {"attempt": attempt, "gcs_path": gcs_path, "storage_limit": self._settings.storage_limit}
        if facts != self._told:
            with contextlib.suppress(OSError):
                spool.write_json(self._spools.spool.pod, facts)
                self._told = dict(facts)


async def main() -> None:
    agent = Agent(SidecarEnvironment.load())
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, agent.drain)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # the supervisor held it back until now
    ctypes.CDLL(None).prctl(
        PR_SET_PDEATHSIG, signal.SIGKILL
    )  # outside a container, nothing else would end us
    await agent.run()
    logging.shutdown()
    os._exit(0)  # gRPC's threads can hold up an orderly exit


if __name__ == "__main__":
    log_as_json()
    asyncio.run(main())
