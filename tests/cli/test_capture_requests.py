"""A request for a capture may hold any text."""

import time

import aiohttp
import pytest

from mldiag_cli import Failure
from mldiag_cli.commands.captures import capture_options
from mldiag_client.local import LocalConnection
from mldiag_schema import names
from mldiagnostics import spool
from mldiagnostics.runtime import storage


@pytest.mark.parametrize(("pods", "shown"), [("a\0b", r"'a\x00b'"), ("good, a\udcff", r"'a\udcff'")])
def test_a_name_that_no_pod_can_have_is_refused_and_shown(pods, shown):
    with pytest.raises(Failure) as failure:
        capture_options("2s", pods=pods)
    assert str(failure.value).startswith(f"{shown} is not a pod's name")


async def test_the_local_server_names_what_it_cannot_read(tmp_path, monkeypatch):
    monkeypatch.setenv("MLDIAG_HOME", str(tmp_path))
    folder = spool.make_directory(storage.local_runs() / "job-1")
    spool.write_json(folder / "run.json", {"workload": "job", "created": time.time() - 60})
    async with LocalConnection.opened() as connection:
        await connection.run("job")
        server = spool.read_json(tmp_path / "private" / "server.json")
        url, headers = (
            server["url"] + connection.path("job", "captures", "s"),
            {names.TOKEN_HEADER: server["token"]},
        )
        for body, cause in [
            (rb'{"pods": ["\udcff"]}', r"pods.0 cannot be '\udcff'"),
            (b'{"pods": ["%s"]}' % (b"a" * 5000), "at most 253 characters"),
            (b"\xff", "can't decode"),
            (b"{", "Expecting property name"),
        ]:
            async with aiohttp.request("POST", url, data=body, headers=headers) as response:
                assert (response.status, cause in await response.text()) == (400, True), await response.text()
