"""Credentials that expire while a command runs. The plugin is a script, and the wall clock is ours."""

import asyncio
import json
import ssl
import subprocess
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from mldiag_cli.ui.server import serving
from mldiag_client.cluster import ClusterConnection
from mldiag_kube import credentials
from mldiag_kube.client import NAMESPACE, ApiError, Kube
from mldiag_kube.kubeconfig import NoCluster, load
from mldiag_operator.certificates import issue
from mldiag_sandbox import tools
from mldiag_schema import names

VERSION = "client.authentication.k8s.io/v1beta1"
SCRIPT = """#!/bin/sh
cd "$(dirname "$0")"
echo "$KUBERNETES_EXEC_INFO" >> calls
cat answer || { echo "Run: gcloud auth login" >&2; exit 3; }
"""


class Plugin:
    def __init__(self, folder):
        self.folder = folder
        (folder / "plugin").write_text(SCRIPT)
        (folder / "plugin").chmod(0o755)

    def gives(self, lasting=None, **status):
        if lasting:
            expiry = datetime.fromtimestamp(time.time() + lasting, UTC)
            status["expirationTimestamp"] = expiry.strftime("%Y-%m-%dT%H:%M:%SZ")
        answer = {"apiVersion": VERSION, "kind": "ExecCredential", "status": status}
        (self.folder / "answer").write_text(json.dumps(answer))

    def fails(self):
        (self.folder / "answer").unlink()

    @property
    def calls(self):
        return [json.loads(line) for line in (self.folder / "calls").read_text().splitlines() if line]

    def kubeconfig(self, user=None, cluster=None, **settings):
        user = user or {"exec": {"apiVersion": VERSION, "command": "./plugin", **settings}}
        content = {
            "current-context": "gke",
            "contexts": [{"name": "gke", "context": {"cluster": "gke", "user": "me"}}],
            "clusters": [{"name": "gke", "cluster": {"server": "https://127.0.0.1:9", **(cluster or {})}}],
            "users": [{"name": "me", "user": user}],
        }
        (self.folder / "config").write_text(json.dumps(content))
        return str(self.folder / "config")


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path)


@pytest.fixture
def skip(monkeypatch):
    """Moves the wall clock alone, as a laptop's sleep does."""
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[-1])
    return lambda seconds: now.append(now[-1] + seconds)


async def header(configuration):
    return await configuration.get_api_key_with_prefix("BearerToken")


def new_pair():
    return issue(None, [], timedelta(days=1), datetime.now(UTC))


@pytest.mark.parametrize(
    ("lasting", "still_good", "renewed"), [(3600, 3500, 3595), (60, 30, 55), (None, 100, 121)]
)
async def test_a_token_is_kept_until_it_expires_and_then_renewed_once(
    plugin, skip, lasting, still_good, renewed
):
    plugin.gives(token="first", lasting=lasting)
    configuration, _ = await load(plugin.kubeconfig(), None)
    plugin.gives(token="second", lasting=9000)
    skip(still_good)
    assert await header(configuration) == "Bearer first"
    skip(renewed - still_good)
    assert await asyncio.gather(*(header(configuration) for _ in range(5))) == ["Bearer second"] * 5
    assert len(plugin.calls) == 2


async def test_a_token_that_is_refused_is_renewed_before_its_time(plugin):
    plugin.gives(token="revoked", lasting=3600)
    configuration, _ = await load(plugin.kubeconfig(), None)
    plugin.gives(token="second")
    assert configuration.refused()
    assert await header(configuration) == "Bearer second"


async def test_a_plugins_client_certificate_is_renewed(plugin, skip):
    first, second = new_pair(), new_pair()
    plugin.gives(clientCertificateData=first.certificate, clientKeyData=first.key, lasting=3600)
    configuration, _ = await load(plugin.kubeconfig(), None)
    assert Path(configuration.cert_file).read_text() == first.certificate
    plugin.gives(clientCertificateData=second.certificate, clientKeyData=second.key)
    skip(3600)
    assert await header(configuration) is None
    assert (Path(configuration.cert_file).read_text(), Path(configuration.key_file).read_text()) == second


async def test_a_token_file_is_read_again_and_its_newline_is_no_part_of_the_token(plugin, skip):
    (file := plugin.folder / "token").write_text("first\n")
    configuration, _ = await load(plugin.kubeconfig({"tokenFile": "token"}), None)
    assert await header(configuration) == "Bearer first"
    file.write_text("")
    skip(credentials.LIFETIME)
    with pytest.raises(NoCluster, match=r"the token file .* is empty"):
        await header(configuration)
    file.write_text("second\n")
    skip(credentials.PAUSE)
    assert await header(configuration) == "Bearer second"


async def test_an_auth_providers_token_is_used(plugin):
    provider = {"name": "oidc", "config": {"id-token": "e30.e30.x"}}  # e30 is {} in base64
    configuration, _ = await load(plugin.kubeconfig({"auth-provider": provider}), None)
    assert await header(configuration) == "Bearer e30.e30.x"


async def test_a_plugin_is_told_what_kubectl_tells_it(plugin):
    (plugin.folder / "ca.pem").write_text(new_pair().certificate)
    extension = {"name": credentials.PLUGIN_EXTENSION, "extension": {"audience": "ours"}}
    cluster = {"certificate-authority": "ca.pem", "tls-server-name": "api", "extensions": [extension]}
    path = plugin.kubeconfig(cluster=cluster, provideClusterInfo=True, interactiveMode="Never")
    plugin.gives(token="any")
    subprocess.run(
        [tools.fetch() / "kubectl", "--kubeconfig", path, "get", "--raw", "/"], capture_output=True
    )
    (theirs,) = plugin.calls
    await load(path, None)
    assert plugin.calls == [theirs, theirs]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (
            {"command": "no-such-plugin", "installHint": "Install\nit."},
            "no-such-plugin is not installed. Install it",
        ),
        ({"command": "echo", "args": ["secret"]}, "it did not print an ExecCredential"),
        (
            {"command": "echo", "args": ['{"status": {}}']},
            "it must give a token, or a certificate with its key",
        ),
    ],
)
async def test_a_plugin_that_gives_nothing_is_named(plugin, settings, cause):
    with pytest.raises(NoCluster) as failure:
        await load(plugin.kubeconfig(**settings), None)
    assert str(failure.value) == f"the credential plugin of context gke failed: {cause}"


async def test_the_dashboard_says_that_a_renewal_failed_and_recovers_after_a_login(plugin, skip):
    seen = []

    async def no_runs(request):
        seen.append(request.headers["Authorization"])
        return web.json_response({"items": [], "metadata": {}})

    (app := web.Application()).router.add_get("/{path:.*}", no_runs)
    plugin.gives(token="first", lasting=3600)
    async with TestServer(app) as api, aiohttp.ClientSession() as browser:
        kube = await Kube.connect(plugin.kubeconfig(cluster={"server": str(api.make_url(""))}))
        async with serving(ClusterConnection(kube, "team"), 0) as url:

            async def runs():
                async with browser.get(f"{url}api/runs") as response:
                    return response.status, await response.text()

            assert await runs() == (200, "[]")
            plugin.fails()
            skip(3600)
            for status, text in (await runs(), await runs()):
                assert status == 502
                assert text.startswith("the credential plugin of context gke failed: ./plugin ended with 3.")
                assert text.endswith("Run: gcloud auth login. Log in to the cluster again")
            plugin.gives(token="second", lasting=3600)
            skip(credentials.PAUSE)
            assert await runs() == (200, "[]")
        await kube.close()
    assert (seen, len(plugin.calls)) == (["Bearer first", "Bearer second"], 3)


async def test_a_request_that_the_real_api_server_refuses_is_repeated_with_a_new_token(plugin, cluster):
    plugin.gives(token="revoked", lasting=3600)
    server = json.loads(Path(cluster.environment["KUBECONFIG"]).read_text())["clusters"][0]["cluster"]
    kube = await Kube.connect(plugin.kubeconfig(cluster=server))
    with pytest.raises(ApiError, match="Unauthorized"):
        await kube.get(NAMESPACE, None, "default")
    plugin.gives(token=cluster.token, lasting=3600)
    assert await kube.get(NAMESPACE, None, "default")
    await kube.close()
    assert len(plugin.calls) == 3


async def test_a_renewed_certificate_is_the_one_that_the_server_sees(plugin, skip):
    first, second, tls = new_pair(), new_pair(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_verify_locations(cadata=first.certificate + second.certificate)
    (plugin.folder / "server.pem").write_text("".join(new_pair()))
    tls.load_cert_chain(plugin.folder / "server.pem")
    tls.verify_mode = ssl.CERT_REQUIRED

    async def certificate(request):
        seen = request.get_extra_info("ssl_object").getpeercert(binary_form=True)
        return web.json_response(ssl.DER_cert_to_PEM_cert(seen))

    (app := web.Application()).router.add_get("/", certificate)
    await (api := TestServer(app, scheme="https")).start_server(ssl=tls)
    plugin.gives(clientCertificateData=first.certificate, clientKeyData=first.key, lasting=3600)
    server = {"server": str(api.make_url("")), "insecure-skip-tls-verify": True}
    kube = await Kube.connect(plugin.kubeconfig(cluster=server))
    assert await kube.request("GET", "/") == first.certificate
    plugin.gives(clientCertificateData=second.certificate, clientKeyData=second.key)
    skip(3600)
    assert await kube.request("GET", "/") == second.certificate
    await kube.close()
    await api.close()


@pytest.mark.parametrize("may_mint", [True, False])
async def test_the_operator_is_not_sent_a_token_that_has_run_out(plugin, skip, may_mint):
    """A viewer's own token expires, and a minted one dies with its account."""
    valid = "first"

    async def mint(_request):
        return web.json_response({"status": {"token": valid}}, status=201 if may_mint else 403)

    async def operator(request):
        return web.Response(status=200 if request.headers[names.TOKEN_HEADER] == valid else 401)

    (app := web.Application()).add_routes([web.post("/{path:.*}", mint), web.get("/{path:.*}", operator)])
    plugin.gives(token=valid, lasting=60)
    async with TestServer(app) as api:
        kube = await Kube.connect(plugin.kubeconfig(cluster={"server": str(api.make_url(""))}))
        (connection := ClusterConnection(kube, "team")).server = "mldiagnostics/mldiag-operator"

        async def status():
            async with connection.request("/runs", {}) as response:
                return response.status

        assert await status() == 200
        plugin.gives(token=(valid := "second"), lasting=3600)
        skip(60)
        assert await status() == 200
        await kube.close()
