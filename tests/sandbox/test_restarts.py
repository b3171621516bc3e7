"""Each way in which a JobSet is restarted, with the real Job controller. The jobs run side by side."""

import collections

import pytest

from mldiag_kube.client import EVENT, JOBSET
from mldiag_sandbox.node import RESTART_ALL
from tests.support.waiting import eventually
from tests.support.workloads import jobset

# Each life of a rank takes the next word of its plan. It raises that, or else trains until `done` is there.
SCRIPT = """
import itertools, os, pathlib, time
from mldiagnostics import metrics
folder, rank = pathlib.Path(os.environ["FOLDER"]), os.environ["MLDIAG_RANK"]
lives = len(list(folder.glob(f"{rank}-*")))
(folder / f"{rank}-{lives}").touch()
plan = os.environ["PLAN"].split() if rank == os.environ["CULPRIT"] else []
def load(step):
    if step == 10 and lives < len(plan):
        raise ValueError(plan[lives])
for step in itertools.count():
    load(step)
    metrics.record("loss", 1.0, step=step)
    time.sleep(0.1)
    if (folder / "done").exists():
        break
"""
# A container's first process ignores SIGTERM from its start, also while Python is still loading.
CONTAINER = {"command": ["sh", "-c", 'trap "" TERM; exec python -c "$0"', SCRIPT]}


def planned(folder, name, plan, culprit=1, policy=None, **job):
    (folder / name).mkdir()
    env = {"FOLDER": folder / name, "PLAN": plan, "CULPRIT": culprit}
    spec = {"failurePolicy": {"maxRestarts": 2, **(policy or {})}}
    return jobset(name, container=CONTAINER, env=env, spec=spec, **job)


@pytest.fixture(scope="module")
def team(module_team, tmp_path_factory):
    folder = module_team.folder = tmp_path_factory.mktemp("restarts")
    alone = {"rules": [{"name": "alone", "action": "RestartJob"}]}
    in_place = planned(folder, "in-place", "first second", culprit=0, restartPolicy="Never")
    in_place["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["metadata"] = {
        "annotations": {RESTART_ALL: "true"}
    }
    for body in (
        planned(folder, "once-more", "same same", culprit=0),
        planned(folder, "one-job", "first second", policy=alone, slices=2, restartPolicy="Never"),
        in_place,
    ):
        module_team.create(body)
    return module_team


def finish(team, name, last_life):
    """The run, and the count of its Events about crashes, once its last life has trained and completed."""
    eventually(lambda: (team.folder / name / last_life).exists(), 240)
    (team.folder / name / "done").touch()
    resource = team.wait_phase(name, "Completed")
    eventually(lambda: team.condition(name, "Healthy")["status"] == "True")
    run = team.api(name)

    def events():
        own = team.list(EVENT, fieldSelector=f"involvedObject.name={resource['metadata']['name']}")
        reasons = collections.Counter(each["reason"] for each in own if each["reason"].startswith("Crash"))
        return reasons["CrashResolved"] >= len(run["incidents"]) and reasons

    return run, eventually(events)


def crashes(run):
    return [
        (each["exception"]["message"], each["culprits"][0]["rank"], each["count"])
        for each in run["incidents"]
    ]


def test_a_crash_that_the_kubelet_runs_once_more_is_one_incident_and_one_restart(team):
    # A slow Job controller leaves time for a third life in the first pod, which must not end the job.
    eventually(lambda: team.get(JOBSET, "once-more")["status"]["restarts"] == 1)
    run, events = finish(team, "once-more", "0-2")
    assert (len(run["attempts"]), crashes(run)) == (2, [("same", 0, 2)])
    assert events == {"Crash": 1, "CrashRepeated": 1, "CrashResolved": 1}
    assert team.run("once-more")["status"]["incidents"][0]["count"] == 2


@pytest.mark.parametrize(("name", "rank", "attempts"), [("one-job", 1, 1), ("in-place", 0, 3)])
def test_the_crash_after_a_restart_is_diagnosed_like_the_first(team, name, rank, attempts):
    run, events = finish(team, name, f"{rank}-2")
    assert (len(run["attempts"]), crashes(run)) == (attempts, [("first", rank, 1), ("second", rank, 1)])
    assert events == {"Crash": 2, "CrashResolved": 2}
