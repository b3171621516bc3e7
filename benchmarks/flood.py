"""The memory and the exit of a job that records far too much, and how much a busy one can record."""

import json
import os
import subprocess
import sys
import tempfile
import time

from mldiag_sidecar.spools import Spools

LISTS = """
import json, random, time
from mldiagnostics import machinelearning_run, metrics
machinelearning_run("flood")
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
before = peak()
for step in range(3000):
    metrics.record("histogram", [random.random() for _ in range(1024)], step=step)
print(json.dumps([peak() - before, time.time()]))
"""
STEADY = """
import os, sys, time
from mldiagnostics import metrics
values = [0.123456789] * 100
if sys.argv[1] == "jax":
    import jax, jax.numpy as jnp
    make = jax.jit(lambda: list(jnp.arange(100.0)))
end = time.monotonic() + 20
for step in range(10**9):
    for index, value in enumerate(make() if sys.argv[1] == "jax" else values):
        metrics.record(f"metric_{index % 10}", value, step=step)
    pause = time.monotonic() + 0.01
    while time.monotonic() < pause:
        pass
    if time.monotonic() > end:
        os.kill(os.getpid(), 9)  # an exit would write the backlog
"""


def run(script, *arguments):
    """What the script printed, and how many points are in its spool."""
    with tempfile.TemporaryDirectory() as directory:
        command, environment = (
            [sys.executable, "-c", script, *arguments],
            os.environ | {"MLDIAG_DIR": directory},
        )
        printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True).stdout
        ended = time.time()
        (process,) = Spools(directory).spool.process_directories()
        return (
            json.loads(printed or "null"),
            ended,
            sum(p.read_bytes().count(b"\n") for _, p in process.segments()),
        )


def measure():
    (mebibytes, last_call), ended, _ = run(LISTS)
    return {
        "flood_rss_mib": mebibytes,
        "flood_exit_s": ended - last_call,
        "floats_per_s": run(STEADY, "float")[2] / 20,
        "jax_scalars_per_s": run(STEADY, "jax")[2] / 20,
    }
