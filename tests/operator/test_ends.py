"""A run ends when its workload did, however much later the operator hears of it."""

import pytest

from mldiag_operator import status
from mldiag_schema.records import Exit, Host
from mldiag_schema.resources import RunPhase
from mldiag_schema.times import timestamp

NOW, THEN = 9000, timestamp(2000)
HOST = Host(uid="u", pod="p", created=1000, joined=1000, number=0, attempt=0)


def body(kind, spec=None, **state):
    return {"kind": kind, "metadata": {"creationTimestamp": timestamp(900)}, "spec": spec, "status": state}


def holding(name, when=THEN):
    return [{"type": name, "status": "True", "lastTransitionTime": when}]


def exited(*times):
    return [{"state": {"terminated": {"finishedAt": timestamp(each)}}} for each in times]


@pytest.mark.parametrize(
    ("workload", "phase", "since"),
    [
        (body("JobSet", conditions=holding("Completed")), "Completed", 2000),
        (body("TrainJob", conditions=holding("Failed")), "Failed", 2000),
        (body("PyTorchJob", conditions=holding("Succeeded")), "Completed", 2000),
        (
            body("PyTorchJob", {"runPolicy": {"suspend": True}}, conditions=holding("Suspended")),
            "Suspended",
            2000,
        ),
        (body("RayJob", jobDeploymentStatus="Failed", endTime=THEN), "Failed", 2000),
        (body("Pod", phase="Failed", containerStatuses=exited(1500, 2000)), "Failed", 2000),
        (body("Pod", phase="Failed"), "Failed", NOW),
        (body("Job", conditions=holding("Complete", timestamp(NOW + 60))), "Completed", NOW),
    ],
)
def test_the_workload_says_when(workload, phase, since):
    assert status.phase(workload, True, [HOST]) == phase
    assert status.since(RunPhase(phase), workload, [HOST], NOW) == since


def test_a_workload_that_has_gone_ended_with_its_last_container():
    gone = HOST.model_copy(update={"gone": True, "exits": [Exit(container="c", code=143, time=2000)]})
    assert status.since(RunPhase.CANCELLED, None, [gone], NOW) == 2000
