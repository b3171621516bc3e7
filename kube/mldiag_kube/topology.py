"""A pod's place in its workload, read from the labels that controllers give it.

Only rank 0's values are stored, so rank 0 must be a pod whose program trains.
"""

from __future__ import annotations

import itertools
from collections.abc import Container
from dataclasses import dataclass

from mldiag_kube import containers
from mldiag_kube.client import Object, annotations_of, labels_of

JOBSET = "jobset.sigs.k8s.io/"
LWS = "leaderworkerset.sigs.k8s.io/"
KUBEFLOW = "training.kubeflow.org/"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
TRAINJOB_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
RAY_CLUSTER = "ray.io/cluster"
RAY_HEAD = "headgroup"
# KubeRay's default for `maxReplicas` is 2**31 - 1. So large a number says nothing of a group's size.
RAY_UNBOUNDED = 100_000


@dataclass(frozen=True)
class _Group:
    """Pods of one template: a replicated job, or a Ray group."""

    role: str
    replicas: int
    hosts: int
    """In each replica."""
    pod_spec: Object


def has_accelerator(pod_spec: Object) -> bool:
    return any(map(containers.accelerator, pod_spec.get("containers") or []))


def number(pod: Object, key: str) -> int | None:
    return _whole(labels_of(pod).get(key) or annotations_of(pod).get(key) or "")


def role(pod: Object) -> str:
    """Pods are compared with others of their role, so a PyTorchJob's master and workers share one."""
    own = labels_of(pod)
    if f"{LWS}name" in own:  # each group is a job of its own
        return f"group-{own.get(f'{LWS}group-index', '0')}"
    if "ray.io/originated-from-cr-name" in own and RAY_CLUSTER not in own:
        return "submitter"
    if is_ray_head(pod):
        return RAY_HEAD
    return own.get(f"{JOBSET}replicatedjob-name") or own.get("ray.io/group") or ""


def is_ray_head(pod: Object) -> bool:
    own = labels_of(pod)
    return own.get("ray.io/node-type") == "head" or own.get("ray.io/group") == RAY_HEAD


def slot(pod: Object) -> str | None:
    """What a replacement of this pod would have in common with it."""
    if (index := number(pod, COMPLETION_INDEX)) is not None:
        return f"{role(pod)}/{number(pod, f'{JOBSET}job-index') or 0}/{index}"
    if (index := number(pod, f"{KUBEFLOW}replica-index")) is not None:
        return f"{_replica_type(pod)}/{index}"
    if RAY_CLUSTER in labels_of(pod):
        replica, host = _ray_indexes(pod)
        return None if replica is None else f"{role(pod)}/{replica}/{host or 0}"
    return labels_of(pod).get("statefulset.kubernetes.io/pod-name")


def generation(pod: Object) -> int:
    return number(pod, f"{JOBSET}restart-attempt") or 0


def layout(chain: list[Object], workload: Object) -> Object:
    """The owner that lists a workload's pods: a TrainJob's JobSet, a RayJob's cluster, or else itself."""
    return next((owner for owner in chain if owner["kind"] in ("JobSet", "RayCluster")), workload)


def rank(pod: Object, layout: Object) -> int | None:
    """The pod's index among all pods of the workload. The completion index repeats in every slice."""
    index = number(pod, COMPLETION_INDEX)
    match layout["kind"]:
        case "JobSet" if "spec" in layout:
            return _rank_among(_jobs(layout), role(pod), number(pod, f"{JOBSET}job-index") or 0, index or 0)
        case "RayCluster":
            return _ray_rank(pod, _ray_groups(layout))
        case "PyTorchJob":
            return _pytorch_rank(pod, layout)
        case "LeaderWorkerSet":
            return number(pod, f"{LWS}worker-index") or 0
        case "Pod":
            return 0
    return index if index is not None else number(pod, "apps.kubernetes.io/pod-index")


def free_ray_rank(pod: Object, cluster: Object, taken: Container[int | None]) -> int:
    """For a pod that KubeRay gave no index: the first of its group's ranks that no other pod has."""
    first = _rank_among(_ray_groups(cluster), role(pod), 0, 0) or 0
    return next(rank for rank in itertools.count(first) if rank not in taken)


def shape(pod: Object, layout: Object) -> tuple[int, int] | None:
    """The number of slices that the pod's program trains on, and of hosts in each."""
    spec = layout.get("spec") or {}
    if layout["kind"] == "Job" and spec:
        return 1, _pods_of(spec)
    if replicas := _pytorch_replicas(layout):
        return 1, sum(replicas.values())
    jobs = _jobs(layout)
    own = next((job for job in jobs if job.role == role(pod)), None)
    if own and own is _pathways_head(jobs):
        own = next((job for job in jobs if has_accelerator(job.pod_spec)), None)
    return (own.replicas, own.hosts) if own else None


def pod_selector(kind: str, name: str) -> str | None:
    """Selects a workload's pods, whether or not they were injected. For a RayJob, those of others too."""
    if kind == "RayJob":
        return RAY_CLUSTER
    key = {
        "JobSet": f"{JOBSET}jobset-name",
        "TrainJob": f"{JOBSET}jobset-name",  # its JobSet has its name
        "PyTorchJob": f"{KUBEFLOW}job-name",
        "Job": "batch.kubernetes.io/job-name",
        "LeaderWorkerSet": f"{LWS}name",
    }.get(kind)
    return f"{key}={name}" if key else None


def _whole(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None


def _number_in_variable(pod: Object, name: str) -> int | None:
    definitions = (containers.variable(container, name) for container in pod["spec"]["containers"])
    return next((_whole(each.get("value", "")) for each in definitions if each), None)


def _rank_among(groups: list[_Group], role: str, replica: int, host: int) -> int | None:
    before = 0
    for group in groups:
        if group.role == role:
            return before + replica * group.hosts + host
        before += group.replicas * group.hosts
    return None


def _pods_of(job_spec: Object) -> int:
    return int(job_spec.get("completions") or job_spec.get("parallelism") or 1)


def _jobs(jobset: Object) -> list[_Group]:
    """Replicated jobs, in the order of their ranks: a Pathways head, those that train, and helpers."""
    spec = jobset.get("spec") or {}
    targets = (spec.get("successPolicy") or {}).get("targetReplicatedJobs") or []
    jobs, initializers = [], set()
    for job in spec.get("replicatedJobs") or []:
        own = job["template"]["spec"]
        jobs.append(_Group(job["name"], job.get("replicas", 1), _pods_of(own), own["template"]["spec"]))
        labels = (job["template"].get("metadata") or {}).get("labels") or {}
        if labels.get(TRAINJOB_STEP, job["name"]).endswith("initializer"):
            initializers.add(job["name"])
    jobs.sort(key=lambda job: job.role not in targets)
    head = _pathways_head(jobs)

    def order(job: _Group) -> tuple[bool, bool, bool, int]:
        idle = not has_accelerator(job.pod_spec)
        return job is not head, job.role in initializers, idle, -job.replicas * job.hosts

    return sorted(jobs, key=order)


def _pathways_head(jobs: list[_Group]) -> _Group | None:
    """Under Pathways one program drives all accelerators, and the pods that have them run only a server."""
    everyone = [(job, container) for job in jobs for container in job.pod_spec["containers"]]
    clients = [job for job, container in everyone if containers.is_pathways_client(container)]
    if not clients and any(containers.is_pathways_server(container) for _, container in everyone):
        # The image, or a ConfigMap, points JAX to the proxy.
        clients = [
            job
            for job, container in everyone
            if not (containers.is_pathways_server(container) or has_accelerator(job.pod_spec))
        ]
    return next(iter(clients), None)


def _replica_type(pod: Object) -> str:
    return labels_of(pod).get(f"{KUBEFLOW}replica-type", "").lower()


def _pytorch_replicas(job: Object) -> dict[str, int]:
    specs = (job.get("spec") or {}).get("pytorchReplicaSpecs") or {}
    return {kind.lower(): spec.get("replicas", 1) for kind, spec in specs.items()}


def _pytorch_rank(pod: Object, job: Object) -> int | None:
    """Each type of replica counts from 0."""
    index = number(pod, f"{KUBEFLOW}replica-index")
    if index is None or _replica_type(pod) == "master":
        return index
    if replicas := _pytorch_replicas(job):
        return replicas.get("master", 0) + index
    return _number_in_variable(
        pod, "RANK"
    )  # the job could not be read; Kubeflow sets this if it has a master


def _ray_groups(cluster: Object) -> list[_Group]:
    """Those with accelerators first. Each keeps room for all the pods that the autoscaler may give it."""
    spec = cluster.get("spec") or {}

    def pod_spec(group: Object) -> Object:
        return (group.get("template") or {}).get("spec") or {}

    groups = [_Group(RAY_HEAD, 1, 1, pod_spec(spec["headGroupSpec"]))] if "headGroupSpec" in spec else []
    for group in spec.get("workerGroupSpecs") or []:
        most = group.get("maxReplicas", RAY_UNBOUNDED)
        grows = spec.get("enableInTreeAutoscaling") and most < RAY_UNBOUNDED
        replicas = most if grows else min(most, max(group.get("replicas", 0), group.get("minReplicas", 0)))
        groups.append(_Group(group["groupName"], replicas, group.get("numOfHosts") or 1, pod_spec(group)))
    return sorted(groups, key=lambda group: not has_accelerator(group.pod_spec))


def _ray_indexes(pod: Object) -> tuple[int | None, int | None]:
    """Its replica in its group, and its host in that replica: from KubeRay, or else GKE's webhook for TPUs."""
    if is_ray_head(pod):
        return 0, 0
    if (replica := number(pod, "ray.io/worker-group-replica-index")) is not None:
        return replica, number(pod, "ray.io/replica-host-index")
    replica = _whole(labels_of(pod).get("replicaIndex", "").rpartition("-")[2])
    return replica, _number_in_variable(pod, "TPU_WORKER_ID")


def _ray_rank(pod: Object, groups: list[_Group]) -> int | None:
    """None for a pod that cannot be told from its peers, or whose rank might be another group's."""
    group = next((group for group in groups if group.role == role(pod)), None)
    if group is None:
        return None
    replica, host = _ray_indexes(pod)
    if replica is None and group.replicas == 1:
        replica = 0
    if group.hosts == 1:
        host = 0
    if replica is None or host is None or (replica >= group.replicas and group is not groups[-1]):
        return None
    return _rank_among(groups, group.role, replica, host)
