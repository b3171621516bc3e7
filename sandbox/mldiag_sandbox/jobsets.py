"""A stand-in for the JobSet controller: Jobs, labels, DNS names, suspension, restarts and the success policy.

It leaves out start-up order, exclusive placement and the agent that restarts pods in place.
"""

from __future__ import annotations

import asyncio
import copy
import re
import time
from collections.abc import Mapping

from mldiag_kube.client import (
    JOB,
    JOBSET,
    SERVICE,
    Kube,
    Object,
    annotations_of,
    condition,
    ignoring,
    labels_of,
)
from mldiag_kube.lineage import controller
from mldiag_kube.queue import Key, WorkQueue
from mldiag_kube.topology import JOBSET as PREFIX
from mldiag_sandbox.watch import watch
from mldiag_schema.times import timestamp, unix

DEFINITION: Object = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "jobsets.jobset.x-k8s.io"},
    "spec": {
        "group": "jobset.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "JobSet", "plural": "jobsets", "singular": "jobset"},
        "versions": [
            {
                "name": "v1alpha2",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {
                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                },
            }
        ],
    },
}


def _owned(jobset: Object, name: str) -> Object:
    owner = {key: jobset["metadata"][key] for key in ("name", "uid")}
    owner |= {
        "apiVersion": JOBSET.api_version,
        "kind": "JobSet",
        "controller": True,
        "blockOwnerDeletion": True,
    }
    return {"name": name, "ownerReferences": [owner]}


def service_of(jobset: Object) -> Object:
    """It gives each pod the name `HOSTNAME.JOBSET`, where a cluster has DNS."""
    name = jobset["metadata"]["name"]
    spec = {"clusterIP": "None", "selector": {f"{PREFIX}jobset-name": name}, "publishNotReadyAddresses": True}
    return {"metadata": _owned(jobset, name), "spec": spec}


def jobs_of(jobset: Object, restarts: int, alone: Mapping[str, int] | None = None) -> dict[str, Object]:
    """`alone` counts, by a Job's name, the restarts that it has had besides those of the whole JobSet."""
    metadata, replicated_jobs = jobset["metadata"], jobset["spec"]["replicatedJobs"]
    jobs: dict[str, Object] = {}
    for replicated in replicated_jobs:
        for index in range(replicated.get("replicas", 1)):
            name = f"{metadata['name']}-{replicated['name']}-{index}"
            identity = {
                "jobset-name": metadata["name"],
                "jobset-uid": metadata["uid"],
                "replicatedjob-name": replicated["name"],
                "replicatedjob-replicas": replicated.get("replicas", 1),
                "global-replicas": sum(each.get("replicas", 1) for each in replicated_jobs),
                "job-index": index,
                "job-global-index": len(jobs),
                "restart-attempt": restarts,
                "job-restart-attempt": restarts + (alone or {}).get(name, 0),
            }
            marks = {PREFIX + key: str(value) for key, value in identity.items()}
            job = copy.deepcopy(replicated["template"])
            for part in (job, job["spec"]["template"]):
                part["metadata"] = {
                    "labels": labels_of(part) | marks,
                    "annotations": annotations_of(part) | marks,
                }
            job["metadata"] |= _owned(jobset, name)
            job["spec"] = {
                "completionMode": "Indexed",
                **job["spec"],
                "suspend": bool(jobset["spec"].get("suspend")),
            }
            if job["spec"]["completionMode"] == "Indexed":
                job["spec"].setdefault("completions", job["spec"].get("parallelism", 1))
            job["spec"]["template"]["spec"].setdefault("restartPolicy", "OnFailure")
            job["spec"]["template"]["spec"].setdefault("subdomain", metadata["name"])
            jobs[name] = job
    return jobs


def _succeeded(jobset: Object, wanted: dict[str, Object], jobs: dict[str, Object]) -> bool:
    policy = jobset["spec"].get("successPolicy") or {}
    targets = policy.get("targetReplicatedJobs")
    counted = [
        name
        for name, job in wanted.items()
        if not targets or labels_of(job)[f"{PREFIX}replicatedjob-name"] in targets
    ]
    done = [bool(condition(jobs.get(name, {}), "Complete")) for name in counted]
    return any(done) if policy.get("operator") == "Any" else all(done)


def _action(jobset: Object, failed: Object) -> str:
    """That of the first rule that matches the Job's failure."""
    failure, role = condition(failed, "Failed") or {}, labels_of(failed)[f"{PREFIX}replicatedjob-name"]
    for rule in (jobset["spec"].get("failurePolicy") or {}).get("rules") or []:
        patterns = rule.get("onJobFailureMessagePatterns") or [""]
        if (
            role in (rule.get("targetReplicatedJobs") or [role])
            and failure.get("reason") in (rule.get("onJobFailureReasons") or [failure.get("reason")])
            and any(re.search(pattern, failure.get("message", "")) for pattern in patterns)
        ):
            return str(rule["action"])
    return "RestartJobSet"


def _after_failure(jobset: Object, status: Object, failed: Object) -> Object:
    action, limit = _action(jobset, failed), (jobset["spec"].get("failurePolicy") or {}).get("maxRestarts", 0)
    counted = status.get("restartsCountTowardsMax", 0) + (not action.endswith("AndIgnoreMaxRestarts"))
    if action == "FailJobSet" or counted > limit:
        return _with_condition(status, "Failed", True, "FailedJobs") | {"terminalState": "Failed"}
    status = status | {"restartsCountTowardsMax": counted}
    if action.startswith("RestartJobSet"):
        return status | {"restarts": status["restarts"] + 1}
    name, alone = failed["metadata"]["name"], _restarts_alone(jobset, status)
    alone[name] = alone.get(name, 0) + 1
    counts = {
        job["name"]: [
            alone.get(f"{jobset['metadata']['name']}-{job['name']}-{index}", 0)
            for index in range(job.get("replicas", 1))
        ]
        for job in jobset["spec"]["replicatedJobs"]
    }
    return status | {
        "replicatedJobsStatus": [{"name": role, "jobRestarts": own} for role, own in counts.items()]
    }


def _restarts_alone(jobset: Object, status: Object) -> dict[str, int]:
    return {
        f"{jobset['metadata']['name']}-{role['name']}-{index}": count
        for role in status.get("replicatedJobsStatus") or []
        for index, count in enumerate(role.get("jobRestarts") or [])
    }


def _with_condition(status: Object, kind: str, holds: bool, reason: str) -> Object:
    others = [each for each in status.get("conditions", []) if each["type"] != kind]
    new = {
        "type": kind,
        "status": str(holds),
        "reason": reason,
        "message": reason,
        "lastTransitionTime": timestamp(),
    }
    return status | {"conditions": [*others, new]}


class JobSetController:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._queue = WorkQueue(self._reconcile, pause=0.1)

    async def run(self) -> None:
        try:
            await asyncio.gather(self._watch_jobsets(), self._watch_jobs())
        finally:
            await self._queue.close()

    async def _watch_jobsets(self) -> None:
        async for body, _ in watch(self._kube, JOBSET):
            self._queue.add((body["metadata"]["namespace"], body["metadata"]["name"]))

    async def _watch_jobs(self) -> None:
        async for body, _ in watch(self._kube, JOB):
            if name := labels_of(body).get(f"{PREFIX}jobset-name"):
                self._queue.add((body["metadata"]["namespace"], name))

    async def _reconcile(self, key: Key) -> float | None:
        kube, (namespace, name) = self._kube, key
        jobset = await kube.get(JOBSET, namespace, name)
        if jobset is None or jobset["metadata"].get("deletionTimestamp"):
            return None
        status: Object = {"restarts": 0, **(jobset.get("status") or {})}
        listed = [job async for job in kube.each(JOB, namespace, labelSelector=f"{PREFIX}jobset-name={name}")]
        ended = condition(jobset, "Completed", "Failed")
        jobs, alone = {}, _restarts_alone(jobset, status)
        for job in (job for job in listed if (controller(job) or {}).get("uid") == jobset["metadata"]["uid"]):
            restarts = status["restarts"] + alone.get(job["metadata"]["name"], 0)
            outdated = labels_of(job)[f"{PREFIX}job-restart-attempt"] != str(restarts)
            if not (outdated or (ended and not condition(job, "Complete", "Failed"))):
                jobs[job["metadata"]["name"]] = job
            elif not job["metadata"].get("deletionTimestamp"):
                await kube.delete(JOB, namespace, job["metadata"]["name"], propagationPolicy="Foreground")
        if ended:
            if (lifetime := jobset["spec"].get("ttlSecondsAfterFinished")) is None:
                return None
            if (left := unix(ended["lastTransitionTime"]) + lifetime - time.time()) <= 0:
                await kube.delete(JOBSET, namespace, name)
            return left if left > 0 else None
        status = await self._steer(jobset, status, jobs)
        if status != jobset.get("status"):
            await kube.set_status(JOBSET, jobset["metadata"], status)
        return None

    async def _steer(self, jobset: Object, status: Object, jobs: dict[str, Object]) -> Object:
        spec, namespace = jobset["spec"], jobset["metadata"]["namespace"]
        wanted = jobs_of(jobset, status["restarts"], _restarts_alone(jobset, status))
        suspend = bool(spec.get("suspend"))
        if failed := next((job for job in jobs.values() if condition(job, "Failed")), None):
            return _after_failure(jobset, status, failed)
        if _succeeded(jobset, wanted, jobs):
            return _with_condition(status, "Completed", True, "AllJobsCompleted") | {
                "terminalState": "Completed"
            }
        if not jobs:
            with ignoring(422):  # not every JobSet's name is one that a Service may have
                await self._kube.ensure(SERVICE, namespace, service_of(jobset))
        for name, job in wanted.items():
            if name not in jobs:
                await self._kube.ensure(JOB, namespace, job)
            elif jobs[name]["spec"]["suspend"] != suspend:
                await self._kube.patch(JOB, namespace, name, {"spec": {"suspend": suspend}})
        if bool(condition(jobset, "Suspended")) != suspend:
            return _with_condition(status, "Suspended", suspend, "SuspendedJobs" if suspend else "ResumeJobs")
        return status


async def main() -> None:
    """Serves the cluster in KUBECONFIG, for the end-to-end tests."""
    await JobSetController(await Kube.connect()).run()


if __name__ == "__main__":
    asyncio.run(main())
