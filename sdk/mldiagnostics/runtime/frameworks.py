"""What can be learned from JAX and PyTorch without importing them or starting their backends."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from mldiagnostics.runtime.notices import harmless
from mldiagnostics.runtime.secrets import redact
from mldiagnostics.runtime.text import as_text


def imported(name: str) -> Any:
    """The module, once its import has finished."""
    module = sys.modules.get(name)
    return None if getattr(getattr(module, "__spec__", None), "_initializing", False) else module


def name() -> str | None:
    return "JAX" if imported("jax") else "PyTorch" if imported("torch") else None


def jax_backend() -> Any:
    """Not through JAX's functions: they start the backend, or wait on its lock while it starts."""
    return getattr(sys.modules.get("jax._src.xla_bridge"), "_default_backend", None)


def on_jax_compile(callback: Callable[[], None]) -> None:
    def listener(event: str, *_values: object, **_labels: object) -> None:
        if event.endswith("/backend_compile_duration"):
            with harmless("note a compilation"):
                callback()

    imported("jax").monitoring.register_event_duration_secs_listener(listener)


def _variable(*names: str) -> int | None:
    for each in names:
        value = os.environ.get(each, "").strip()
        if value.isascii() and value.isdigit() and len(value) < 10:
            return int(value)
    return None


def jax_rank() -> int | None:
    """None unless JAX runs as several processes."""
    backend = jax_backend()
    if backend is not None and backend.device_count() > backend.local_device_count():
        return int(backend.process_index())
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    return int(state.process_id) if state is not None and (state.num_processes or 1) > 1 else None


def launcher_rank() -> int | None:
    """Variables that count processes come first. Those that count hosts are refined by `LOCAL_RANK`."""
    if (rank := _variable("RANK", "SLURM_PROCID")) is not None:
        return rank
    host = _variable("NODE_RANK", "GROUP_RANK", "MLDIAG_RANK")
    if host is None and (index := _variable("JOB_COMPLETION_INDEX")) is not None:
        hosts_in_slice = len(os.environ.get("TPU_WORKER_HOSTNAMES", "").split(","))
        host = (_variable("MEGASCALE_SLICE_ID") or 0) * hosts_in_slice + index
    local = _variable("LOCAL_RANK")
    if local is None:
        return host
    return (host or 0) * (_variable("LOCAL_WORLD_SIZE") or 1) + local


def software_configs() -> dict[str, Any]:
    from importlib import metadata

    configs: dict[str, Any] = {"python_version": sys.version.split()[0]}
    if module := imported("jax") or imported("torch"):
        configs |= {"framework": name(), "framework_version": str(module.__version__)}
    for variable in ("XLA_FLAGS", "LIBTPU_INIT_ARGS"):
        if variable in os.environ:
            configs[variable.lower()] = redact(as_text(os.environ[variable]))
    for distribution in metadata.distributions(name="libtpu"):
        configs["libtpu_version"] = distribution.version
    return configs


def system_configs() -> dict[str, Any]:
    """What the workload's manifest says, until JAX knows better."""
    configs: dict[str, Any] = {}
    slices, slice_hosts = _variable("MLDIAG_SLICES"), _variable("MLDIAG_SLICE_HOSTS")
    if slices and slice_hosts:
        configs = {"num_slices": slices, "num_hosts": slices * slice_hosts}
    if (backend := jax_backend()) is not None:
        devices = backend.devices()
        configs["device_type"] = devices[0].device_kind
        processes = len({device.process_index for device in devices})
        if backend.platform == "tpu" or "num_hosts" not in configs:
            slices = (
                len({getattr(device, "slice_index", 0) for device in devices})
                if backend.platform == "tpu"
                else 1
            )
            configs |= {"num_slices": slices, "num_hosts": processes}
        if processes >= configs["num_hosts"]:  # else these are only this host's devices
            configs["slice_size"] = len(devices) // configs["num_slices"]
    return configs


def memory_readings() -> list[dict[str, Any]]:
    """JAX's own view of its GPUs' memory. On a TPU the sidecar reads this from the runtime."""
    backend = jax_backend()
    readings = []
    for device in backend.local_devices() if backend is not None and backend.platform == "gpu" else []:
        statistics = device.memory_stats() or {}
        labels = {"device": str(device.local_hardware_id)}
        for key in ("bytes_in_use", "peak_bytes_in_use", "bytes_limit"):
            if key in statistics:
                readings.append({"name": f"jax_{key}", "value": statistics[key], "labels": labels})
    return readings
