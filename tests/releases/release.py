"""A Python that runs the code of an earlier release, and the processes that the tests start with it."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sysconfig
import tarfile
import venv
from pathlib import Path

import psutil

from tests.support.rig import until

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.gz"))
SERVER = """
import asyncio, json, pathlib, sys
from tests.support.rig import Rig

async def serve(database, volume, spool, token):
    async with Rig(database, pathlib.Path(volume)) as rig:
        await rig.run()
        print(json.dumps(rig.settings(spool, pathlib.Path(token)).variables()), flush=True)
        await asyncio.to_thread(sys.stdin.read)

asyncio.run(serve(*sys.argv[1:]))
"""


class Release:
    """A virtual environment of its own, so that child processes run the release's code too."""

    def __init__(self, archive, directory):
        self.source, environment = directory / "source", directory / "venv"
        with tarfile.open(archive) as files:
            files.extractall(self.source, filter="data")
            self.commit = files.pax_headers["comment"]
        venv.create(environment, symlinks=True)
        self.python = str(environment / "bin/python")
        # Today's libraries come last. Python reads no .pth file there, so today's checkout stays out of reach.
        paths = [*self.source.iterdir(), sysconfig.get_path("purelib")]
        (site_packages,) = environment.glob("lib/*/site-packages")
        (site_packages / "release.pth").write_text("".join(f"{path}\n" for path in paths))

    @contextlib.asynccontextmanager
    async def server(self, database, volume, spool, token):
        """The release's server, in its own `Rig`. Gives the variables of a sidecar that reports to it."""
        command, pipe = [self.python, "-c", SERVER, database, volume, spool, token], subprocess.PIPE
        with subprocess.Popen(command, cwd=self.source, stdin=pipe, stdout=pipe) as process:
            yield json.loads(await asyncio.to_thread(process.stdout.readline))
        assert process.returncode == 0


@contextlib.asynccontextmanager
async def sidecar(python, variables):
    """A sidecar as its container runs it. At the end of the block it delivers what is left, and exits."""
    supervisor = psutil.Popen([python, "-m", "mldiag_sidecar"], env=os.environ | variables)
    agent = [python, "-m", "mldiag_sidecar.agent"]
    try:
        await until(lambda: agent in [child.cmdline() for child in supervisor.children()])
        yield
    finally:
        supervisor.send_signal(signal.SIGTERM)
        code = await asyncio.to_thread(supervisor.wait)
    assert code == 0
