"""Who gets through the API server to the operator: real Helm, a real API server, and users with certificates.

No pod runs here, so a request that is let through finds no endpoints, and so no Service.
"""

import asyncio
import json
import shutil
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from mldiag_client import MldiagError
from mldiag_client.cluster import ClusterConnection
from mldiag_kube.client import Kube
from mldiag_sandbox import chart, tools
from mldiag_sandbox.control_plane import ControlPlane
from tests.support.waiting import eventually

LET_THROUGH = 'services "mldiag-operator" not found'
PEM = serialization.Encoding.PEM


class Plane(ControlPlane):
    """It trusts each user's own certificate, which names a group after them."""

    def __init__(self, folder, *users):
        self.folder, self.children = folder, []
        super().__init__(tools.fetch(), folder, folder, self.children)
        (folder / "users.crt").write_bytes(b"".join(map(self._certify, users)))

    def _certify(self, user):
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        name = x509.Name.from_rfc4514_string(f"CN={user},O={user}s")
        valid = (now - timedelta(1), now + timedelta(1))
        certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid).sign(
            key, hashes.SHA256()
        )
        private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (self.folder / f"{user}.pem").write_bytes(certificate.public_bytes(PEM) + private)
        return certificate.public_bytes(PEM)

    async def _run(self, program, *arguments):
        trust = [f"--client-ca-file={self.folder / 'users.crt'}"] if program == "kube-apiserver" else []
        return await super()._run(program, *arguments, *trust)

    def tool(self, name, *arguments):
        command = [tools.fetch() / name, f"--kubeconfig={self.kubeconfig}", *arguments]
        done = subprocess.run(
            command, env={"HOME": str(self.folder)}, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def install(self, *values, source=None):
        flags = [f"--set={value}" for value in ("image.registry=example.com", *values)]
        where = ("-n", "ours", "--create-namespace")
        return self.tool(
            "helm", "upgrade", "--install", "mldiag", source or chart.directory(), *where, *flags
        )

    def bound(self):
        bindings = json.loads(self.tool("kubectl", "get", "rolebindings", "-n", "ours", "-o", "json"))[
            "items"
        ]
        proxying = (each for each in bindings if each["roleRef"]["name"] == "mldiag-proxy")
        return {subject["name"] for each in proxying for subject in each.get("subjects", [])}

    def outcome(self, user):
        config, pem = json.loads(self.kubeconfig.read_text()), str(self.folder / f"{user}.pem")
        config["users"][0]["user"] = {"client-certificate": pem, "client-key": pem}
        (path := self.folder / f"{user}.kubeconfig").write_text(json.dumps(config))

        async def ask():
            kube = await Kube.connect(str(path))
            connection = ClusterConnection(kube, "default")
            connection.server = "ours/mldiag-operator"
            if user != "editor":  # as with GKE's logins, which the operator can check
                kube.bearer_token = lambda: asyncio.sleep(0, "their own")
            try:
                with pytest.raises(MldiagError) as failure:
                    await connection.runs()
            finally:
                await kube.close()
            return str(failure.value)

        return asyncio.run(ask())


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    plane = Plane(tmp_path_factory.mktemp("plane"), "editor", "viewer")
    with asyncio.Runner() as runner:
        try:
            kube = runner.run(plane.start())
            runner.run(plane.start_controllers(kube))
            runner.run(kube.close())
            for user, role in {"editor": "edit", "viewer": "view"}.items():
                plane.tool(
                    "kubectl", "create", "rolebinding", user, f"--clusterrole={role}", f"--user={user}"
                )
            yield plane
        finally:
            for child in plane.children:
                runner.run(child.stop(0))


@pytest.fixture
def plane(running):
    yield running
    running.tool("helm", "uninstall", "mldiag", "-n", "ours")


def first_release(folder):
    """As far as access goes: one binding, which is for everyone unless it is set."""
    source = shutil.copytree(chart.directory(), folder / "chart")
    template, values = source / "templates" / "proxy-access.yaml", source / "values.yaml"
    template.write_text(template.read_text().rpartition("---")[0])
    values.write_text(values.read_text().replace("Subjects: null", "Subjects: ['system:authenticated']"))
    return source


def test_a_new_install_lets_editors_through_and_viewers_once_their_group_is_named(plane):
    notes = plane.install("sidecar.cpu=200")
    assert "Viewers can once their group\nis in access.proxySubjects, which has nobody" in notes
    assert "WARNING: sidecar.cpu is read as 200 whole cores" in notes
    assert plane.bound() == {"system:serviceaccounts"}
    eventually(lambda: LET_THROUGH in plane.outcome("editor"))
    assert "put their group in the chart's access.proxySubjects" in plane.outcome("viewer")

    plane.install("access.proxySubjects={viewers}", "watchNamespaces={default}")
    assert plane.bound() == {"viewers", "mldiag-reader"}
    eventually(lambda: LET_THROUGH in plane.outcome("viewer"))
    assert LET_THROUGH in plane.outcome("editor")


def test_an_upgrade_keeps_everyone_bound_until_it_is_told_otherwise(plane, tmp_path):
    plane.install(source=first_release(tmp_path))
    assert "WARNING: system:authenticated" in plane.install()
    assert plane.bound() == {"system:authenticated", "system:serviceaccounts"}
    plane.install("access.proxySubjects={}")
    assert plane.bound() == {"system:serviceaccounts"}


def test_an_upgrade_lets_nobody_in_who_was_kept_out(plane, tmp_path):
    plane.install("access.proxySubjects={chosen}", source=first_release(tmp_path))
    assert "access.proxyForEditors=true" in plane.install()
    assert plane.bound() == {"chosen"}
