"""The rank, role and slot of each kind of workload's pods."""

import pytest

from mldiag_kube import topology
from mldiag_schema import names
from tests.support.admission import GPU, TPU, admit, container, pod, variables

CPU = container("c")
VERSIONS = {
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "TrainJob": "trainer.kubeflow.org/v1alpha1",
    "PyTorchJob": "kubeflow.org/v1",
    "RayJob": "ray.io/v1",
    "RayCluster": "ray.io/v1",
}


def owner(kind, **spec):
    body = {"apiVersion": VERSIONS[kind], "kind": kind, "metadata": {"name": "w", "uid": kind}}
    return body | {"spec": spec} if spec else body


def rank(body, *owners):
    return topology.number(admit(body, *owners)[0], names.RANK_ANNOTATION)


def job(name, *containers, slices=1, hosts=1, labels=None):
    spec = {"completions": hosts, "template": {"spec": {"containers": list(containers)}}}
    return {"name": name, "replicas": slices, "template": {"metadata": {"labels": labels}, "spec": spec}}


def pod_of(job, replica=0, host=0):
    labels = {
        "jobset.sigs.k8s.io/replicatedjob-name": job["name"],
        "jobset.sigs.k8s.io/job-index": str(replica),
        "batch.kubernetes.io/job-completion-index": str(host),
    }
    return pod(*job["template"]["spec"]["template"]["spec"]["containers"], labels=labels)


CLIENT = container("jax-tpu", env={"JAX_PLATFORMS": "proxy"})
SERVERS = container("pathways-rm"), container("pathways-proxy")
WORKERS = job("worker", container("pathways-worker", **TPU), slices=2, hosts=4)


@pytest.mark.parametrize(
    ("head", "others"),
    [
        (job("head", *SERVERS, CLIENT), []),
        (job("head", CLIENT), [job("board", CPU)]),
        (job("head", container("c", command=["sh", "-c", "JAX_PLATFORMS=cpu,proxy python t.py"])), []),
        (job("head", CPU), [job("rm", SERVERS[0]), job("proxy", SERVERS[1]), job("board", CPU)]),
    ],
)
def test_a_pathways_head_is_rank_0_and_is_told_the_shape_of_the_slices(head, others):
    jobset = owner(
        "JobSet", replicatedJobs=[WORKERS, *others, head], successPolicy={"targetReplicatedJobs": ["head"]}
    )
    told = variables(admit(pod_of(head), jobset)[0]["spec"]["containers"][-1])
    assert [told[f"MLDIAG_{name}"] for name in ("RANK", "SLICES", "SLICE_HOSTS")] == ["0", "2", "4"]
    assert [rank(pod_of(WORKERS, *place), jobset) for place in ((0, 0), (1, 3))] == [1, 8]


def test_without_pathways_a_job_with_no_accelerator_comes_last_even_as_the_target():
    driver, hosts = job("driver", CPU), job("hosts", container("c", **TPU), hosts=2)
    jobset = owner(
        "JobSet", replicatedJobs=[driver, hosts], successPolicy={"targetReplicatedJobs": ["driver"]}
    )
    assert [rank(body, jobset) for body in (pod_of(hosts), pod_of(hosts, host=1), pod_of(driver))] == [
        0,
        1,
        2,
    ]


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_trainjobs_nodes_come_before_its_initializers(nodes):
    step = "trainer.kubeflow.org/trainjob-ancestor-step"
    data = job("fetch", CPU, labels={step: "dataset-initializer"})
    node = job("node", CPU, hosts=nodes, labels={step: "trainer"})
    owners = owner("JobSet", replicatedJobs=[data, node]), owner("TrainJob", trainer={})
    pods = [*(pod_of(node, host=host) for host in range(nodes)), pod_of(data)]
    assert [rank(body, *owners) for body in pods] == list(range(nodes + 1))


def replica(kind, index, **more):
    labels = {"training.kubeflow.org/replica-type": kind, "training.kubeflow.org/replica-index": str(index)}
    return pod(container("pytorch", **more), labels=labels)


def test_a_pytorchjobs_workers_follow_its_master_and_are_its_peers():
    pods = [replica("master", 0), replica("worker", 0), replica("worker", 1)]
    both = owner("PyTorchJob", pytorchReplicaSpecs={"Worker": {"replicas": 2}, "Master": {}})
    assert [rank(body, both) for body in pods] == [0, 1, 2]
    assert topology.shape(pods[0], both) == (1, 3)
    assert (len({*map(topology.role, pods)}), len({*map(topology.slot, pods)})) == (1, 3)
    elastic = owner("PyTorchJob", pytorchReplicaSpecs={"Worker": {"replicas": 2}})
    assert [rank(body, elastic) for body in pods[1:]] == [0, 1]


def test_a_worker_of_a_pytorchjob_that_cannot_be_read_has_kubeflows_rank_or_none():
    assert rank(replica("worker", 0, env={"RANK": "1"}), owner("PyTorchJob")) == 1
    assert rank(replica("worker", 0), owner("PyTorchJob")) is None


def group(name, resources=GPU, **more):
    return {"groupName": name, "template": {"spec": {"containers": [container("ray", **resources)]}}, **more}


def ray(*groups, **more):
    head = {"template": {"spec": {"containers": [CPU]}}}
    return owner("RayCluster", headGroupSpec=head, workerGroupSpecs=list(groups), **more), owner("RayJob")


def ray_pod(group, replica=None, host=None, labels=None, **more):
    own = {"cluster": "w", "group": group, "worker-group-replica-index": replica, "replica-host-index": host}
    own = {f"ray.io/{key}": str(value) for key, value in own.items() if value is not None}
    return pod(container("ray", **more), labels=own | (labels or {}))


def test_ray_pods_are_ranked_by_kuberays_indexes_and_the_head_still_stores_its_values():
    owners = ray(group("cpus", {}, replicas=1), group("tpus", TPU, replicas=2, numOfHosts=2))
    pods = [
        *(ray_pod("tpus", r, h) for r in (0, 1) for h in (0, 1)),
        ray_pod("headgroup"),
        ray_pod("cpus", 0),
    ]
    assert [rank(body, *owners) for body in pods] == list(range(6))
    assert len({*map(topology.slot, pods)} - {None}) == 6
    assert "MLDIAG_RANK" not in variables(admit(pods[4], *owners)[0]["spec"]["containers"][0])


def test_ray_pods_are_ranked_by_what_gkes_webhook_for_tpus_gave_them():
    body = ray_pod("tpu-v6", labels={"replicaIndex": "tpu-v6-1"}, env={"TPU_WORKER_ID": "2"})
    assert rank(body, *ray(group("tpu-v6", TPU, replicas=2, numOfHosts=4))) == 6


def test_a_ray_group_keeps_room_to_grow_and_no_pod_gets_a_rank_that_may_be_anothers():
    scaled = ray(group("gpus", replicas=1, maxReplicas=4), enableInTreeAutoscaling=True)
    assert [rank(body, *scaled) for body in (ray_pod("gpus", 3), ray_pod("headgroup"))] == [3, 4]
    assert rank(ray_pod("gpus"), *scaled) is None
    fixed = ray(group("gpus", replicas=1, maxReplicas=2**31 - 1))
    assert [rank(body, *fixed) for body in (ray_pod("gpus"), ray_pod("headgroup"))] == [0, 1]
    assert rank(ray_pod("gpus", 1), *fixed) is None
