"""Our sampler against a simulated runtime, with the real libtpu as the judge."""

import asyncio
import importlib.util
import json
import os
import subprocess
import sys

import pytest

from mldiag_sandbox.processes import free_ports
from mldiag_sandbox.tpu import SimulatedTpu
from mldiag_sidecar import tpu, xspace
from mldiagnostics import spool
from tests.support.programs import Program
from tests.support.waiting import eventually

needs_libtpu = pytest.mark.skipif(
    not importlib.util.find_spec("libtpu"), reason='libtpu is not installed: pip install ".[libtpu]"'
)
ORACLE = """
import json, sys
from libtpu.sdk import tpumonitoring
print(json.dumps({name: tpumonitoring.get_metric(name).data() for name in sys.argv[1:]}))
"""


@pytest.fixture
def runtimes():
    started = []
    yield lambda **options: started.append(SimulatedTpu(**options)) or started[-1]
    for runtime in started:
        runtime.stop()


@needs_libtpu
async def test_all_fifteen_metrics_agree_with_libtpu(runtimes):
    runtimes(port=8431, chips=8)  # the only port that libtpu reads
    names = {
        "duty_cycle_pct" if name == "tpu_duty_cycle" else name: name for name in tpu.ESSENTIAL | tpu.OTHERS
    }
    done = subprocess.run(
        [sys.executable, "-c", ORACLE, *names], capture_output=True, text=True, timeout=120, check=True
    )
    theirs, ours = (
        json.loads(done.stdout.splitlines()[-1]),
        await tpu.TpuRuntime().read([8431], everything=True),
    )
    assert len(theirs) == 15
    for name, entries in theirs.items():
        numbers = [float(word) for entry in entries for word in entry.rpartition(":")[2].split(", ")[-5:]]
        assert numbers, name
        assert [v for key, v in ours.values.items() if key.name == names[name]] == pytest.approx(
            numbers, abs=0.006
        ), name
    statistics = [dict(key.labels) for key in ours.values if key.name == "hlo_execution_timing"][:5]
    assert [labels["statistic"] for labels in statistics] == ["mean", "p50", "p90", "p95", "p99.9"]


async def test_every_port_is_read_and_one_that_refuses_is_no_fault(runtimes):
    ports = [runtimes(chips=2).port, runtimes(chips=2, first_chip=2).port, *free_ports(1)]
    readings = await tpu.TpuRuntime().read(ports, everything=True)
    assert [dict(key.labels)["device"] for key in readings.values if key.name == "hbm_utilization"] == list(
        "0123"
    )
    assert sum(key.name == "tcp_min_rtt" for key in readings.values) == 10
    assert not readings.unavailable


async def test_a_late_or_hung_runtime_is_unavailable_with_the_reason_and_then_recovers(runtimes, monkeypatch):
    (port,), reader = free_ports(1), tpu.TpuRuntime()
    late = await reader.read([port], everything=False)
    assert not late.values
    assert "nothing listens" in late.unavailable["tpu_duty_cycle"]
    runtime = runtimes(port=port)
    async with asyncio.timeout(60):
        while (await reader.read([port], everything=False)).unavailable:
            await asyncio.sleep(0.1)
    runtime.answering.clear()
    with monkeypatch.context() as quicker:
        quicker.setattr(tpu, "DEADLINE", 0.2)
        hung = await reader.read([port], everything=False)
    assert not hung.values
    assert "did not answer" in hung.unavailable["hbm_utilization"]
    runtime.answering.set()
    assert (await reader.read([port], everything=False)).values


async def test_tpuz_gives_each_cores_program_and_hlo_location(runtimes):
    cores = await tpu.TpuRuntime().cores([runtimes(chips=2).port])
    assert [(core.core, core.launch_id, core.fingerprint) for core in cores] == [
        (0, 1, "be6642c61e"),
        (1, 1, "be6642c61e"),
    ]
    assert cores[0].hlo_location.startswith("HLO: fusion.11")


def readings_in_the_workload(tmp_path, accelerator, modules, until):
    """What the SDK's child reports while a program trains."""
    for name, source in modules.items():
        (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "site" / name).write_text(source)
    env = {
        "MLDIAG_ACCELERATOR": accelerator,
        "PYTHONPATH": str(tmp_path / "site"),
        "VBAR_CONTROL_SERVICE_URL": "127.0.0.1:9",
    }
    script = (
        "import sys; machinelearning_run('x'); input(); assert not {'libtpu', 'pynvml'} & set(sys.modules)"
    )
    program = Program(tmp_path, script, env=env)
    report = eventually(lambda: until(found := spool.read_json(program.spools.spool.readings)) and found)
    program.go_on().finish()
    return report


def values_of(report):
    return [(each["name"], *each["labels"].values(), each["value"]) for each in report["readings"]]


def test_host_side_tpu_metrics_are_parsed_in_the_formats_that_libtpu_documents(tmp_path):
    data = {
        "tensorcore_util": ["0.00", "20.50"],
        "ici_link_health": ["tray1.chip3.ici0.int: 10"],
        "tpu_throttle_score": ["3-1"],
    }
    source = f"""
from types import SimpleNamespace as N
DATA = {data}
tpumonitoring = N(list_supported_metrics=lambda: list(DATA), get_metric=lambda name: N(data=lambda: DATA[name]))
"""
    modules = {"libtpu/__init__.py": "", "libtpu/sdk.py": source}
    assert values_of(readings_in_the_workload(tmp_path, "tpu", modules, lambda r: r["readings"])) == [
        ("tpu_tensorcore_utilization", "0", 0),
        ("tpu_tensorcore_utilization", "1", 20.5),
        ("ici_link_health", "tray1.chip3.ici0.int", 10),
        ("tpu_throttle_score", "3", 1),
    ]


@needs_libtpu
def test_the_real_libtpu_without_a_tpu_gives_a_reason_and_no_zeros(tmp_path):
    report = readings_in_the_workload(
        tmp_path, "tpu", {}, lambda r: "yet" not in r["unavailable"]["libtpu.sdk"]
    )
    assert (report["readings"], report["unavailable"]) == ([], {"libtpu.sdk": "it gave no values"})


def test_a_library_that_hangs_with_the_gil_stalls_only_the_child(tmp_path):
    pid = tmp_path / "pid"
    source = f"import ctypes, os; open('{pid}', 'w').write(str(os.getpid())); ctypes.PyDLL(None).pause()"
    modules = {"libtpu/__init__.py": "", "libtpu/sdk.py": source}
    readings_in_the_workload(tmp_path, "tpu", modules, lambda _: pid.exists() and pid.read_text())
    assert not os.path.exists(f"/proc/{pid.read_text()}")


def test_gpus_are_read_through_nvml_where_its_binding_is_installed(tmp_path):
    source = """
from types import SimpleNamespace as N
NVMLError, nvmlInit, nvmlDeviceGetCount, nvmlDeviceGetHandleByIndex = OSError, int, lambda: 1, int
nvmlDeviceGetUtilizationRates, nvmlDeviceGetMemoryInfo = lambda _: N(gpu=93), lambda _: N(used=1, total=4)
"""
    report = readings_in_the_workload(
        tmp_path / "with", "gpu", {"pynvml.py": source}, lambda r: r["readings"]
    )
    assert values_of(report) == [("gpu_utilization", "0", 93), ("vram_utilization", "0", 25)]
    report = readings_in_the_workload(tmp_path / "without", "gpu", {}, lambda r: r["time"] is None)
    assert "nvidia-ml-py is not installed" in report["unavailable"]["nvml"]


@pytest.mark.parametrize("name", ["tpu-v6e", "gpu-jax"])
def test_real_profiles_pass_the_check_and_cut_ones_do_not(shared_data, name, tmp_path):
    whole = shared_data / "profiles" / f"{name}.xplane.pb"
    assert xspace.has_device(xspace.planes(whole))
    (cut := tmp_path / "cut").write_bytes(whole.read_bytes()[:-100])
    with pytest.raises(xspace.Damaged, match="cut short"):
        xspace.planes(cut)
