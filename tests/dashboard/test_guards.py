"""Who and what the dashboard's server refuses."""

import os
import random
import socket
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from gcp_storage_emulator.server import create_server
from google.cloud import storage

from mldiag_cli.ui import guard
from mldiag_sandbox.processes import free_ports
from mldiag_server.api.bucket import readable
from tests.support.seeded import Seeded
from tests.support.waiting import eventually

XPROF = "data/plugin/profile/"
PREFIXES = {"team": ["gs://bucket/team"], "other": ["gs://bucket/other"]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Seeded(tmp_path_factory.mktemp("guards"), PREFIXES) as seeded:
        seeded.add_session(seeded.add_run("ours"), "own", {"host": b"ours"})
        seeded.add_session(seeded.add_run("theirs", namespace="other"), "secret", {"host": b"theirs"})
        yield seeded


def opened(server, run, session):
    url = f"{server.url}api/runs/{run}/xprof/{session}"
    assert server.http.post(url).ok
    return eventually(lambda: (opening := server.http.get(url).json())["state"] != "Fetching" and opening)


def xprof_processes():
    own = (each for each in psutil.Process().children() if "mldiag_cli.ui.xprof_process" in _command(each))
    return sorted(own, key=psutil.Process.create_time)


def _command(process):
    return process.as_dict(["cmdline"])["cmdline"] or []


@pytest.mark.parametrize("path", ["api/runs", "static/app.js", XPROF + "runs"])
@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.example"},
        {"Origin": "https://site.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_other_sites_are_refused(server, path, headers):
    assert server.http.get(server.url + path, headers=headers).status_code == 403
    assert (
        server.http.post(server.url + "api/runs/ours/captures", json={}, headers=headers).status_code == 403
    )


def test_another_site_may_link_to_the_page_but_not_frame_it(server):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    page = server.http.get(server.url, headers=link)
    assert page.ok and "default-src 'self'" in page.headers["Content-Security-Policy"]
    assert server.http.get(server.url + "api/runs", headers=link).status_code == 403
    assert server.http.get(server.url, headers=link | {"Sec-Fetch-Dest": "iframe"}).status_code == 403
    shared = server.http.get(server.url + XPROF + "data?run=ours/own", headers=link, allow_redirects=False)
    assert shared.headers["Location"] == "/#/team/runs/ours/xprof/own"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can open a socket as another user")
def test_another_user_of_the_machine_is_refused(server):
    port = urlsplit(server.url).port
    assert guard.knows_users(port)

    def status(user):
        os.seteuid(user)
        try:
            client = socket.socket()
        finally:
            os.seteuid(0)
        with client:
            client.connect(("127.0.0.1", port))
            client.sendall(b"GET /api/runs HTTP/1.1\r\nHost: localhost\r\n\r\n")
            return int(client.recv(100).split()[1])

    assert (status(0), status(65534)) == (200, 403)


def test_no_route_serves_another_namespace(server):
    assert opened(server, "ours", "own")["state"] == "Ready"
    assert [run["name"] for run in server.http.get(server.url + "api/runs?namespace=other").json()] == [
        "ours"
    ]
    theirs = server.service.volume.folder(server.service.find("other", "theirs"), "secret")
    for path in [
        "api/runs/theirs",
        "api/runs/..%2F..%2Fother%2Fruns%2Ftheirs",
        "v1/namespaces/other/runs",
        f"{XPROF}runs?session_path={theirs}",
        f"{XPROF}runs?run%5Fpath={theirs.parent}",
        f"{XPROF}runs%3Fsession_path={theirs}",
        f"{XPROF}run_tools?run={theirs}",
        f"{XPROF}capture_profile",
        f"{XPROF}capture_profile/",
    ]:
        assert server.http.get(server.url + path).status_code in (400, 403, 404), path
    assert not server.http.post(server.url + "api/runs/theirs/xprof/secret").ok
    assert server.http.get(server.url + XPROF + "runs").json() == ["ours/own"]


def test_a_location_from_a_sidecar_opens_neither_a_foreign_prefix_nor_the_users_disk(server, tmp_path):
    (tmp_path / "host.xplane.pb").write_bytes(b"private")
    run = server.call(server.service.load(server.service.record("team-ours")))
    server.add_session(run, "bucket", {"host": b"private"}, location="gs://bucket/other/run")
    server.add_session(run, "weights", {"host": b"private"}, location="gs://bucket/team/checkpoints")
    server.add_session(run, "disk", {"host": b"private"}, location=str(tmp_path))
    assert "may not read gs://bucket/other/run" in opened(server, "ours", "bucket")["message"]
    assert "reads only profiles" in opened(server, "ours", "weights")["message"]
    assert "which the workload had mounted" in opened(server, "ours", "disk")["message"]


def test_xprof_gets_only_the_files_of_its_own_format(server):
    run = server.call(server.service.load(server.service.record("team-ours")))
    server.add_session(run, "other-format", {"host": b"{}"}, suffix=".trace.json")
    assert "has no .xplane.pb files" in server.http.post(server.url + "api/runs/ours/xprof/other-format").text


def test_an_allowed_prefix_is_streamed_and_a_missing_object_is_explained(tmp_path, monkeypatch):
    (port,), content = free_ports(1), random.Random(0).randbytes(3 * 2**20 + 7)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
    emulator = create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
    with emulator, Seeded(tmp_path, PREFIXES) as server:
        storage.Client(project=None).bucket("bucket").blob(
            "team/plugins/profile/kept/host.xplane.pb"
        ).upload_from_string(content)
        run = server.add_run("stored")
        for session in ("kept", "lost"):
            server.add_session(
                run, session, {"host": content}, location=f"gs://bucket/team/plugins/profile/{session}"
            )
        assert opened(server, "stored", "kept")["state"] == "Ready"
        (copy,) = Path(xprof_processes()[-1].cwd()).rglob("*.xplane.pb")
        assert copy.read_bytes() == content
        assert (
            "the operator cannot read gs://bucket/team/plugins/profile/lost"
            in opened(server, "stored", "lost")["message"]
        )


@pytest.mark.parametrize("prefix", ["gs://bucket/team", "gs://bucket/team/"])
def test_a_prefix_ends_at_a_path_boundary(prefix):
    assert readable("gs://bucket/team/run/f", [prefix])
    for url in ("gs://bucket/team-b/f", "gs://bucket/team/../b/f", "gs://bucket/team//f", "gs://bucket/f"):
        assert not readable(url, [prefix])
    assert not readable("gs://bucket-b/f", ["gs://bucket"])


def test_xprof_has_no_port_and_comes_back_after_it_dies(server):
    assert opened(server, "ours", "own")["state"] == "Ready"
    (process,) = xprof_processes()
    assert process.net_connections("inet") == []
    process.kill()
    eventually(lambda: server.http.get(server.url + XPROF + "runs").text == '["ours/own"]')


@pytest.mark.parametrize(
    "form, words",
    [({"duration": "6m"}, "1ms to 5m"), ({"ranks": "one"}, "0,4-7"), ({"session": "../x"}, "session's name")],
)
def test_a_bad_capture_form_is_explained(server, form, words):
    response = server.http.post(server.url + "api/runs/ours/captures", json=form)
    assert response.status_code == 400 and words in response.text
