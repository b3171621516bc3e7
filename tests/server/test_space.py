"""A namespace that runs out of room harms no other, is warned first, and gets its room back."""

import asyncio
import os
import subprocess
import sys
import time

import pytest

from mldiag_schema import wire
from mldiag_server.store.space import Space
from tests.support.programs import Program
from tests.support.rig import Rig, batch, until

QUOTA = 2**20
POINTS = 2000  # 48,000 bytes


@pytest.fixture
def start(tmp_path):
    return lambda: Rig(f"sqlite:///{tmp_path}/db", tmp_path / "volume", space=Space(QUOTA))


async def test_a_namespace_is_warned_before_its_quota_stops_it_and_others_go_on(start):
    async with start() as rig:
        assert await rig.fill("run-1", POINTS) == ["Fine", "NearlyFull", "Full"]
        (warning,) = (await rig.get())["warnings"]
        assert warning.startswith("Namespace team has used all of its 1.0MiB")
        async with rig.uplink("other.run") as (exchange, welcome):
            assert (welcome["pause"], (await exchange(batch(0, [1])))["offsets"]) == (False, {"p": 1})
        gauges = await (await rig.client.get("/metrics")).text()
        assert 'mldiag_namespace_short_of_room{run_namespace="team"} 2.0' in gauges
        assert 'mldiag_namespace_short_of_room{run_namespace="other"} 0.0' in gauges
        used = (await rig.storage())["used"]
        assert QUOTA <= used < QUOTA + 50_000
    async with start() as rig:
        assert (await rig.storage())["used"] == used
        rig.service.delete("run-1")
        assert await rig.storage() == {"used": 0, "limit": QUOTA, "state": "Fine", "message": ""}


async def test_without_room_diagnosis_goes_on_and_every_point_is_kept_back_stored_or_counted(start):
    async with start() as rig, rig.uplink("run-2") as (exchange, _):
        await rig.fill("run-1", POINTS)
        sample = wire.Sample(time=time.time(), series=[wire.Series(name="duty")], values=[1])
        unaware = batch(0, range(POINTS), samples=[sample])
        unaware.processes[0].pulse = wire.Pulse(time=time.time(), step=7, advances=1, advanced=time.time())
        answer = await exchange(unaware)
        assert (answer["pause"], answer["offsets"]) == (True, {"p": 0})
        assert [rank["step"] for rank in await rig.get("/ranks", run="run-2")] == [7]
        assert await rig.get("/points", run="run-2", name="duty") == []

        for first in range(0, 4 * POINTS, POINTS):  # a sidecar that has been told, and cannot wait
            await exchange(batch(first, range(POINTS)))
        stored = len(await rig.get("/points", run="run-2", name="loss"))
        assert (await rig.get(run="run-2"))["dropped"] == {"no room in the database": 4 * POINTS - stored}
        assert 0 < stored < 4 * POINTS


async def test_a_sidecar_keeps_a_running_programs_points_until_there_is_room(start, tmp_path):
    script = """
        for steps in (range(1), range(1, 3000)):
            for step in steps:
                metrics.record("x", step, step=step)
            metrics.flush()
            input()
    """
    async with start() as rig:
        await rig.fill("old", POINTS)
        run, program = await rig.run(), Program(tmp_path, script)
        async with rig.agent(program.directory, tmp_path / "token") as agent:
            await until(lambda: run.names.recorded)
            print(file=program.process.stdin, flush=True)
            await until(lambda: run.record.step == 2999 and agent.current)
            assert await rig.values("x") == [0]
            rig.service.delete("old")
            offset = next(run.all_processes()).offset
            await until(lambda: next(run.all_processes()).offset > offset)
            print(file=program.process.stdin, flush=True)
            assert await asyncio.to_thread(program.process.wait, 120) == 0
        assert (await rig.values("x"), (await rig.get())["dropped"]) == (list(range(3000)), {})


def test_a_real_volume_is_never_filled_and_deleting_works_even_if_something_else_fills_it(tmp_path):
    """In a process of its own, since SQLite cannot reach another process's mount."""
    if subprocess.run(["unshare", "-rm", "true"]).returncode and "CI" not in os.environ:
        pytest.skip("this machine allows no user namespaces")
    script = 'mount -t tmpfs -o size=64m none "$1" && exec "$0" -m tests.server.full_volume "$1"'
    ended = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, sys.executable, tmp_path], capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
