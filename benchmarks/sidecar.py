"""The sidecar beside a job with eight simulated chips, at rest and while it uploads 1 GB, and with a full spool."""

import asyncio
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from google.protobuf.internal.encoder import _VarintBytes

from benchmarks.measuring import MIB, cpu_seconds, sandbox
from mldiag_sandbox.tpu import SimulatedTpu
from mldiag_webhook.settings import SidecarTemplate
from mldiagnostics import spool
from tests.support.cluster import BUCKET
from tests.support.rig import Rig
from tests.support.workloads import jobset

SECONDS = 60
PROFILE_BYTES = 10**9
PROGRAM = """
import itertools, time
from mldiagnostics import metrics
for step in itertools.count():
    time.sleep(0.1)
    metrics.record_metrics([{"metric_name": f"metric_{i}", "value": step / 7} for i in range(10)], step=step)
"""
BACKLOG_STEPS = 20_000
BACKLOG = f"""
from mldiagnostics import metrics
for step in range({BACKLOG_STEPS}):
    metrics.record_metrics([dict(metric_name=f"metric_{{i}}", value=step / 7) for i in range(10)], step=step)
"""


def rss(supervisor):
    """Of all its processes. Pages that they share are counted for each."""
    total = 0
    for process in (supervisor, *supervisor.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total / MIB


def leave_profile(folder):
    """As the SDK does: a valid file, with one plane of one huge timeline."""
    draft = spool.make_directory(folder / ".large")
    plane = b"\x12\x09/host:CPU\x1a" + _VarintBytes(PROFILE_BYTES)
    with (draft / "large.xplane.pb").open("wb") as file:
        file.write(b"\x0a" + _VarintBytes(len(plane) + PROFILE_BYTES) + plane)
        file.writelines([os.urandom(10**6)] * (PROFILE_BYTES // 10**6))
    spool.write_json(draft / "job.json", {"session": "large", "programmatic": True, "started": time.time()})
    draft.rename(folder / "large")


async def points_per_second(directory):
    """How fast it empties a spool: by the clock, or by the CPU time that the chart allows it if that is slower."""
    shared, points = directory / "shared", 10 * BACKLOG_STEPS
    subprocess.run([sys.executable, "-c", BACKLOG], env=os.environ | {"MLDIAG_DIR": str(shared)}, check=True)
    async with Rig(f"sqlite:///{directory}/db", directory / "volume") as rig:
        await rig.run()
        settings = rig.settings(shared, directory / "token", log_metrics=True, interval=5)
        command = [sys.executable, "-m", "mldiag_sidecar"]
        supervisor = psutil.Popen(command, env=os.environ | settings.variables(), stdout=subprocess.DEVNULL)
        try:
            while not await rig.get("/metrics"):  # its start is not counted
                await asyncio.sleep(0.01)
            (agent,) = supervisor.children()
            began, cpu_before = time.monotonic(), cpu_seconds(agent)
            while spool.Spool(shared).process_directories():
                await asyncio.sleep(0.05)
            seconds, cpu = time.monotonic() - began, cpu_seconds(agent) - cpu_before
        finally:
            supervisor.terminate()
            await asyncio.to_thread(supervisor.wait)
        assert sum([len(await rig.values(f"metric_{i}")) for i in range(10)]) == points
    cores = int(SidecarTemplate.model_fields["cpu"].default.removesuffix("m")) / 1000
    return points / max(seconds, cpu / cores)


def measure():
    runtime = SimulatedTpu(chips=8)
    with sandbox() as team:
        team.create(
            jobset(
                "job",
                PROGRAM,
                env={"TPU_RUNTIME_METRICS_PORTS": runtime.port},
                options={"gcs-path": f"gs://{BUCKET}"},
            )
        )
        team.wait_step("job", 100)
        everything = psutil.Process(team.cluster.pid("operator")).parent().children()
        (supervisor,) = [process for process in everything if process.cmdline()[-1] == "mldiag_sidecar"]
        both = [supervisor, *supervisor.children()]
        before = cpu_seconds(*both)
        time.sleep(SECONDS)
        figures = {
            "sidecar_rss_mib": rss(supervisor),
            "sidecar_cpu_pct": 100 * (cpu_seconds(*both) - before) / SECONDS,
        }
        assert "hlo_execution_timing" in {each["name"] for each in team.api("job", "metrics")}

        leave_profile(spool.Spool(supervisor.environ()["MLDIAG_DIR"]).profiles)
        peak, profiles = 0, []
        while not (profiles and profiles[0]["phase"] in ("Succeeded", "Failed")):
            for _ in range(50):
                peak = max(peak, rss(supervisor))
                time.sleep(0.02)
            profiles = team.api("job")["profiles"]
        assert profiles[0]["location"].startswith("gs://"), profiles
    runtime.stop()
    with tempfile.TemporaryDirectory() as directory:
        rate = asyncio.run(points_per_second(Path(directory)))
    return figures | {"sidecar_upload_rss_mib": peak, "sidecar_points_per_s": rate}
