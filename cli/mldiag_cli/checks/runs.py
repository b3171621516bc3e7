"""What a run's conditions say, and what was mistyped. The user may read an MLRun, if not its workload."""

from __future__ import annotations

from collections.abc import Iterator

from mldiag_cli.checks import Finding, Status
from mldiag_kube import kueue
from mldiag_kube.client import MLRUN, Kube, Object, ignoring
from mldiag_kube.lineage import Lineages


async def newest(kube: Kube, namespace: str, workload: str) -> Object | None:
    with ignoring(403):
        runs = [
            run async for run in kube.each(MLRUN, namespace) if run["spec"]["workload"]["name"] == workload
        ]
        return max(runs, key=lambda run: run["metadata"]["creationTimestamp"], default=None)
    return None


async def complaints(kube: Kube, namespace: str, body: Object) -> list[str]:
    """About a pod or a workload and its owners, if the user may read those."""
    with ignoring(403):
        return (await Lineages(kube).of(body, namespace)).complaints
    return []


def findings(run: Object | None, mistyped: list[str]) -> Iterator[Finding]:
    """`mistyped` is what was found without the run, as there is none where the label is wrong."""
    conditions = {each["type"]: each for each in ((run or {}).get("status") or {}).get("conditions") or []}
    if held := conditions.get("Admitted"):
        status = Status.PROBLEM if held["reason"] in kueue.NEEDS_SOMEONE else Status.NOTE
        yield Finding("queue", status, held["message"])
    known = conditions.get("Configured", {}).get("message", "")
    for message in filter(None, [known, *(each for each in dict.fromkeys(mistyped) if each not in known)]):
        yield Finding("options", Status.PROBLEM, message)
