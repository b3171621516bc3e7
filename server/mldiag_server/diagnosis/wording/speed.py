"""A straggler and a slowdown in English."""

from __future__ import annotations

from mldiag_schema.records import Run
from mldiag_server.diagnosis.detectors.slowdowns import LASTING, STEP_SECONDS, Slowdown
from mldiag_server.diagnosis.detectors.stragglers import Straggler, slowing
from mldiag_server.diagnosis.findings import Text
from mldiag_server.diagnosis.wording import names

MOST_BOUNDED = 0.75  # beyond this share of waiting, the bound on the slowing says next to nothing


def straggler(finding: Straggler, run: Run) -> Text:
    work, steps, own_wait = finding.extra_work, finding.step_times, finding.own_wait
    where = f", spending the time at {work.line}" if work.line else ""
    pods = f"{finding.ranks[0].host.pod},{finding.peer.host.pod}"
    if steps:
        timing = f"A step takes {steps.behind:.3g}s, and took {steps.keeping_up:.3g}s while it kept up."
    else:
        timing = "No step was timed while it kept up. If its peers prefetch, they may be nearly as slow."
    return Text(
        summary=f"{names.of_ranks(finding.ranks, capital=True)} {_cost(finding)}{where}.",
        advice=(
            "If that line loads data, check this host's shard and its storage; otherwise check its CPU and node."
            f" `mldiag capture {names.in_command(run)} --pods {pods}` compares it with a peer."
        ),
        evidence=[
            f"It waits {own_wait:.0%} of the time, and its peers {own_wait + finding.extra_wait:.0%}.",
            f"It spends {work.share:.0%} of the time at that line, and its peers {work.peers_share:.0%}.",
            timing,
        ],
    )


def _cost(finding: Straggler) -> str:
    bound = slowing(finding.extra_wait)
    if finding.step_times:
        return f"makes the job about {min(bound, finding.step_times.slowing):.0%} slower"
    if finding.extra_wait <= MOST_BOUNDED:
        return f"makes the job up to {bound:.0%} slower"
    return f"keeps its peers waiting {finding.extra_wait:.0%} of the time"


def slowdown(finding: Slowdown, run: Run) -> Text:
    recent, baseline = finding.rise.recent, finding.rise.baseline
    if finding.cost == STEP_SECONDS:
        change = f"Steps take {recent:.3g}s instead of {baseline:.3g}s, {recent / baseline - 1:.0%} longer"
    else:
        change = f"The TPUs' duty cycle has fallen from {1 / baseline:.0f}% to {1 / recent:.0f}%"
    return Text(
        summary=f"{change}, and no rank stands out.",
        advice=(
            "Suspect what all ranks share: storage, the network, or a change in the work itself."
            f" `mldiag capture {names.in_command(run)}` shows where a step's time goes."
        ),
        evidence=[f"It has been so for at least {LASTING:.0f}s, against the median of this attempt so far."],
    )
