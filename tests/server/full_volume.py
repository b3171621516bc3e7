"""Fills the small volume that its argument names, with no quota in the way. `test_space.py` runs it."""

import asyncio
import contextlib
import shutil
import sys
from pathlib import Path

from mldiag_server.store.space import Space
from tests.support.rig import Rig, batch, until


async def main(volume):
    def free():
        return shutil.disk_usage(volume).free

    async with (
        asyncio.timeout(200),
        Rig(
            f"sqlite:///{volume}/db",
            volume / "profiles",
            space=Space(directory=volume),
            bytes_per_second=1e12,
        ) as rig,
    ):
        empty = free()
        await rig.large_run("run-1", blocks=1500)
        await rig.tick()
        assert (await rig.fill("run-1", 10_000))[-2:] == ["NearlyFull", "Full"]
        assert "volume has no more room" in (await rig.storage())["message"]
        async with rig.uplink("other.run") as (exchange, _):
            assert (await exchange(batch(0, [1])))["offsets"] == {"p": 1}

            with contextlib.suppress(OSError), (volume / "filler").open("wb", buffering=0) as filler:
                while filler.write(bytes(4096)):
                    pass
            assert free() == 0
            rig.service.delete("run-1")
            await until(lambda: free() + (volume / "filler").stat().st_size > 0.8 * empty)
        await rig.service.retention.purge()
        await rig.tick()
        async with rig.uplink("run-2") as (exchange, _):
            assert (await exchange(batch(0, [1])))["offsets"] == {"p": 1}


asyncio.run(main(Path(sys.argv[1])))
