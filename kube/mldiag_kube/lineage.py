"""From a pod to its workload: who owns it, whether it is labelled, and what its run is called."""

from __future__ import annotations

import hashlib
import itertools
from dataclasses import dataclass

from async_lru import alru_cache

from mldiag_kube.client import (
    JOB,
    JOBSET,
    LEADER_WORKER_SET,
    MLRUN,
    NAMESPACE,
    POD,
    PYTORCH_JOB,
    RAY_JOB,
    TRAIN_JOB,
    Kind,
    Kube,
    Object,
    annotations_of,
    ignoring,
    labels_of,
)
from mldiag_schema import names, workload_options
from mldiag_schema.workload_options import flag

# A labelled namespace also holds Jobs and Pods that have nothing to do with training.
TRAINING_KINDS = (JOBSET, LEADER_WORKER_SET, RAY_JOB, TRAIN_JOB, PYTORCH_JOB)
# The chart grants `get` on each. An owner of any other kind is known only by its reference.
READABLE = {
    kind.name: kind
    for kind in (
        *TRAINING_KINDS,
        JOB,
        POD,
        Kind("ray.io/v1", "RayCluster"),
        Kind("batch/v1", "CronJob"),
        Kind("apps/v1", "StatefulSet"),
        Kind("apps/v1", "ReplicaSet"),
        Kind("apps/v1", "Deployment"),
    )
}
MAX_DEPTH = 6


def readable(reference: Object) -> Kind | None:
    """Other API groups have kinds with the same names, such as Volcano's Job."""
    kind = READABLE.get(reference["kind"])
    group = reference["apiVersion"].rpartition("/")[0]
    return kind if kind and kind.api_version.rpartition("/")[0] == group else None


def run_name(workload: str, uid: str) -> str:
    """Short enough to be a label's value."""
    return f"{workload[:57].rstrip('-.')}-{hashlib.sha256(uid.encode()).hexdigest()[:5]}"


@dataclass(frozen=True)
class Lineage:
    chain: list[Object]
    """An object and then its owners, nearest first."""
    namespace: Object
    recorded: Object | None = None
    """A TrainJob's JobSet, if a release that knew no TrainJobs has made a run for it."""

    @property
    def workload(self) -> Object:
        """The outermost owner that stands for one run. A CronJob stands for many."""
        if self.recorded:
            return self.recorded
        owners = self.chain[1:] if self.chain[0]["kind"] == "Pod" else self.chain
        known = [owner for owner in owners if readable(owner) and owner["kind"] != "CronJob"]
        return known[-1] if known else self.chain[-1]

    @property
    def decided_by(self) -> Object | None:
        """The nearest object whose label counts."""
        trains = readable(self.workload) in TRAINING_KINDS
        candidates = [*self.chain, self.namespace] if trains else self.chain
        return next((body for body in candidates if names.MANAGED_LABEL in labels_of(body)), None)

    @property
    def managed(self) -> bool:
        body = self.decided_by
        return body is not None and flag(labels_of(body)[names.MANAGED_LABEL])

    @property
    def typed(self) -> dict[str, str]:
        """The annotations that are meant for us, as they were typed. The nearest wins."""
        return workload_options.typed(*map(annotations_of, reversed(self.chain)))

    @property
    def options(self) -> dict[str, str]:
        """The clean values of those that can be read, without their prefix."""
        typed = self.typed
        values = {name: workload_options.value(typed, name) for name in workload_options.OPTIONS}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def complaints(self) -> list[str]:
        """A sentence for each annotation or label that is unknown, unreadable, ambiguous or misplaced."""
        return [*workload_options.complaints(self.typed), *self.mislabelled]

    @property
    def mislabelled(self) -> list[str]:
        """The complaints about labels, and about annotations on the namespace."""
        found = []
        if body := self.decided_by:
            try:
                workload_options.switch(labels_of(body)[names.MANAGED_LABEL])
            except ValueError as error:
                found.append(f'The label {names.MANAGED_LABEL} of {title(body)} counts as "false": {error}.')
        keys = {key for body in (*self.chain, self.namespace) for key in labels_of(body)}
        for key in sorted(keys - {names.MANAGED_LABEL}):
            if workload_options.resembles(key.rpartition("/")[2], names.MANAGED_LABEL):
                found.append(f"The label {key} is ignored: write {names.MANAGED_LABEL}.")
            elif key.startswith(names.OPTION_PREFIX) and workload_options.meant_for_us(key):
                found.append(f"The label {key} is ignored: options must be annotations.")
        for key in annotations_of(self.namespace):
            if workload_options.meant_for_us(key):
                found.append(f"The namespace's annotation {key} is ignored: only its label is read.")
        return found[: workload_options.MAX_KEPT]


def title(body: Object) -> str:
    """A pod that is being admitted, or a template, may have no name."""
    return f"{body['kind']} {body['metadata']['name']}" if body["metadata"].get("name") else "the pod"


class Lineages:
    """Looks owners up. The cost grows with the number of owners, not of pods."""

    def __init__(self, kube: Kube, lifetime: float = 30) -> None:
        self._kube = kube
        self._get = alru_cache(maxsize=2000, ttl=lifetime)(self._fetch)

    async def _fetch(self, kind: Kind, namespace: str | None, name: str, for_uid: str = "") -> Object | None:
        """`for_uid` only keeps answers apart in the cache, so that none is older than that object."""
        return await self._kube.get(kind, namespace, name)

    async def of(self, body: Object, namespace: str) -> Lineage:
        chain = [body]
        while len(chain) < MAX_DEPTH and (reference := controller(chain[-1])):
            chain.append(await self._owner(reference, namespace))
        workload = Lineage(chain, {}).workload
        if readable(workload) not in TRAINING_KINDS:
            return Lineage(chain, {})
        # Keyed by workload, so that a new one sees a label that was set a moment before.
        home = await self._get(NAMESPACE, None, namespace, for_uid=workload["metadata"]["uid"])
        return Lineage(chain, home or {}, await self._recorded(chain, namespace))

    async def _recorded(self, chain: list[Object], namespace: str) -> Object | None:
        for body, owner in itertools.pairwise(chain):
            if (readable(body), readable(owner)) == (JOBSET, TRAIN_JOB):
                name = run_name(body["metadata"]["name"], body["metadata"]["uid"])
                with ignoring(403):
                    return body if await self._get(MLRUN, namespace, name) else None
        return None

    async def _owner(self, reference: Object, namespace: str) -> Object:
        if kind := readable(reference):
            owner = await self._get(kind, namespace, reference["name"], for_uid=reference["uid"])
            if owner and owner["metadata"]["uid"] == reference["uid"]:
                return owner
        metadata = {"name": reference["name"], "uid": reference["uid"], "namespace": namespace}
        return {"apiVersion": reference["apiVersion"], "kind": reference["kind"], "metadata": metadata}


def controller(body: Object) -> Object | None:
    references = body["metadata"].get("ownerReferences") or []
    return next((reference for reference in references if reference.get("controller")), None)
