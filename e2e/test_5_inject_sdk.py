"""`inject-sdk` in every kind of image. Each trainer has a twin in its pod that we leave alone."""

import json

import pytest

from e2e.workloads import RESTRICTED, image
from mldiag_kube.client import POD
from mldiag_schema import names
from tests.support.waiting import eventually
from tests.support.workloads import LABEL

SDK = "/var/run/mldiag/sdk"
# A program and its child each print what they see. It runs on Python 2.7 too.
REPORT = f"""
import json, os, subprocess, sys
print(json.dumps(dict(
    path=[entry for entry in sys.path if entry != "{SDK}"],
    variable=[entry for entry in os.environ["PYTHONPATH"].split(":") if entry != "{SDK}"],
    others=sorted(name for name in os.environ if not name.startswith("MLDIAG_")),
    their_hooks=getattr(sys, "their_hooks", 0),
    sdk=getattr(sys.modules.get("mldiagnostics"), "__file__", "").startswith("{SDK}"),
)))
sys.stdout.flush()
import in_the_image
if sys.argv[1:]:
    subprocess.check_call([sys.executable, "-c", sys.argv[1]])
"""
IMAGES_OWN = ["/app/lib", "src"]


def python(program="python"):
    return [program, "-c", REPORT, REPORT]


def from_map(name):
    return {"envFrom": [{"configMapRef": {"name": name}}]}


def with_path(**source):
    return {"env": [{"name": "PYTHONPATH", **source}]}


# The container, the PYTHONPATH that it must have, and whether the SDK runs in it.
CASES = {
    "sets-it": ({}, IMAGES_OWN, True),
    "prepends": ({"command": None, "args": python()}, ["/app/first", *IMAGES_OWN], True),
    "no-shell": ({"image": "no-shell"}, IMAGES_OWN, True),
    "python-3-8": ({"command": python("/opt/3.8/bin/python")}, IMAGES_OWN, False),
    "python-2-7": ({"command": python("/opt/2.7/bin/python")}, IMAGES_OWN, False),
    "map-with-it": (from_map("with"), ["/map", "/app/lib"], True),
    "map-without-it": (from_map("without"), IMAGES_OWN, True),
    "absent-key": (
        with_path(valueFrom={"configMapKeyRef": {"name": "without", "key": "absent", "optional": True}}),
        IMAGES_OWN,
        True,
    ),
    "refers-to-it": (
        from_map("with") | with_path(value="/pod:$(PYTHONPATH)"),
        ["/pod", "/map", "/app/lib"],
        True,
    ),
    "installer-dies": ({}, IMAGES_OWN, False),
    "installs-twice": ({}, IMAGES_OWN, True),
}


def admitted(team, name, own):
    security = RESTRICTED | {"readOnlyRootFilesystem": True}
    trainer = {"name": "train", "command": python(), "securityContext": security, **own}
    trainer["image"] = image(own.get("image", "custom"))
    options = {"mldiagnostics.dev/inject-sdk": "true", "mldiagnostics.dev/container": "train"}
    metadata = {"name": name, "labels": LABEL, "annotations": options}
    spec = {"containers": [trainer, trainer | {"name": "twin"}], "restartPolicy": "Never"}
    body = team.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}, dryRun="All")
    kept = {key: body["metadata"][key] for key in metadata}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": kept, "spec": body["spec"]}


@pytest.fixture(scope="module")
def team(cluster):
    """With every pod started, so that they run side by side."""
    with cluster.team({"pod-security.kubernetes.io/enforce": "restricted"}) as team:
        eventually(team.sidecar_of_a_new_pod)
        for name, data in {"with": {"PYTHONPATH": "/map:/app/lib"}, "without": {"OTHER": "1"}}.items():
            team.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
        pods = {name: admitted(team, name, own) for name, (own, _, _) in CASES.items()}
        pods["no-python"] = admitted(team, "no-python", {"image": "no-python", "command": ["/program", "-V"]})
        installer = pods["installer-dies"]["spec"]["initContainers"][0]
        installer["env"].append({"name": "PYTHONHOME", "value": "/nowhere"})  # its Python cannot even start
        # An in-place restart runs the init containers again, over the same volumes.
        steps = pods["installs-twice"]["spec"]["initContainers"]
        steps[2:2] = [step | {"name": f"again-{step['name']}"} for step in steps[:2]]
        for pod in pods.values():
            team.create(pod)
        yield team


def logs(team, pod):
    """By container, once the pod has succeeded."""
    eventually(lambda: team.get(POD, pod)["status"]["phase"] in ("Succeeded", "Failed"), 400)
    body = team.get(POD, pod)
    every = [each["name"] for each in [*body["spec"]["initContainers"], *body["spec"]["containers"]]]
    found = {name: team.kubectl("logs", pod, "-c", name).stdout for name in every if name != names.SIDECAR}
    assert body["status"]["phase"] == "Succeeded", (found, body["status"])
    return found


@pytest.mark.parametrize("case", CASES)
def test_a_program_and_its_child_see_what_they_would_have_seen_without_us(team, case):
    _, variable, sdk = CASES[case]
    found = logs(team, case)
    ours, twins = (
        [json.loads(line) for line in found.pop(name).splitlines() if line.startswith("{")]
        for name in ("train", "twin")
    )
    assert [(seen["variable"], seen["their_hooks"]) for seen in twins] == [(variable, 1)] * 2
    assert ours == [seen | {"sdk": sdk} for seen in twins]
    if case == "installer-dies":
        assert "Fatal Python error" in found.pop(names.SDK_INSTALLER)
    assert set(found.values()) == {""}


def test_an_image_with_no_python_no_shell_and_no_libc_runs(team):
    found = logs(team, "no-python")
    assert found["train"] == found["twin"] != ""
