"""Chooses between a cluster and this machine."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator
from typing import NamedTuple

from mldiag_cli import Failure
from mldiag_cli.cluster import ClusterConnection
from mldiag_cli.connection import Connection, NotFound
from mldiag_kube.client import Kube
from mldiag_kube.kubeconfig import NoKubeconfig
from mldiag_local.folders import run_folders


class Target(NamedTuple):
    namespace: str | None = None
    context: str | None = None
    kubeconfig: str | None = None
    local: bool = False
    run: str | None = None


async def _cluster(target: Target) -> Kube | None:
    """None for this machine: if asked, if RUN is a run of it, or if there is no cluster at all."""
    named = target.namespace or target.context or target.kubeconfig
    local = {folder.name for folder in run_folders()}
    if target.local or (target.run in local and not named):
        return None
    try:
        return await Kube.connect(target.kubeconfig, target.context)
    except NoKubeconfig:
        if named or "MLDIAG_URL" in os.environ or ("KUBECONFIG" in os.environ and not local):
            raise
        return None


@contextlib.asynccontextmanager
async def connect(target: Target) -> AsyncIterator[Connection]:
    if (kube := await _cluster(target)) is None:
        from mldiag_cli.local_connection import LocalConnection  # slow to import

        async with LocalConnection.opened() as connection:
            yield connection
        return
    try:
        yield ClusterConnection(kube, target.namespace or kube.namespace)
    except NotFound as error:
        if any(folder.name.rpartition("-")[0] == target.run for folder in run_folders()):
            raise Failure(f"{error}. For the run of that name on this machine, pass --local") from None
        raise
    finally:
        await kube.close()
