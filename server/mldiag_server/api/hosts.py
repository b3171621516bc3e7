"""What each rank is doing now."""

from __future__ import annotations

import asyncio
import collections
import secrets

from mldiag_schema import wire
from mldiag_schema.records import RankName, RankNow, StackGroup, Stacks
from mldiag_server.diagnosis.snapshot import RankState, rank_states
from mldiag_server.live import LiveRun

INSPECTED_HOSTS = 16
INSPECT_SECONDS = 6
RECENT = 30


def _ranks(run: LiveRun, when: float) -> list[RankState]:
    return sorted(
        rank_states(run, when),
        key=lambda rank: (rank.number is None, rank.number, rank.host.pod),
    )


def _utilizations(run: LiveRun, rank: RankState, when: float) -> dict[str, float]:
    values = collections.defaultdict(list)
    for layout, time, sampled in run.history.latest_samples(rank.host.number):
        if when - time - run.history.skew(rank.host.number) < RECENT:
            for series, value in zip(layout.series, sampled, strict=True):
                if series.name.endswith(("_utilization", "_duty_cycle", "_waiting")):
                    values[series.name].append(value)
    return {name: sum(each) / len(each) for name, each in values.items()}


def now(run: LiveRun, when: float) -> list[RankNow]:
    blamed = {
        (culprit.pod, culprit.rank) for incident in run.open_incidents() for culprit in incident.culprits
    }
    return [
        RankNow(
            pod=rank.host.pod,
            rank=rank.number,
            node=rank.host.node,
            state=rank.state,
            step=rank.pulse.step if rank.pulse else None,
            location=rank.location,
            blamed=(rank.host.pod, rank.number) in blamed,
            metrics=_utilizations(run, rank, when),
        )
        for rank in _ranks(run, when)
    ]


async def _inspect(run: LiveRun, host: int) -> wire.Inspection:
    key = (host, secrets.token_hex(8))
    run.inspections[key] = asyncio.get_running_loop().create_future()
    try:
        run.links[host].send(wire.Inspect(id=key[1]))
        return await asyncio.wait_for(run.inspections[key], INSPECT_SECONDS)
    except (TimeoutError, KeyError):  # it does not answer, or has just left
        return wire.Inspection(id=key[1])
    finally:
        del run.inspections[key]


async def stacks(run: LiveRun, when: float, inspect: bool) -> Stacks:
    """With `inspect`, up to 16 hosts are asked for all their threads and their TPU cores, one of each group first."""
    alike = collections.defaultdict(list)
    for rank in _ranks(run, when):
        alike[rank.state, tuple(rank.stack)].append(rank)
    groups = sorted(alike.items(), key=lambda group: len(group[1]))
    ordered = [members[0] for _, members in groups] + [rank for _, members in groups for rank in members[1:]]
    asked = list(dict.fromkeys(r.host.number for r in ordered if inspect and r.host.number in run.links))[
        :INSPECTED_HOSTS
    ]
    answers = dict(zip(asked, await asyncio.gather(*(_inspect(run, host) for host in asked)), strict=True))

    def threads(rank: RankState) -> dict[str, list[str]]:
        answer = answers.get(rank.host.number)
        return answer.threads.get(rank.process.key, {}) if answer and rank.process else {}

    return Stacks(
        groups=[
            StackGroup(
                state=state,
                location=members[0].location,
                stack=list(stack),
                hosts=[RankName(pod=rank.host.pod, rank=rank.number) for rank in members],
                threads=threads(members[0]),
            )
            for (state, stack), members in groups
        ],
        cores={run.hosts[host].pod: answer.cores for host, answer in answers.items() if answer.cores},
    )
