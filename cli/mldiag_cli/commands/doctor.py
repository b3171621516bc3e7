"""`doctor`."""

from __future__ import annotations

from typing import Annotated

import typer

from mldiag_cli import Failure, output
from mldiag_cli.output import Format
from mldiag_client.cluster import ClusterConnection
from mldiag_client.connection import Connection

Subject = Annotated[
    str | None,
    typer.Argument(
        metavar="[POD_OR_JOBSET]", help="Also a Job, LeaderWorkerSet, RayJob, TrainJob, PyTorchJob or MLRun."
    ),
]


async def doctor(connection: Connection, form: Format, subject: Subject = None) -> None:
    """Check the install, and say why a pod or workload has no sidecar or is not reporting."""
    # They import the Kubernetes library, which would cost every other command time and memory.
    from mldiag_cli.checks import Status, admission, install, workloads

    if not isinstance(connection, ClusterConnection):
        raise Failure("doctor checks a cluster. Set KUBECONFIG or --context, and leave out --local")
    probe = await admission.probe(connection.kube, connection.namespace)
    found = [finding async for finding in install.findings(connection, probe)]
    if subject:
        found += [finding async for finding in workloads.findings(connection, subject, bool(probe.sidecar))]
    problems = [finding.check for finding in found if finding.status == Status.PROBLEM]
    report = {"ok": not problems, "checks": [finding._asdict() for finding in found]}
    output.show(form, report, ["check", "status", "message"], found)
    if problems:
        raise Failure(f"these checks found a problem: {', '.join(dict.fromkeys(problems))}")
