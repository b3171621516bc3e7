"""A real JAX loop with 100 ms steps, with the SDK against without it, in paired runs.

On an accelerator a step's length does not depend on the host's speed, so in the main figure the
jitted step waits out its time. The second figure computes it all on the CPU, where a shared
machine's noise can be far larger than what is measured.

The flood records 1,000 scalars a step, far more than is stored. Each `_cpu_pct` is the CPU time that
all threads together use in addition: what the job would pay if it never let go of the GIL.
"""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile

from scipy import stats

PAIRS, STEPS, STEP_SECONDS = 10, 10, 0.1
LOOP = """
import json, sys, time, jax, jax.numpy as jnp
with_sdk, rounds, pause, steps, scalars = json.loads(sys.argv[1])
if with_sdk:
    from mldiagnostics import machinelearning_run, metrics
    machinelearning_run("overhead")

@jax.jit
def train(x):
    x = jax.lax.fori_loop(0, rounds, lambda _, y: jnp.tanh(y @ y), x)
    if pause:
        x = jax.pure_callback(lambda y: time.sleep(pause) or y, x, x)
    return x, list(x.ravel()[:scalars])

x, names = jnp.eye(64), [f"metric_{i}" for i in range(scalars)]
for turn, _ in enumerate(sys.stdin):
    took, cpu = [], time.process_time()
    for step in range(turn * steps, (turn + 1) * steps):
        began = time.perf_counter()
        x, values = train(x)
        if with_sdk:
            for name, value in zip(names, values):
                metrics.record(name, value, step=step)
        x.block_until_ready()
        took.append(time.perf_counter() - began)
    print(json.dumps([sum(took) / steps, (time.process_time() - cpu) / steps]), flush=True)
"""


class Loop:
    """It is stopped outright between its turns, so that the SDK's thread cannot slow the other."""

    def __init__(self, directory, with_sdk, rounds, pause, scalars=10):
        command = [sys.executable, "-c", LOOP, json.dumps([with_sdk, rounds, pause, STEPS, scalars])]
        environment = os.environ | {"MLDIAG_DIR": directory}
        self._process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.turn()  # it compiles

    def turn(self):
        """The mean length of its steps, and their CPU time."""
        self._process.send_signal(signal.SIGCONT)
        print(file=self._process.stdin, flush=True)
        took = json.loads(self._process.stdout.readline())
        self._process.send_signal(signal.SIGSTOP)
        return took

    def end(self):
        self._process.kill()
        self._process.wait()


def compare(name, directory, rounds, pause, scalars=10):
    """The median passes over the machine's stalls. It hides nothing of ours: a turn has all of the SDK's chores."""
    ratios, cpu_shares, bare = [], [], []
    for _ in range(PAIRS):
        # Each pair of processes has its own luck.
        loops = [Loop(directory, with_sdk, rounds, pause, scalars) for with_sdk in (0, 1)]
        for order in ((0, 1), (1, 0)) * 3:
            turns = {with_sdk: loops[with_sdk].turn() for with_sdk in order}
            (bare_took, bare_cpu), (took, cpu) = turns[0], turns[1]
            ratios.append(100 * (took / bare_took - 1))
            cpu_shares.append(100 * (cpu - bare_cpu) / bare_took)
            bare.append(bare_took)
        for loop in loops:
            loop.end()
    low, high = stats.quantile_test(ratios).confidence_interval(0.95)
    return {
        f"{name}_pct": statistics.median(ratios),
        f"{name}_low_pct": low,
        f"{name}_high_pct": high,
        f"{name}_cpu_pct": statistics.median(cpu_shares),
        f"{name}_step_ms": 1000 * statistics.median(bare),
    }


def measure():
    with tempfile.TemporaryDirectory() as directory:
        trial = Loop(directory, False, 10_000, 0)
        rounds = round(10_000 * STEP_SECONDS / trial.turn()[0])
        trial.end()
        on_device = compare("step_overhead", directory, rounds // 100, 0.98 * STEP_SECONDS)
        flooded = compare("step_overhead_flood", directory, rounds // 100, 0.98 * STEP_SECONDS, scalars=1000)
        return on_device | flooded | compare("step_overhead_on_cpu", directory, rounds, 0)
