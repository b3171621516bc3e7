"""The real operator with thousands of real Pod objects and tokens, and simulated sidecars."""

import asyncio
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import psutil

from benchmarks import dashboards
from benchmarks.measuring import MIB, api_requests, cpu_seconds, sandbox
from benchmarks.simulated_hosts import Fleet
from benchmarks.webhook import pods_of, unmanaged_job
from mldiag_kube.client import POD
from mldiag_schema import names
from mldiag_schema.times import timestamp, unix
from tests.support.rig import until

SIZES = [int(size) for size in os.environ.get("HOSTS", "64 512 4096").split()]
SECONDS = 120  # so that it includes one relist of all pods


def start_pod(team, body):
    metadata = team.create(body)["metadata"]
    running = {"name": "train", "image": "x", "imageID": "", "ready": True, "restartCount": 0}
    status = {
        "phase": "Running",
        "containerStatuses": [running | {"state": {"running": {"startedAt": timestamp()}}}],
    }
    team.patch(POD, metadata["name"], {"status": status}, "status")
    bound = {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
    return team.token("default", audiences=[names.AUDIENCE], boundObjectRef=bound)


def writes(cluster):
    ours = (("PATCH", "mlruns"), ("POST", "mlruns"), ("POST", "events"))
    return sum(api_requests(cluster, f'verb="{verb}"', f'resource="{kind}"') for verb, kind in ours)


def peak_rss(process):
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / MIB


async def beside_dashboards(team, neighbour):
    """The longest wait of another tenant's points, without dashboards and with them."""
    cluster, run = team.cluster, asyncio.get_running_loop().run_in_executor
    job = f"{cluster.url}/v1/namespaces/{team.name}/runs/job"
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        waiting = partial(run, pool, dashboards.longest_wait, cluster.url, cluster.ca, neighbour, SECONDS)
        alone = await waiting()
        beside, answers = await asyncio.gather(
            waiting(), run(pool, dashboards.answers, job, cluster.ca, cluster.token, SECONDS)
        )
    return {
        "ingest_wait_s": alone,
        "dashboards_added_wait_s": beside - alone,
        "dashboards_answers_per_s": answers / SECONDS,
    }


async def observe(team, tokens, neighbour):
    cluster, hosts, call = team.cluster, len(tokens), asyncio.to_thread
    fleet, operator = Fleet(cluster.url, cluster.ca, tokens), psutil.Process(cluster.pid("operator"))
    running = asyncio.create_task(fleet.run())
    await until(lambda: len(fleet.connected) == hosts, 600)
    await asyncio.sleep(20)
    written = await call(writes, cluster)
    cpu, batches, began = cpu_seconds(operator), fleet.batches, time.monotonic()
    await asyncio.sleep(SECONDS)
    took = time.monotonic() - began
    figures = {
        "operator_hosts": len(fleet.connected),
        "operator_cpu_pct": 100 * (cpu_seconds(operator) - cpu) / took,
        "operator_batches_per_s": (fleet.batches - batches) / took,
        "api_writes_per_min": (await call(writes, cluster) - written) * 60 / took,
    }

    asked = time.time()
    await call(team.start_capture, "everyone", "job", allHosts=True)
    await until(lambda: len(fleet.commanded) == hosts)
    figures["capture_start_s"] = max(when for when, _ in fleet.commanded.values()) - asked
    await call(team.wait_capture, "everyone")

    assert not await call(team.api, "job", "incidents")
    fleet.stop(hosts // 3)
    while not (incidents := await call(team.api, "job", "incidents")):
        await asyncio.sleep(1)
    assert [culprit["rank"] for culprit in incidents[0]["culprits"]] == [fleet.stuck], incidents
    figures["hang_named_s"] = unix(incidents[0]["detected"]) - fleet.stopped
    figures["operator_rss_mib"] = peak_rss(operator)
    if hosts == SIZES[-1]:
        figures |= await beside_dashboards(team, neighbour)
        figures["readers_rss_mib"] = sum(map(peak_rss, operator.children()))
        assert len(await call(team.api, "job", "incidents")) == 1

    operator.kill()  # all come back at once
    killed = time.monotonic()
    await until(lambda: not fleet.connected)
    await until(lambda: len(fleet.connected) == hosts, 600)
    figures["reconnect_all_s"] = time.monotonic() - killed
    steps = [point["step"] for point in await call(team.api, "job", "points", name="m0")]
    assert steps == list(range(len(steps)))
    running.cancel()
    return figures


def measure():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    results = {}
    for hosts in SIZES:
        with sandbox() as team, team.cluster.namespace() as other, ThreadPoolExecutor(4) as pool:
            bodies = pods_of(unmanaged_job(team, hosts), hosts)
            tokens = list(pool.map(lambda body: start_pod(team, body), bodies))
            print(f"{hosts} pods are there", file=sys.stderr)
            (body,) = pods_of(unmanaged_job(other, 1), 1)
            figures = asyncio.run(observe(team, tokens, start_pod(other, body)))
        results |= (
            figures
            if hosts == SIZES[-1]
            else {
                f"{key}_at_{hosts}": figures[key]
                for key in ("operator_cpu_pct", "operator_rss_mib", "api_writes_per_min")
            }
        )
    return results
