"""The parts that all our containers have in common."""

from __future__ import annotations

from mldiag_kube.client import Object
from mldiag_webhook.settings import SidecarTemplate

SHARED_VOLUME, SHARED_PATH = "mldiag-shared", "/var/run/mldiag"
# A mount at this path keeps the workload's own Kubernetes token out of our containers.
TOKEN_VOLUME, TOKEN_PATH = "mldiag-token", "/var/run/secrets/kubernetes.io/serviceaccount"

SECURITY_CONTEXT = {
    "runAsNonRoot": True,
    "runAsUser": 65532,
    "runAsGroup": 65532,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def our_container(name: str, template: SidecarTemplate, resources: Object, *mounts: Object) -> Object:
    return {
        "name": name,
        "image": template.image,
        "imagePullPolicy": template.image_pull_policy,
        "resources": resources,
        "securityContext": SECURITY_CONTEXT,
        "volumeMounts": [*mounts, {"name": TOKEN_VOLUME, "mountPath": TOKEN_PATH, "readOnly": True}],
    }


def literal(text: str) -> str:
    """Kubernetes would expand `$(NAME)` in a variable's value or a command."""
    return text.replace("$", "$$")
