"""Samples of each format as version 1 wrote it. They are never changed: every later release must read them."""

import json
import shutil
import sqlite3
from pathlib import Path

import yaml

from mldiag_kube.client import Kind
from mldiag_schema import wire
from mldiag_schema.frames import Frame
from mldiag_schema.resources import MLRun, ProfileCapture
from tests.support.rig import Rig

SAMPLES = Path(__file__).with_name("v1")


async def assert_whole(rig):
    points, run = await rig.get("/points", name="loss"), await rig.get()
    assert [(p["value"], p["step"], p["labels"]) for p in points] == [
        (2.5, 0, {}),
        ("NaN", 1, {}),
        (1.5, None, {"split": "eval"}),
    ]
    assert (points[0]["time"], points[0]["rank"]) == ("2027-01-15T08:00:01.000000Z", 0)
    assert (run["display_name"], run["configs"]["user"], run["step"]) == ("llama", {"lr": 0.1}, 1)
    assert (run["dropped"], run["profiles"][0]["results"][0]["files"][0]["size"]) == (
        {"unusable value": 1},
        1340,
    )
    assert (await rig.get("/stacks"))["groups"][0]["stack"] == ["train.py:9 in main"]  # its fault's
    (process,) = (await rig.run()).processes[0].values()
    assert process.pulse.stack == [Frame("train.py", 8, "main")]


async def test_the_sidecar_reads_the_spool(tmp_path):
    shutil.copytree(SAMPLES / "spool", tmp_path / "spool")
    async with Rig(f"sqlite:///{tmp_path}/db", tmp_path / "volume") as rig:
        async with rig.agent(tmp_path / "spool", tmp_path / "token"):
            pass
        await assert_whole(rig)


async def test_the_server_accepts_the_batch_also_with_fields_of_a_later_sidecar(tmp_path):
    async with Rig(f"sqlite:///{tmp_path}/db", tmp_path / "volume") as rig, rig.uplink() as (exchange, _):
        answer = await exchange(json.dumps(json.loads((SAMPLES / "batch.json").read_text()) | {"later": 1}))
        await assert_whole(rig)
        assert await rig.values("tpu_duty_cycle") == [80, 90]
    assert json.loads((SAMPLES / "downlink.jsonl").read_text().splitlines()[0]).keys() <= answer.keys()


def test_what_the_server_sends_keeps_every_field():
    for line in (SAMPLES / "downlink.jsonl").read_text().splitlines():
        assert json.loads(line).items() <= wire.DOWNLINK.validate_json(line).model_dump().items()


async def test_the_database_opens_whole(tmp_path):
    with sqlite3.connect(tmp_path / "db") as connection:
        connection.executescript((SAMPLES / "database.sql").read_text())
    async with Rig(f"sqlite:///{tmp_path}/db", tmp_path / "volume") as rig:
        await assert_whole(rig)
        duty = await rig.get("/points", name="tpu_duty_cycle")
        assert {(point["value"], point.get("max")) for point in duty} == {
            (80, 80),
            (90, None),
        }  # thinned, and raw
        assert (await rig.get("/incidents"))[0]["culprits"][0]["location"] == "train.py:9 in main"


def test_the_api_server_and_the_models_keep_every_field_of_the_resources(team):
    run, capture = yaml.safe_load_all((SAMPLES / "resources.yaml").read_text())
    for body, model in (
        (capture, ProfileCapture),
        (run, MLRun),
    ):  # or the run's trigger would make the capture
        name, kind = team.create(body)["metadata"]["name"], Kind(body["apiVersion"], body["kind"])
        stored = team.cluster.call(
            "PATCH",
            kind.path(team.name, name, "status"),
            [{"op": "add", "path": "/status", "value": body["status"]}],
            "application/json-patch+json",
        )
        assert model.model_validate(stored).manifest() == {"spec": body["spec"], "status": body["status"]}
