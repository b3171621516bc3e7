"""How ranks, runs and nodes are spoken of, in every kind of incident."""

from __future__ import annotations

from collections.abc import Sequence

from mldiag_schema.records import Run
from mldiag_server.diagnosis.snapshot import RankState


def subject(pod: str, rank: int | None, others: int = 0, *, capital: bool = False) -> str:
    """Such as `rank 3 (job-0-3) and 2 others`. A pod's own name is never given a capital."""
    name = pod if rank is None else f"{'Rank' if capital else 'rank'} {rank} ({pod})"
    return f"{name} and {others} {'other' if others == 1 else 'others'}" if others else name


def of_ranks(ranks: Sequence[RankState], *, capital: bool = False) -> str:
    return subject(ranks[0].host.pod, ranks[0].number, len(ranks) - 1, capital=capital)


def in_command(run: Run) -> str:
    """The arguments that name the run to `mldiag`. A local run has no namespace."""
    return run.name if run.workload.kind == "Process" else f"{run.name} -n {run.namespace}"


def with_node_record(advice: str, node: str, times_blamed: int, only_node: bool) -> str:
    conclusion = "but all hosts run on it" if only_node else "so cordon it unless the program was at fault"
    return f"{advice} Node {node} has now been the culprit {times_blamed} times, {conclusion}."
