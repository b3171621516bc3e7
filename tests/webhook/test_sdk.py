"""The commands that `inject-sdk` adds to a pod, run as processes. e2e has them on real kubelets."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mldiag_sandbox.pod_files import expand
from mldiag_sidecar import install_sdk
from tests.support.admission import admit, container, pod

# A program and its child each print what they see.
REPORT = """
import json, os, subprocess, sys
hooks = [getattr(sys, name, 0) for name in ("sitecustomize", "usercustomize")]
print(json.dumps([sys.path, os.environ.get("PYTHONPATH", ""), hooks]), flush=True)
if len(sys.argv) == 1:
    subprocess.run([sys.executable, __file__, "child"], check=True)
"""
COUNT = "import sys; setattr(sys, __name__, getattr(sys, __name__, 0) + 1)"
PREPEND = 'PYTHONPATH="first:$PYTHONPATH" exec "$@"'
OUTSIDE_A_VENV = os.path.realpath(sys._base_executable)


class Kubelet:
    """The volume is a folder, and the image is a set of variables."""

    def __init__(self, root):
        self.root, self.volume = root, root / "volume"
        self.sdk = str(self.volume / "sdk")
        (root / "report.py").write_text(REPORT)

    def run(self, spec, image, *command):
        def relocate(text):
            return text.replace("/var/run/mldiag", str(self.volume))

        own = {}
        for variable in spec["env"] or []:
            own[variable["name"]] = relocate(expand(variable.get("value", ""), own))
        words = command or [relocate(expand(word, own)) for word in spec["command"]]
        if command:
            own.pop("MLDIAG_DIR", None)  # so that the SDK does not start
        path = f"{Path(sys.executable).parent}:{os.defpath}"
        environment = {"PATH": path, "HOME": str(self.root)} | image | own
        return subprocess.run(
            words, env=environment, cwd=self.root, capture_output=True, text=True, check=True
        )

    def prepare(self, trainer, image):
        spec = admit(pod(trainer, annotations={"mldiagnostics.dev/inject-sdk": "true"}))[0]["spec"]
        for init in spec["initContainers"][:-1]:
            self.run(init, image if init["image"] == "theirs" else {})
        return spec["containers"][0]

    def sees(self, spec, image, entry='exec "$@"', python=sys.executable):
        """All but our own entry."""
        done = self.run(spec, image, "sh", "-c", entry, "sh", python, "report.py")
        assert done.stderr == ""
        return [
            (
                [p for p in path if p != self.sdk],
                ":".join(p for p in value.split(":") if p != self.sdk),
                hooks,
            )
            for path, value, hooks in map(json.loads, done.stdout.splitlines())
        ]


@pytest.fixture
def kubelet(tmp_path):
    return Kubelet(tmp_path)


@pytest.mark.parametrize(
    ("in_image", "in_pod"),
    [
        (None, None),
        ("", None),
        ("/app:hooked", None),
        (f"/a b/é$(X)'\\n:.::/app:/app:{os.path.dirname(pytest.__path__[0])}", None),
        ("/app", {"PYTHONPATH": "/pod:hooked"}),
        ("/app", {"PYTHONPATH": ""}),
        ("/app", {"PYTHONPATH": "/pod:$(PYTHONPATH)"}),
        ("/app", {"EMPTY": "", "PYTHONPATH": "$(EMPTY)"}),
    ],
)
def test_a_program_and_its_child_see_the_path_and_the_hook_that_they_would_have(kubelet, in_image, in_pod):
    (kubelet.root / "hooked").mkdir()
    (kubelet.root / "hooked/sitecustomize.py").write_text(COUNT)
    image, trainer = {} if in_image is None else {"PYTHONPATH": in_image}, container("train", env=in_pod)
    injected = kubelet.prepare(trainer, image)
    assert kubelet.sees(injected, image) == kubelet.sees(trainer, image)
    if not in_pod:
        assert kubelet.sees(injected, image, PREPEND) == kubelet.sees(trainer, image, PREPEND)


def test_the_path_is_restored_behind_another_sitecustomize_outside_a_virtual_environment(kubelet):
    for file in ("first/sitecustomize.py", "app/usercustomize.py"):
        (kubelet.root / file).parent.mkdir()
        (kubelet.root / file).write_text(COUNT)
    image, trainer = {"PYTHONPATH": "app"}, container("train")
    seen = kubelet.sees(kubelet.prepare(trainer, image), image, PREPEND, OUTSIDE_A_VENV)
    assert seen == kubelet.sees(trainer, image, PREPEND, OUTSIDE_A_VENV)
    assert seen[0][2] == [1, 1]


def test_the_init_containers_can_run_again_and_finish_what_was_cut_short(kubelet):
    image, trainer = {"PYTHONPATH": "/app"}, container("train")
    kubelet.prepare(trainer, image)
    whole = sorted(kubelet.volume.rglob("*"))
    Path(kubelet.sdk, "mldiagnostics").rename(draft := Path(kubelet.sdk, ".mldiagnostics"))
    shutil.rmtree(draft / "runtime")
    injected = kubelet.prepare(trainer, image)
    assert sorted(kubelet.volume.rglob("*")) == whole
    assert kubelet.sees(injected, image) == kubelet.sees(trainer, image)


def test_the_path_is_kept_when_the_sdk_could_not_be_copied(kubelet, monkeypatch):
    image, trainer = {"PYTHONPATH": "/app"}, container("train")
    injected = kubelet.prepare(trainer, image)
    for name in (*install_sdk.PACKAGES, *install_sdk.HOOKS):
        Path(kubelet.sdk, name).rename(kubelet.volume / name)
    monkeypatch.setattr(install_sdk, "PACKAGES", ["absent"])
    with pytest.raises(ModuleNotFoundError, match="absent is not installed"):
        install_sdk.install(Path(kubelet.sdk))
    assert kubelet.sees(injected, image) == kubelet.sees(trainer, image)


def test_the_installer_never_fails():
    done = subprocess.run(
        [sys.executable, "-m", "mldiag_sidecar.install_sdk"],
        env={"MLDIAG_DIR": "/proc/x"},
        capture_output=True,
    )
    assert (done.returncode, b"not injected" in done.stderr) == (0, True)
