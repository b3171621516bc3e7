"""What a pod's containers are for: which have accelerators, and which train."""

from __future__ import annotations

import re
from dataclasses import dataclass

from mldiag_kube.client import Object, annotations_of

DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


def _words(*choices: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z0-9])({'|'.join(choices)})(?![a-z])")


# By the names of device plugins' resources. The SDK can read only the first two kinds.
_ACCELERATORS = {
    "tpu": re.compile(r"google\.com/tpu|cloud-tpus\.google\.com/.*"),
    "gpu": re.compile(
        r"nvidia\.com/(gpu|mig-).*|amd\.com/gpu|deviceclass\.resource\.kubernetes\.io/.*(gpu|mig).*"
    ),
    "other": re.compile(
        r"habana\.ai/gaudi|aws\.amazon\.com/neuron.*|gpu\.intel\.com/(i915|xe)|amd\.com/.px_nps.*"
    ),
}
# A pod shows only the names of its DRA claims, and network cards are claimed in the same way.
_NETWORK = _words("rdma", "mrdma", "nics?", "net", "network", "dranet", "sriov", "efa", "roce")

# Programs that run beside a trainer and never are one, by their container's or their image's name.
_NEVER_TRAINS = re.compile(
    r"(istio|linkerd|envoy|oauth2|kube-rbac|queue|cloud-?sql|alloydb-auth|gce|pathways)[-_]proxy"
    r"|istio-proxyv2|proxyv2|envoy(-sidecar)?|consul-dataplane|kuma-(sidecar|dp)|daprd"
    r"|(gke-)?gcsfuse(-sidecar)?|gcs-fuse-csi-driver-sidecar-mounter|vault(-agent)?"
    r"|fluent-?bit|fluentd|filebeat|promtail|otc-container|opentelemetry-collector(-contrib)?"
    r"|(dcgm|node)-exporter|tcpxo?-daemon|pathways-rm"
)
# These words only suggest a helper, so they count for nothing against an accelerator.
_HELPER_WORDS = _words(
    *("proxy", "sidecar", "agent", "daemon", "exporter", "collector", "monitor", "metrics", "autoscaler"),
    *("logs?", "logger", "logging", "shipper", "uploader", "sync", "tensorboard", "nginx", "redis", "vector"),
)
# Kubeflow names a trainer's container `pytorch`, `jax` or `node`, and XPK `jax-tpu`.
_TRAINER_NAMES = _words(
    "(pre)?train(er|ing)?", "(py)?torch", "jax", "^node$", "^main$", "^ray-(head|worker)$"
)
_MAY_START_PYTHON = re.compile(r"python|\.py\b|\.sh\b|torchrun|deepspeed|accelerate|mpirun|\b(uv|ray)\b")
_TRAINING = re.compile(r"train|torch|jax|maxtext|deepspeed|accelerate|mldiagnostics")
_PGLE = re.compile(r"jax_enable_pgle\b(?!\W*(0|false|f|no|n|off)\b)", re.IGNORECASE)
_PATHWAYS_CLIENT = re.compile(r"JAX_PLATFORMS=\S*proxy|JAX_BACKEND_TARGET=")


@dataclass(frozen=True)
class Trainers:
    containers: list[Object]
    guessed: bool = False


def accelerator(container: Object) -> str | None:
    """`tpu`, `gpu`, or `other`, which includes a DRA claim."""
    given = container.get("resources") or {}
    amounts = {**(given.get("requests") or {}), **(given.get("limits") or {})}
    asked = [resource for resource, amount in amounts.items() if str(amount) != "0"]
    for kind, pattern in _ACCELERATORS.items():
        if any(map(pattern.fullmatch, asked)):
            return kind
    claims = (claim.get("request") or claim["name"] for claim in given.get("claims") or [])
    return "other" if any(not _NETWORK.search(claim) for claim in claims) else None


def variable(container: Object, name: str) -> Object | None:
    """Its last definition, which is the one that counts."""
    return next((each for each in reversed(container.get("env") or []) if each["name"] == name), None)


def never_trains(container: Object) -> bool:
    image = re.split("[:@]", container.get("image", "").rpartition("/")[2])[0]
    return any(_NEVER_TRAINS.fullmatch(name) for name in (container["name"], image))


def is_pathways_client(container: Object) -> bool:
    """Whether its JAX drives the accelerators of other pods."""
    return bool(_PATHWAYS_CLIENT.search(f"{_command(container)} {_settings(container)}"))


def enables_pgle(container: Object) -> bool:
    """As far as its manifest tells. JAX then takes profiles unasked, which a capture would collide with."""
    return bool(_PGLE.search(f"{_command(container)} {_settings(container)}"))


def is_pathways_server(container: Object) -> bool:
    names = ("pathways-worker", "pathways-rm", "pathways-proxy")
    return container["name"] in names or "--resource_manager_address" in _command(container)


def trainers(pod: Object) -> Trainers:
    """For a pod whose user has not named them. There are none in a pod that holds only proxies."""
    candidates = [container for container in pod["spec"]["containers"] if not never_trains(container)]
    default = annotations_of(pod).get(DEFAULT_CONTAINER)
    if known := (
        [container for container in candidates if accelerator(container) or is_pathways_client(container)]
        or [container for container in candidates if container["name"] == default]
    ):
        return Trainers(known)
    return Trainers(_guess(candidates), guessed=True) if len(candidates) > 1 else Trainers(candidates)


def _guess(candidates: list[Object]) -> list[Object]:
    """All that show the best sign of training, or else the first that could train."""
    likely = [each for each in candidates if not _HELPER_WORDS.search(each["name"])] or candidates
    # Without a command, a container runs its image's entry point, which may be anything.
    able = [each for each in likely if not each.get("command") or _MAY_START_PYTHON.search(_command(each))]
    return (
        [each for each in likely if _TRAINER_NAMES.search(each["name"])]
        or [each for each in able if _TRAINING.search(_description(each))]
        or (able or likely)[:1]
    )


def _command(container: Object) -> str:
    return " ".join([*(container.get("command") or []), *(container.get("args") or [])])


def _settings(container: Object) -> str:
    return " ".join(f"{each['name']}={each.get('value', '')}" for each in container.get("env") or [])


def _description(container: Object) -> str:
    image = container.get("image", "").rpartition("/")[2]
    variables = " ".join(each["name"] for each in container.get("env") or [])
    return f"{image} {_command(container)} {variables}".lower()
