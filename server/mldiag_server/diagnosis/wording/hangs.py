"""A hang in English."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from mldiag_schema.durations import spoken
from mldiag_schema.records import Run
from mldiag_server.diagnosis.detectors.blame import Blame, Reason
from mldiag_server.diagnosis.detectors.hangs import Hang
from mldiag_server.diagnosis.findings import Text
from mldiag_server.diagnosis.snapshot import RankState
from mldiag_server.diagnosis.wording import names

SHOWN_PLACES = 5
SHOWN_THREADS = 3


def hang(finding: Hang, run: Run) -> Text:
    ranks, blame, pace = finding.ranks, finding.blame, finding.pace
    steps = [rank.pulse.step for rank in ranks if rank.pulse and rank.pulse.step is not None]
    stopped = f"The job has stopped after step {max(steps)}" if steps else "The job is not advancing"
    normal = "" if pace.normal_gap is None else f"; its longest normal gap is {pace.normal_gap:.3g}s"
    places = collections.Counter((rank.state, rank.main_line) for rank in ranks if rank.pulse)
    commonest = places.most_common(SHOWN_PLACES)
    evidence = [
        f"It had not advanced for {spoken(pace.known_until - pace.advanced)} when this was seen{normal}.",
        *(f"{count} of {len(ranks)} ranks: {state} at {line}" for (state, line), count in commonest),
        *_dead_threads(blame.ranks if blame else ranks)[:SHOWN_THREADS],
    ]
    show_threads = f"`mldiag stacks {names.in_command(run)} --threads`"
    if blame:
        predicate, advice = _predicate_and_advice(blame, show_threads)
        return Text(f"{stopped}: {names.of_ranks(blame.ranks)} {predicate}.", advice, evidence)
    lines = [line for _, line in places]
    where = f"every rank is at {lines[0]}" if len(lines) == 1 else "no rank stands out"
    advice = (
        "Suspect what all ranks share: the interconnect, storage, or a deadlock in the program."
        f" {show_threads} shows their threads and TPU cores. If such pauses are normal, set the"
        " annotation mldiagnostics.dev/hang-timeout."
    )
    return Text(f"{stopped}, and {where}.", advice, evidence)


def _predicate_and_advice(blame: Blame, show_threads: str) -> tuple[str, str]:
    first = blame.ranks[0]
    look_at_line = f"Look at that line: what is it waiting for? {show_threads} shows its other threads."
    look_at_host = "Check that host and its node. If it recurs there, cordon the node and restart the job."
    match blame.reason:
        case Reason.SILENT:
            return (
                f"is silent; it was last seen at {blame.line}",
                "It holds the GIL in native code, or its process is stopped. Look at the calls that follow that line.",
            )
        case Reason.SILENT_WHILE_PEERS_ADVANCE:
            return f"is silent; it was last seen at {blame.line}", look_at_line
        case Reason.STUCK:
            return f"is stuck at {blame.line}", look_at_line
        case Reason.EXITED:
            return (
                "has left its program, while the others still wait for it",
                "Every rank must take part in each collective. Check why it left the loop: did its data run out?",
            )
        case Reason.UNREACHABLE:
            return "no longer reports; its node may be down", look_at_host
        case Reason.NOT_STARTED:
            return "has not started, while the others wait for it", "`kubectl describe pod` says why."
        case Reason.NOT_ARRIVED:
            return "has not arrived where the others wait for it", "Read that pod's logs."
        case Reason.BEHIND:
            assert first.pulse
            return f"is behind, at step {first.pulse.step} and {blame.line}", look_at_line
        case Reason.OTHER_LAUNCH:
            assert first.device
            return f"is alone at {first.device.latest.launch} on its TPU", look_at_host
        case Reason.IDLE_DEVICE:
            return "has an idle TPU, while the others' are busy waiting", look_at_host


def _dead_threads(ranks: Sequence[RankState]) -> list[str]:
    """A loader's thread that has died leaves the main thread waiting for ever."""
    return [
        f"Earlier, the thread {fault.thread} of {names.of_ranks([rank])} died at {fault.location} with {fault.brief()}"
        for rank in ranks
        if rank.process and (fault := rank.process.state.thread_fault)
    ]
