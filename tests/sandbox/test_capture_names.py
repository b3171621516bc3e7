"""The API server refuses a capture whose pods or run could not exist."""

import pytest

from mldiag_kube.client import CAPTURE, MLRUN
from mldiag_schema import names
from mldiag_schema.resources import ProfileCaptureSpec


def submit(team, kind, spec):
    body = {"apiVersion": names.API_VERSION, "kind": kind.name, "metadata": {"name": "one"}, "spec": spec}
    return team.cluster.request("POST", kind.path(team.name), body, dryRun="All")


@pytest.mark.parametrize("pod", ["a\0b", "", "Trainer-0", "a b", "trainer-0\n", "pod/trainer-0"])
def test_what_is_no_pods_name_is_refused(module_team, pod):
    workload = {"kind": "Job", "name": "job", "uid": "1"}
    for kind, spec in {
        CAPTURE: {"run": "job", "pods": ["fine", pod]},
        MLRUN: {"workload": workload, "capture": {"id": "a", "pods": [pod]}},
    }.items():
        assert "must be a pod's name" in submit(module_team, kind, spec).json()["message"]


@pytest.mark.parametrize("run", ["a\0b", "job\n", "\x7f"])
def test_a_run_with_control_characters_is_refused(module_team, run):
    assert "no control characters" in submit(module_team, CAPTURE, {"run": run}).json()["message"]


def test_the_longest_list_of_the_longest_names_is_accepted(module_team):
    answer = submit(module_team, CAPTURE, {"run": "Llama 3 (größer)", "pods": ["a.b-" * 63 + "c"] * 4096})
    assert answer.ok, answer.text[:500]


def test_the_models_read_what_was_stored_without_these_rules():
    assert ProfileCaptureSpec(run="a\0b", pods=["a\0b"]).pods == ["a\0b"]
