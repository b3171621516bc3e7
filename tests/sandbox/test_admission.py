"""The real API server is the judge of what the webhook does to a pod."""

import base64
import contextlib
import http.server
import json
import ssl
import threading
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mldiag_kube import sidecars
from mldiag_kube.client import POD, WEBHOOK_CONFIGURATION, Kind
from mldiag_operator.certificates import issue
from mldiag_schema import names
from tests.support.waiting import eventually
from tests.support.workloads import LABEL, pod_spec

QUOTA = Kind("v1", "ResourceQuota")
SMALL = {"limits": {"cpu": "1", "memory": "1Gi"}}
INJECT_SDK = {"mldiagnostics.dev/inject-sdk": "true"}


def pod(spec=None, labels=LABEL, annotations=None, resources=None, **more):
    metadata = {"name": "p", "labels": labels, "annotations": annotations or {}}
    spec = spec or pod_spec(image="elsewhere", container={"resources": resources or {}}, **more)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def dry_run(team, body):
    return team.cluster.request("POST", POD.path(team.name), body, dryRun="All")


def within(part, whole):
    """Whether all of `part` is in `whole`, with the items of lists in their places."""
    if isinstance(part, dict):
        return all(key in whole and within(value, whole[key]) for key, value in part.items())
    if isinstance(part, list):
        return len(part) <= len(whole) and all(map(within, part, whole))
    return part == whole


def few(values, key):
    return st.lists(values, max_size=3, unique_by=lambda value: value[key])


def some(required=None, **optional):
    return st.fixed_dictionaries(required or {}, optional=optional)


def one(*values):
    return st.sampled_from(values)


VOLUMES = [{"name": "scratch", "emptyDir": {}}, {"name": "config", "configMap": {"name": "c"}}]
PATHS = ("/data", "/tmp", "/dev/shm", "/var/run/secrets/x", "/var/run", "/var/run/mldiag", "/run/mldiag/x")
VARIABLES = (
    "PYTHONPATH",
    "MLDIAG_DIR",
    "MLDIAG_RUN",
    "JAX_PROFILER_SERVER_PORT",
    "TPU_RUNTIME_METRICS_PORTS",
)
CONTAINER = {
    "ports": few(
        some({"containerPort": one(80, 8080, 8471, 9999, 18080)}, protocol=one("TCP", "UDP")), "containerPort"
    ),
    "env": few(some({"name": one(*VARIABLES)}, value=one("", "9", "$(X)", "é")), "name"),
    "envFrom": st.just([{"configMapRef": {"name": "c"}}]),
    "volumeMounts": few(some({"name": one("scratch", "config"), "mountPath": one(*PATHS)}), "mountPath"),
}
RESOURCES = one(
    {},
    SMALL,
    {"requests": {"cpu": "100m"}},
    {"limits": SMALL["limits"] | {"google.com/tpu": "4", "ephemeral-storage": "1Gi"}},
)
OPTIONS = {
    "inject-sdk": one("true", "false"),
    "xprof": one("true", "maybe"),
    "port": one("0", "8080", "9999", "70000", "-1", "٣"),
    "container": one("c0", "c1", "c1, c0", "nope"),
    "gcs-path": one("gs://b/$(X)", ""),
}


@st.composite
def pods(draw):
    guaranteed = draw(st.booleans())

    def containers(prefix, least, **more):
        shape = some(
            {"image": st.just("elsewhere"), "resources": one(SMALL) if guaranteed else RESOURCES},
            **CONTAINER,
            **more,
        )
        drawn = draw(st.lists(shape, min_size=least, max_size=2))
        return [each | {"name": f"{prefix}{index}"} for index, each in enumerate(drawn)]

    spec = draw(
        some(
            hostNetwork=st.booleans(),
            restartPolicy=one("Never", "OnFailure", "Always"),
            shareProcessNamespace=st.booleans(),
            securityContext=one({"runAsUser": 0}, {"runAsNonRoot": True, "fsGroup": 7}),
            os=one({"name": "linux"}, {"name": "linux"}, {"name": "windows"}),
            imagePullSecrets=one([], [{"name": "own"}]),
            resources=one(
                {"limits": {"cpu": "2", "memory": "2Gi"}}, {"requests": {"cpu": "8", "memory": "8Gi"}}
            ),
        )
    )
    spec |= {
        "containers": containers("c", 1),
        "initContainers": containers("i", 0, restartPolicy=st.just("Always")),
        "automountServiceAccountToken": False,  # its volume has a random name
    }
    if "volumeMounts" in str(spec):
        spec["volumes"] = VOLUMES
    return pod(spec, annotations={names.OPTION_PREFIX + key: v for key, v in draw(some(**OPTIONS)).items()})


def test_any_valid_pod_stays_valid_and_its_own_and_a_second_pass_changes_nothing(module_team):
    injected = []

    @settings(max_examples=150)
    @given(pods())
    def check(body):
        plain = dry_run(module_team, body | {"metadata": body["metadata"] | {"labels": {}}})
        assume(plain.ok)
        answer = dry_run(module_team, body)
        assert answer.ok, answer.text
        before, after = plain.json(), answer.json()
        assert within(before["spec"], after["spec"])
        assert within(body["metadata"]["annotations"], after["metadata"].get("annotations", {}))
        assert (before["status"]["qosClass"] == "Guaranteed") == (after["status"]["qosClass"] == "Guaranteed")
        ports = [
            [p for c in each["spec"]["containers"] for p in c.get("ports", [])] for each in (before, after)
        ]
        added = [port["containerPort"] for port in ports[1] if port not in ports[0]]
        assert len(added) == len(set(added)) == len(ports[1]) - len(ports[0])
        assert bool(sidecars.of(after)) != ("added no sidecar" in answer.headers.get("Warning", ""))
        assert "Error(" not in answer.headers.get("Warning", "")
        metadata = {key: after["metadata"].get(key) for key in ("name", "labels", "annotations")}
        again = module_team.create(body | {"metadata": metadata, "spec": after["spec"]}, dryRun="All")
        assert again["spec"] == after["spec"]
        assert {key: again["metadata"].get(key) for key in metadata} == metadata
        injected.append(bool(sidecars.of(after)))

    check()
    assert 30 < sum(injected) < len(injected)


def test_a_quota_with_room_for_the_sidecar_alone_admits_a_pod_with_an_injected_sdk(team):
    hard = {
        f"{side}.{name}": amount
        for side in ("requests", "limits")
        for name, amount in (("cpu", "1200m"), ("memory", "1280Mi"))
    }
    team.create({"apiVersion": "v1", "kind": QUOTA.name, "metadata": {"name": "q"}, "spec": {"hard": hard}})
    eventually(lambda: team.get(QUOTA, "q")["status"]["used"])
    admitted = team.create(pod(resources=SMALL, annotations=INJECT_SDK))
    assert (bool(sidecars.of(admitted)), admitted["status"]["qosClass"]) == (True, "Guaranteed")


@pytest.mark.parametrize(
    ("limit", "outcome"),
    [
        ({"min": {"cpu": "500m", "memory": "512Mi"}}, {"cpu": "500m", "memory": "512Mi"}),
        ({"max": {"cpu": "100m"}}, {"cpu": "100m"}),
        ({"maxLimitRequestRatio": {"cpu": "1"}, "default": {"cpu": "1"}}, {"cpu": "200m"}),
        ({"default": {"ephemeral-storage": "1Gi"}}, {"ephemeral-storage": "2560Mi"}),
        ({"max": {"ephemeral-storage": "1Gi"}}, {"ephemeral-storage": "1Gi"}),
        ({"max": {"nvidia.com/gpu": "8"}}, {"nvidia.com/gpu": "0"}),
        ({"min": {"nvidia.com/gpu": "1"}, "max": {"nvidia.com/gpu": "8"}}, "take nvidia.com/gpu"),
        ({"max": {"memory": "128Mi"}}, "allows a container 128Mi of memory"),
        ({"type": "Pod", "max": {"cpu": "1"}}, "allows a pod 1 of cpu"),
    ],
)
def test_the_sidecar_fits_a_limit_range_or_stays_out(team, limit, outcome):
    spec = {"limits": [{"type": "Container"} | limit]}
    team.create({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "l"}, "spec": spec})
    own = SMALL if limit.get("type") else None
    if not own:  # the API server's own cache must have it
        eventually(lambda: dry_run(team, pod(labels={})).json()["spec"]["containers"][0]["resources"])
    answer = dry_run(team, pod(resources=own, annotations=INJECT_SDK))
    assert answer.ok, answer.text
    if isinstance(outcome, str):
        assert sidecars.of(answer.json()) is None
        assert outcome in answer.headers["Warning"]
    else:
        assert all(within(outcome, side) for side in sidecars.of(answer.json())["resources"].values())


def test_a_pod_whose_annotations_are_full_is_admitted_without_a_sidecar(module_team):
    answer = dry_run(module_team, pod(annotations={"a": "x" * (2**18 - 1)}))
    assert (answer.ok, "no room" in answer.headers["Warning"]) == (True, True)


def test_the_restricted_level_admits_our_containers_which_get_no_kubernetes_token(cluster):
    security = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    body = pod(
        pod_spec(container={"securityContext": security}),
        annotations=INJECT_SDK,
    )
    with cluster.namespace({"pod-security.kubernetes.io/enforce": "restricted"}) as team:
        ours = team.create(body, dryRun="All")["spec"]["initContainers"]
    assert [(c["name"], {mount["name"] for mount in c["volumeMounts"]}) for c in ours] == [
        ("mldiag-sdk", {"mldiag-sdk", "mldiag-token"}),
        ("mldiag-pythonpath-0", {"mldiag-sdk", "mldiag-token"}),
        ("mldiag-sidecar", {"mldiag-shared", "mldiag-token"}),
    ]


def test_slips_in_annotations_and_labels_come_back_as_warnings(module_team):
    slip = dry_run(module_team, pod(annotations={"mldiagnostics.dev/port": "http"}))
    assert "mldiagnostics.dev/port is ignored: 'http' is not a port number" in slip.headers["Warning"]
    assert sidecars.of(slip.json())
    assert (
        'counts as \\"false\\"'
        in dry_run(module_team, pod(labels=dict.fromkeys(LABEL, "ture"))).headers["Warning"]
    )
    assert "Warning" not in dry_run(module_team, pod()).headers


class OlderWebhook(http.server.BaseHTTPRequestHandler):
    """Drops a field that it does not know, as one with old Go types does."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
        patch = [
            {"op": "remove", "path": "/spec/initContainers/0/restartPolicy"},
            {"op": "add", "path": "/metadata/labels/older", "value": "yes"},
        ]
        encoded = base64.b64encode(json.dumps(patch).encode()).decode()
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": encoded}
        body = json.dumps(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


@contextlib.contextmanager
def older_webhook(team, directory):
    authority = issue(None, [], timedelta(days=1), datetime.now(UTC))
    (directory / "pair").write_text(
        "".join(issue(authority, ["127.0.0.1"], timedelta(days=1), datetime.now(UTC)))
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(directory / "pair")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), OlderWebhook) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        bundle = base64.b64encode(authority.certificate.encode()).decode()
        webhook = {
            "name": "older.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}", "caBundle": bundle},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": team.name}},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
            ],
        }
        # Webhooks are called in order of name.
        team.cluster.call(
            "POST", WEBHOOK_CONFIGURATION.path(), {"metadata": {"name": team.name}, "webhooks": [webhook]}
        )
        try:
            yield
        finally:
            team.cluster.call("DELETE", WEBHOOK_CONFIGURATION.path(None, team.name))
            server.shutdown()


def test_training_starts_after_a_later_webhook_has_dropped_the_restart_policy(team, tmp_path):
    body = pod(pod_spec("pass", restartPolicy="Never"))
    with older_webhook(team, tmp_path):
        eventually(lambda: team.create(body, dryRun="All")["metadata"]["labels"]["older"])
        admitted = team.create(body)
    assert (admitted["metadata"]["labels"]["older"], sidecars.of(admitted)["restartPolicy"]) == (
        "yes",
        "Always",
    )
    team.wait_phase("p", "Completed")
