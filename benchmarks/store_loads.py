"""Loads under which one run could harm the others: a large deletion, an outage, endless forks and restarts.

The real server runs in this process, on SQLite. CPU times include the simulated sidecars' own.
"""

import asyncio
import itertools
import logging
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import psutil

from benchmarks.measuring import MIB
from benchmarks.simulated_hosts import STACK
from mldiag_schema import wire
from mldiag_schema.records import Exit, Placement
from mldiag_server.runs import archiving, batches
from mldiag_server.runs.pods import ConnectedPod
from mldiag_server.store import tables
from tests.support.outages import away
from tests.support.rig import Rig, batch, until

DELETED_MIB, FORKS, ATTEMPTS, PROCESSES = 355, 50_000, 21, 2048


def _file_mib(directory):
    return sum(file.stat().st_size for file in directory.glob("db*")) / MIB


async def deletion(rig, directory):
    """Half of the run is in large blocks, and half in small samples."""
    run, data = await rig.run("large"), os.urandom(2**16)
    block = {"run": run.id, "name": "loss", "process": 0, "part": 0, "labels": "{}", "exact": False}
    sample = {"run": run.id, "span": 0, "layout": 0, "data": data[:472]}
    for turn in itertools.takewhile(lambda _: _file_mib(directory) < DELETED_MIB, itertools.count()):
        run.unsaved.rows += [
            (tables.blocks, block | {"offset": 32 * turn + i, "data": data}) for i in range(32)
        ]
        run.unsaved.rows += [(tables.samples, sample | {"time": 4e9 + turn, "host": i}) for i in range(4096)]
        await rig.service.commit(run)
    async with rig.uplink("other.run") as (exchange, _):
        await exchange(batch(0, [0]))
        before, began, waits, sizes = _file_mib(directory), time.monotonic(), [], []
        rig.service.delete("large")
        purging = asyncio.create_task(rig.service.retention.purge())
        while not purging.done():
            sent = time.monotonic()
            await exchange(batch(len(waits) + 1, [0]))
            waits.append(time.monotonic() - sent)
            sizes.append(_file_mib(directory))
    return {
        "delete_s": time.monotonic() - began,
        "delete_ingest_wait_s": max(waits),
        "delete_file_growth_mib": max(0, max(sizes) - before),
        "delete_file_left_mib": _file_mib(directory),
    }


async def quota(rig, _directory):
    """What one namespace stores when it sends without end, as a share of its quota."""
    (space := rig.service.space).quota = 32 * MIB
    async with rig.uplink() as (exchange, _):
        for first in range(0, 2_000_000, 20_000):
            await exchange(batch(first, range(20_000)))
    return {"quota_used_pct": 100 * space.used["team"] / space.quota}


async def recovery(rig, _directory):
    async def send(name, pod, ready):
        async with rig.uplink(f"{name}/pod-{pod}") as (exchange, welcome):
            await ready.wait()
            return (await exchange(batch(welcome["offsets"].get("p", 0), [0])))["type"]

    figures = {}
    for hosts in (51, 512):
        run, ready = await rig.run(name := f"run-{hosts}", pods=hosts), asyncio.Event()
        sending = asyncio.gather(*(send(name, pod, ready) for pod in range(hosts)))
        await until(lambda run=run: len(run.connected) == len(run.hosts))
        await rig.service.commit(run)
        with away(rig.service):
            ready.set()
            assert set(await sending) == {"refusal"}
        began = time.process_time()
        assert set(await asyncio.gather(*(send(name, pod, ready) for pod in range(hosts)))) == {"ack"}
        figures[f"recovery_cpu_s_at_{hosts}"] = time.process_time() - began
    return figures


async def forks(rig, _directory):
    figures, run = {}, await rig.run()
    async with rig.uplink() as (exchange, _):
        for done in range(200, FORKS + 1, 200):
            updates = [
                batch(0, [n], name="loaded", key=f"w{n}").processes[0] for n in range(done - 200, done)
            ]
            for update in updates:
                update.state = wire.ProcessState(rank=0, forked=True, started=time.time(), ended=time.time())
            assert (await exchange(wire.Batch(sent=time.time(), processes=updates)))["type"] == "ack"
            await rig.tick()
            if done in (12_800, FORKS):
                await rig.get("/chart", name="loaded", end=-1)  # the first one imports NumPy
                began = time.process_time()
                assert (await rig.get("/chart", name="loaded"))["lines"][0]["count"] == done
                figures[f"forks_chart_cpu_s_at_{done}"] = time.process_time() - began
    return figures | {"forks_in_memory": len(list(run.all_processes()))}


async def attempts(rig, _directory):
    """Each attempt has a process on each of its hosts, and lasts ten minutes of simulated time."""
    run, now, figures = await rig.run(pods=0), time.time(), {}
    for attempt in range(ATTEMPTS):
        facts = {"generation": attempt, "created": now, "started": now, "phase": "Running"}
        pods = [
            Placement(uid=f"{attempt}-{n}", pod=f"{attempt}-{n}", slot=str(n), **facts)
            for n in range(PROCESSES)
        ]
        for rank, pod in enumerate(pods):
            host, sent = await rig.service.observe(run, pod), batch(0, [0], final=True)
            sent.sent, sent.processes[0].state = now, wire.ProcessState(rank=rank, started=now)
            sent.processes[0].pulse = wire.Pulse(time=now, step=1, advanced=now, advances=2, stack=STACK)
            run.connected[host.number] = connected = ConnectedPod(host.number, None)
            batches.apply(run, connected, sent, now)
            del run.connected[host.number]
        for seconds in (5, 10 + archiving.LATE_EVIDENCE_SECONDS, 400, 410, 420):
            began = time.process_time()
            await rig.service.tick(now + seconds)
        if attempt in (0, ATTEMPTS - 1):
            figures[f"attempts_tick_cpu_s_at_{attempt + 1}"] = time.process_time() - began
            figures[f"attempts_rss_mib_at_{attempt + 1}"] = psutil.Process().memory_info().rss / MIB
        assert len(run.hosts) == PROCESSES
        for pod in pods:
            crash = Exit(container="train", code=1, time=now + 590)
            await rig.service.observe(run, pod.replace(phase="Failed", exits=[crash], gone=True))
        now += 600
    return figures


def _alone(load):
    logging.disable(logging.WARNING)  # of the outage

    async def run(directory):
        async with Rig(f"sqlite:///{directory}/db", directory / "volume", bytes_per_second=1e12) as rig:
            return await load(rig, directory)

    with tempfile.TemporaryDirectory() as directory:
        return asyncio.run(run(Path(directory)))


def measure():
    figures = {}
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for own in pool.map(_alone, (deletion, quota, recovery, forks, attempts)):
            figures |= own
    return figures
