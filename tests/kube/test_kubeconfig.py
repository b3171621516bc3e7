"""We must mean the same cluster as kubectl does."""

import json
import subprocess

import pytest

from mldiag_kube.kubeconfig import NoCluster, NoKubeconfig, load
from mldiag_sandbox import tools


def kubeconfig(path, name, current=True, user=None):
    content = {
        "current-context": name if current else "",
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": name}}],
        "clusters": [{"name": name, "cluster": {"server": f"https://127.0.0.1:9/{name}"}}],
        "users": [{"name": name, "user": user or {"token": name}}],
    }
    path.write_text(json.dumps(content))
    return path


@pytest.mark.parametrize("order", ["a b", "b a", "missing empty unset b a", "a unset"])
async def test_of_several_files_the_same_one_wins_as_for_kubectl(tmp_path, monkeypatch, order):
    for name in ("a", "b", "unset"):
        kubeconfig(tmp_path / name, name, current=name != "unset")
    (tmp_path / "empty").touch()
    monkeypatch.setenv("KUBECONFIG", ":".join(str(tmp_path / name) for name in order.split()))
    theirs = subprocess.check_output(
        [tools.fetch() / "kubectl", "config", "current-context"], text=True
    ).strip()
    configuration, namespace = await load(None, None)
    assert (configuration.host, namespace) == (f"https://127.0.0.1:9/{theirs}", theirs)


@pytest.mark.parametrize("text", ["", "apiVersion: v1\nclusters: null\ncurrent-context: ''\n"])
async def test_a_file_without_a_cluster_counts_as_none(tmp_path, monkeypatch, text):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    (tmp_path / "config").write_text(text)
    with pytest.raises(NoKubeconfig):
        await load(str(tmp_path / "config"), None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"some words", "not a kubeconfig"),
        (b"\xff\x00\x01", "cannot use"),
        (b"clusters: [{name: a}]", "no current context"),
        (b"clusters: [1, 2]\ncurrent-context: a", "cannot use"),
    ],
)
async def test_a_broken_file_is_explained(tmp_path, content, cause):
    (tmp_path / "config").write_bytes(content)
    with pytest.raises(NoCluster, match=cause):
        await load(str(tmp_path / "config"), None)
