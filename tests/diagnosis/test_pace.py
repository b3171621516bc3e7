"""Stragglers and slowdowns, on virtual time and on real traces."""

import collections
import re

import pyarrow.parquet
import pytest

from mldiag_schema import wire
from mldiag_server.diagnosis import options
from mldiag_server.diagnosis.detectors import stragglers
from tests.support.simulation import LOAD, STUCK, Job, blamed, training


def slow_down(job, rank, factor):
    """That rank works longer, and the others wait for as long."""
    job.step_seconds *= factor
    for host in job.hosts:
        host.waiting = (host.waiting + (factor - 1) * (host.rank != rank)) / factor


@pytest.mark.parametrize("hosts", [2, 4, 64])
async def test_a_rank_that_slows_the_job_by_30_percent_is_named_within_a_minute(hosts):
    job = await training(120, hosts=hosts)
    slow_down(job, 1, 1.3)
    straggler, seconds = await job.until_incident()
    assert (straggler.kind, blamed(straggler), seconds <= 60) == ("Straggler", [(1, LOAD)], True)
    assert 18 <= int(straggler.summary.partition("about ")[2].partition("%")[0]) <= 45
    await job.pass_time(300)
    assert len(job.incidents) == 1  # and so no Slowdown beside it
    job.step_seconds = 1
    for host in job.hosts:
        host.waiting = 0.5
    await job.pass_time(90)
    assert straggler.resolved


def prefetch(job, slowest):
    """The job is bound by its input. All but the slowest rank have theirs ready, and only wait."""
    for host in job.hosts:
        host.waiting = 0.02 if slowest in (None, host.rank) else 0.99


@pytest.mark.parametrize(("factor", "said"), [(1.04, []), (2, ["about 100% slower"])])
async def test_with_prefetching_the_steps_say_what_a_rank_costs(factor, said):
    job = Job(step_seconds=0.2)
    prefetch(job, None)
    await job.pass_time(30)
    job.step_seconds, began = 0.2 * factor, job.now
    prefetch(job, 1)
    await job.pass_time(1200, tick=5)  # longer than windows are remembered
    assert [re.search(r"about \d+% slower", each.summary)[0] for each in job.incidents] == said
    assert all(abs(each.started - began) <= 10 and not each.resolved for each in job.incidents)


@pytest.mark.parametrize(
    ("own", "theirs", "said"),
    [(0.3, 0.7, r"up to [5-8]\d% slower"), (0.02, 0.99, r"keeps its peers waiting 9\d% of the time")],
)
async def test_of_a_rank_that_was_always_behind_only_a_bound_is_known(own, theirs, said):
    job = Job()
    for host in job.hosts:
        host.waiting = own if host.rank == 1 else theirs
    straggler, _ = await job.until_incident(90)
    assert blamed(straggler) == [(1, LOAD)]
    assert re.search(said, straggler.summary)


@pytest.mark.parametrize(
    "waits",
    [
        {0: [0.1, 0.1, 0.1, 0.2, 1, 1, 1], 1: [0.1, 0.1, 0.1, 0.6, 1, 1, 0.6]},
        {0: [0.1, 1, 0.1, 1, 0.1, 1, 0.1], 1: [0.55] * 7},
    ],
)
def test_a_pause_that_all_share_makes_no_straggler_of_the_host_whose_windows_cut_it_differently(waits):
    assert stragglers.lagging(waits, stragglers.THRESHOLD) == {}


async def test_a_workload_can_raise_the_threshold():
    job = await training(options={"straggler-threshold": "200%", "slowdown-threshold": "off"})
    slow_down(job, 1, 1.5)
    await job.pass_time(300)
    assert not job.incidents


def test_a_threshold_that_cannot_be_read_is_unset_and_named():
    given = {"hang-timeout": "5 minutes", "straggler-threshold": "a lot", "slowdown-threshold": "Off"}
    assert [options.threshold(given, name) for name in given] == [300, None, float("inf")]
    (complaint,) = options.complaints(given)
    assert "straggler-threshold is ignored: 'a lot' is not a percentage" in complaint


async def test_work_that_overlaps_a_saturated_accelerator_holds_nobody_back():
    job = await training()
    for host in job.hosts:
        host.waiting, host.device = 0.95 if host.rank else 0.5, lambda: wire.Device(duty_cycle=99)
    await job.pass_time(300)
    assert not job.incidents


async def test_slower_steps_on_all_ranks_are_a_slowdown_until_they_recover():
    job = await training(300)
    job.step_seconds = 1.5
    slowdown, seconds = await job.until_incident()
    assert (slowdown.kind, slowdown.culprits, seconds <= 75) == ("Slowdown", [], True)
    assert "1.5s instead of 1s" in slowdown.summary
    await job.pass_time(5000, tick=5)
    assert not slowdown.resolved  # it never becomes the baseline
    job.step_seconds = 1
    await job.pass_time(90)
    assert (len(job.incidents), bool(slowdown.resolved)) == (1, True)


async def test_a_fallen_duty_cycle_is_a_slowdown():
    job, duty = Job(), 90
    job.records_steps = False
    for host in job.hosts:
        host.device = lambda: wire.Device(duty_cycle=duty)
    await job.pass_time(300)
    duty = 50
    assert "from 90% to 50%" in (await job.until_incident())[0].summary


@pytest.mark.parametrize(("hosts", "hours"), [(4, 24), (512, 0.1)])
async def test_noisy_healthy_hosts_give_no_incident(hosts, hours):
    job = Job(hosts, step_seconds=2)
    job.noise = 0.2
    for host in job.hosts:
        host.clock = job.dice.uniform(-30, 30)
    for _ in range(int(hours * 30)):  # every two minutes, something harmless
        usual = job.dice.uniform(0.2, 0.9)
        for host in job.hosts:
            host.waiting, host.reachable = usual + job.dice.uniform(-0.02, 0.02), job.dice.random() > 0.02
        await job.pass_time(100, tick=5)
        rank, activity = (
            job.dice.randrange(hosts),
            job.dice.choice(["work", "checkpoint", "compile", "evaluate"]),
        )
        for host in job.hosts:
            host.reachable = True
        job.stop({rank: (STUCK, activity)})
        await job.pass_time(5 if activity == "work" else 20, tick=5)
        job.resume()
    assert [incident.summary for incident in job.incidents] == []


@pytest.mark.parametrize(("trace", "expected"), [("AR", [0]), ("ST", [])])
def test_real_traces(shared_data, trace, expected):
    """A rank waits for the part of a step in which it does not compute. Its role is its pipeline stage."""
    ends, computing = collections.defaultdict(float), collections.defaultdict(float)
    for row in pyarrow.parquet.read_table(shared_data / "traces" / f"trace-{trace}.parquet").to_pylist():
        ends[row["step"]] = max(ends[row["step"]], row["start_ts"] + row["duration"])
        computing[row["stage"], row["rank"], row["step"]] += row["duration"] * row["optype"].endswith(
            "-compute"
        )
    stages = collections.defaultdict(lambda: collections.defaultdict(list))
    for (stage, rank, step), seconds in sorted(computing.items()):
        stages[stage][rank].append(1 - seconds / ends[step])
    for start in range(len(ends) - stragglers.WINDOWS + 1):
        windows = [
            {rank: waits[start : start + stragglers.WINDOWS] for rank, waits in s.items()}
            for s in stages.values()
        ]
        assert [
            rank for stage in windows for rank in stragglers.lagging(stage, stragglers.THRESHOLD)
        ] == expected
