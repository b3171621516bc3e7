"""Settings that reach a process as `MLDIAG_*` variables."""

from __future__ import annotations

import os
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from mldiag_schema import names


class Environment(BaseModel):
    model_config = ConfigDict(
        alias_generator=lambda field: f"MLDIAG_{field.upper()}",
        validate_by_name=True,
        use_attribute_docstrings=True,
    )

    @classmethod
    def load(cls) -> Self:
        """An empty variable counts as unset. A bad one ends the process, naming it."""
        try:
            return cls.model_validate({name: value for name, value in os.environ.items() if value})
        except ValidationError as error:
            raise SystemExit("; ".join(f"{e['loc'][0]}: {e['msg']}" for e in error.errors())) from None

    def variables(self) -> dict[str, str]:
        values = self.model_dump(by_alias=True, exclude_defaults=True)
        return {name: str(value) for name, value in values.items()}


class SidecarEnvironment(Environment):
    """What the webhook tells a sidecar."""

    dir: str
    run: str
    pod: str = ""
    namespace: str = ""
    node: str = ""
    attempt: int = 0
    """Holds until the server has said better."""
    operator_url: str
    operator_ip: str | None = None
    """For pods without cluster DNS."""
    operator_ca: str | None = None
    token_file: str
    gcs_path: str | None = None
    host: str = ""
    port: int = names.SIDECAR_PORT
    """Serves /metrics and /healthz. 0: nothing is served."""
    profiler_port: str = ""
    """Where a program without the SDK may run a profiler server."""
    tpu_ports: str = ""
    """This and `profiler_port` are copied from the workload's variables, so they may hold anything."""
    pgle: bool = False
    """The workload is known to set JAX_ENABLE_PGLE."""
    accelerator: bool = False
    storage_limit: int | None = None
    """The pod's ephemeral storage in bytes, past which it would be evicted."""
    interval: float = 5
    log_metrics: bool = True
