"""The server's own lateness is never evidence against a host. On virtual time."""

import contextlib

import pytest

from mldiag_server.runs.service import RunService
from mldiag_server.store.database import Database, StoreError
from mldiag_server.store.volume import Volume
from tests.support.outages import away
from tests.support.simulation import training


@pytest.mark.parametrize("cause", ["the hosts", "a late tick", "a failed commit"])
async def test_hosts_that_were_not_heard_are_blamed_only_if_the_server_was_listening(
    tmp_path, monkeypatch, cause
):
    job = await training()
    service = RunService(Database(f"sqlite:///{tmp_path}/db"), Volume(tmp_path / "volume", 0))
    await service.open()
    with monkeypatch.context() as patch:
        patch.setattr("mldiag_server.runs.service.RunState", lambda *_: job.run)
        await service.load(job.run.record)
    job.look = lambda: None  # the service does that now
    job.stop()  # as it seems from the only batch that gets through
    for host in job.hosts[1:]:
        host.reachable = False
    with away(service) if cause == "a failed commit" else contextlib.nullcontext():
        for _ in range(20):
            await job.pass_time(5)
            service.update(job.run, warnings=[str(job.now)])
            with contextlib.suppress(StoreError):
                await service.commit(job.run)
            await service.tick(job.now, late=cause == "a late tick")
    await service.close()
    assert bool(job.incidents) == (cause == "the hosts")
