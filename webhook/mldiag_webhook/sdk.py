"""What `inject-sdk` adds to a pod: the SDK on a volume, and that volume on the trainer's PYTHONPATH.

A container's PYTHONPATH replaces its image's, which a webhook cannot see. So an init container of the
trainer's own image saves that value in a file, and the SDK's start-up hook puts it back.

That image may hold no program that we know, so the reader runs our image's shell from the volume,
with its own loader and libraries. An init container that cannot start fails the pod. Hence:

- The shell is copied by a script from here, before any of our Python runs. That works with any
  release's sidecar image, and whatever then happens to the installer.
- The volume is in memory, where a full disk or a `noexec` mount of the node cannot affect it.
- Nothing of the trainer's image is loaded, and both scripts end with `exit 0`.
"""

from __future__ import annotations

from mldiag_kube import containers
from mldiag_kube.client import Object
from mldiag_schema import names
from mldiag_webhook.pod_parts import SHARED_PATH, literal, our_container
from mldiag_webhook.settings import SidecarTemplate

VOLUME = {"name": "mldiag-sdk", "emptyDir": {"medium": "Memory"}}
_SDK, _SHELL = f"{SHARED_PATH}/sdk", f"{SHARED_PATH}/shell"
MOUNT = {"name": VOLUME["name"], "mountPath": _SDK, "subPath": "sdk"}
# Our own containers have the whole of this volume where the trainer has the shared one.
_WHOLE = {"name": VOLUME["name"], "mountPath": SHARED_PATH}
# A library that the image preloads may need a newer libc than our shell's.
_NO_PRELOAD = {"name": VOLUME["name"], "mountPath": "/etc/ld.so.preload", "subPath": "shell/no-preload"}

_INSTALL = f"""\
mkdir -p '{_SHELL}'; cd '{_SHELL}' || exit 0
cp -fL /bin/sh $(ldd /bin/sh | grep -o '/[^ ]*') .; cp -f ld* loader; touch no-preload
python -m mldiag_sidecar.install_sdk
mkdir -p ../sdk/pythonpath
test -e ../sdk/sitecustomize.py ||
  cp /opt/mldiag/lib/*/site-packages/mldiag_sidecar/startup_hook.py ../sdk/sitecustomize.py
exit 0
"""
# Images set these to have their libraries loaded into every program, and GPUs given to every container.
_NEUTRAL = {"LD_PRELOAD": "", "LD_AUDIT": "", "NVIDIA_VISIBLE_DEVICES": "void"}


def init_containers(trainers: list[Object], template: SidecarTemplate, resources: Object) -> list[Object]:
    installer = our_container(names.SDK_INSTALLER, template, resources, _WHOLE)
    installer |= {
        "command": ["sh", "-c", literal(_INSTALL)],
        "env": [{"name": "MLDIAG_DIR", "value": SHARED_PATH}],
    }
    readers = [
        our_container(f"{names.PATH_READER}-{index}", template, resources, _WHOLE, _NO_PRELOAD)
        | _reader(trainer)
        for index, trainer in enumerate(trainers)
        if _stated_path(trainer) is None
    ]
    return [installer, *readers]


def variables(trainer: Object) -> list[Object]:
    """The last definition of a variable wins, and may refer to the one before."""
    stated = _stated_path(trainer)
    if stated is not None:
        return [{"name": "PYTHONPATH", "value": f"{_SDK}:$(PYTHONPATH)" if stated else _SDK}]
    return [
        # The kubelet leaves the reference as it is unless the pod has the variable, as from `envFrom`.
        # In PYTHONPATH itself, such a leftover would stop `make`, as a variable that refers to itself.
        {"name": "MLDIAG_PYTHONPATH", "value": "$(PYTHONPATH)"},
        {"name": "PYTHONPATH", "value": f"{_SDK}:{_saved_path(trainer)}"},
    ]


def _stated_path(trainer: Object) -> str | None:
    """None if only the kubelet can tell whether the container has a PYTHONPATH, or whether it is empty."""
    own = containers.variable(trainer, "PYTHONPATH")
    if own is None or own.get("valueFrom") or own.get("value", "").startswith("$("):
        return None
    return str(own.get("value", ""))


def _saved_path(trainer: Object) -> str:
    return f"{_SDK}/pythonpath/{trainer['name']}"


def _reader(trainer: Object) -> Object:
    """Of the trainer it has only the image: none of its secrets, which other webhooks would act on."""
    script = f"""printf %s "$PYTHONPATH" > '{_saved_path(trainer)}'; exit 0"""
    return {
        "image": trainer.get("image"),
        "imagePullPolicy": trainer.get("imagePullPolicy"),
        "command": [f"{_SHELL}/loader", "--library-path", _SHELL, f"{_SHELL}/sh", "-c", script],
        "workingDir": SHARED_PATH,  # our user may not be able to enter the image's
        "env": [{"name": name, "value": value} for name, value in _NEUTRAL.items()],
    }
