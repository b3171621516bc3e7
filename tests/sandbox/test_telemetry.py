"""The SDK without a rebuild, and what other systems get from us."""

import json
import subprocess

import pytest
import requests

from mldiag_kube.client import POD
from mldiag_sandbox import tools
from mldiag_sandbox.processes import free_ports
from mldiag_sandbox.tpu import SimulatedTpu
from tests.support.waiting import eventually
from tests.support.workloads import LABEL, jobset, pod_spec, profiled

UNAWARE = """
import sys, time, jax
print(sys.flags.no_site, getattr(sys, "their_hook_ran", False), flush=True)
import google_cloud_mldiagnostics as sdk
print(sdk.__file__, flush=True)
while True:
    with jax.profiler.TraceAnnotation("our_own_step"):
        time.sleep(0.05)
"""


def test_an_image_with_googles_sdk_and_its_own_sitecustomize_needs_no_rebuild(team, tmp_path):
    (tmp_path / "google_cloud_mldiagnostics").mkdir()
    (tmp_path / "google_cloud_mldiagnostics" / "__init__.py").write_text(
        "raise SystemExit('the image\\'s own')"
    )
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.their_hook_ran = True")
    team.create(
        jobset(
            "unaware", UNAWARE, options={"inject-sdk": "true", "xprof": "true"}, env={"PYTHONPATH": tmp_path}
        )
    )
    eventually(
        lambda: (
            team.api("unaware")["hosts"][0]["profiler"] and "/sdk/google_cloud" in team.logs("*/train.log")
        )
    )
    assert "0 True" in team.logs("*/train.log")
    assert team.capture("now", "unaware")["phase"] == "Succeeded"


def test_a_path_from_a_config_map_is_kept_and_both_trainers_behind_a_proxy_report(team, tmp_path):
    (tmp_path / "their_module.py").write_text("")
    data = {"PYTHONPATH": str(tmp_path)}
    team.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "paths"}, "data": data})
    script = """
        import os, their_module
        from mldiagnostics import metrics
        metrics.record(os.environ["MLDIAG_CONTAINER"], len(os.environ["PYTHONPATH"].split(":")), step=0)
    """
    trainer = {
        "resources": {"limits": {"nvidia.com/mig-1g.5gb": 1}},
        "envFrom": [{"configMapRef": {"name": "paths"}}],
    }
    spec = pod_spec(script, container=trainer, restartPolicy="Never")
    (first,) = spec["containers"]
    proxy = {"name": "istio-proxy", "image": first["image"], "command": ["true"]}
    spec["containers"] = [proxy, first | {"name": "actor"}, first | {"name": "learner"}]
    metadata = {"name": "two", "labels": LABEL, "annotations": {"mldiagnostics.dev/inject-sdk": "true"}}
    team.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    team.wait_phase("two", "Completed")
    for name in ("actor", "learner"):
        assert [
            point["value"] for point in eventually(lambda name=name: team.api("two", "points", name=name))
        ] == [2]


@pytest.fixture(scope="module")
def tpu_job(module_team, tmp_path_factory):
    runtime, (port,), mount = SimulatedTpu(chips=2), free_ports(1), tmp_path_factory.mktemp("mount")
    accelerator = {"resources": {"limits": {"google.com/tpu": 4}}}
    env = {"TPU_RUNTIME_METRICS_PORTS": runtime.port, "MLDIAG_ACCELERATOR": "none"}
    module_team.create(
        jobset("tpu", profiled(str(mount)), options={"port": str(port)}, env=env, container=accelerator)
    )
    module_team.wait_profilers("tpu", 1)
    yield module_team, port, mount
    runtime.stop()


def test_a_profile_goes_to_a_mounted_directory_and_is_marked_if_it_has_host_planes_only(tpu_job):
    team, _, mount = tpu_job
    status = team.capture("mounted", "tpu")
    assert (status["phase"], status["location"]) == (
        "Succeeded",
        f"{mount}/{status['run']}/plugins/profile/mounted",
    )
    assert len(list(mount.rglob("*.xplane.pb"))) == 1
    assert "incomplete" in status["message"]
    assert "shorter" in status["message"]


def test_the_sidecars_output_is_json_with_the_fields_of_googles_entries(tpu_job):
    team = tpu_job[0]
    log = (
        team.cluster.directory
        / "logs"
        / team.name
        / team.list(POD)[0]["metadata"]["name"]
        / "mldiag-sidecar.log"
    )

    def entries(name):
        lines = [json.loads(line) for line in log.read_text().split("\n")[:-1]]
        return [line for line in lines if line.get("metric_name") == name]

    loss, duty = eventually(lambda: entries("loss")), eventually(lambda: entries("tpu_duty_cycle"))
    assert [(entry["values"], entry["step_index"]) for entry in loss] == [
        ([1], step) for step in range(len(loss))
    ]
    assert (loss[0]["severity"], loss[0]["logging.googleapis.com/labels"]["namespace"]) == ("INFO", "loss")
    assert (duty[0]["values"], duty[0]["accelerator_labels"]) == ([90, pytest.approx(89.1)], ["0", "1"])


def test_a_real_prometheus_scrapes_the_sidecar_and_the_operator(tpu_job, tmp_path):
    (team, port, _), (own_port,) = tpu_job, free_ports(1)
    cluster, run = team.cluster, team.run("tpu")["metadata"]["name"]
    operator = {"scheme": "https", "bearer_token": cluster.token, "tls_config": {"ca_file": cluster.ca}}
    jobs = [
        {"job_name": "sidecar", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]},
        {
            "job_name": "operator",
            "static_configs": [{"targets": [cluster.url.removeprefix("https://")]}],
            **operator,
        },
    ]
    (tmp_path / "prometheus.yml").write_text(
        json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs})
    )

    def query(expression):
        try:
            answer = requests.get(f"http://127.0.0.1:{own_port}/api/v1/query", {"query": expression})
            return [float(each["value"][1]) for each in answer.json()["data"]["result"]]
        except requests.RequestException:
            return []

    command = [tools.fetch(["prometheus"]) / "prometheus", f"--web.listen-address=127.0.0.1:{own_port}"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as prometheus:
        try:
            assert eventually(lambda: query(f'mldiag_tpu_duty_cycle{{run="{run}",device="0"}}')) == [90]
            assert eventually(lambda: query('mldiag_recorded{metric="loss",rank="0"}')) == [1]
            assert eventually(lambda: query(f'mldiag_run_hosts_reporting{{run="{run}"}}')) == [1]
        finally:
            prometheus.kill()
    assert cluster.operator("/metrics", team.token("default")).status_code == 403
