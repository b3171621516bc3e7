"""Profile sessions: which hosts take part, what each has reported, and what that adds up to."""

from __future__ import annotations

import itertools
from collections import Counter

from mldiag_schema import durations, wire
from mldiag_schema.records import Host, HostProfile, Profile, Session
from mldiag_schema.resources import DEFAULT_CAPTURE_HOSTS, CaptureHosts, CaptureOptions, CapturePhase
from mldiag_server.live import LiveRun

LEAD = 1.5  # seconds for the command to reach every host before they all start
ANSWER_SECONDS = 30
MAX_SESSIONS = 10_000


def select(run: LiveRun, options: CaptureOptions) -> tuple[list[Host], list[str]]:
    """The hosts to capture, and those that were asked for and are not there."""
    if options.pods:
        by_name = {host.pod: host for host in run.current_hosts()}
        wanted = dict.fromkeys(options.pods)
        return [by_name[pod] for pod in wanted if pod in by_name], [
            pod for pod in wanted if pod not in by_name
        ]
    hosts = run.training_hosts()
    if options.ranks:
        by_rank = {rank: host for host in hosts for rank in run.ranks_of(host)}
        found = {by_rank[rank].number: by_rank[rank] for rank in options.ranks if rank in by_rank}
        return list(found.values()), [
            f"rank {rank}" for rank in dict.fromkeys(options.ranks) if rank not in by_rank
        ]
    hosts = [host for host in hosts if not (host.ended or host.terminating)]
    hosts.sort(key=lambda host: (run.ranks_of(host), host.pod))
    if options.all_hosts or len(hosts) <= DEFAULT_CAPTURE_HOSTS:
        return hosts, []
    return [hosts[i * len(hosts) // DEFAULT_CAPTURE_HOSTS] for i in range(DEFAULT_CAPTURE_HOSTS)], []


def begin(run: LiveRun, name: str, request: str, options: CaptureOptions, now: float) -> Session:
    """Records a session. Once that is saved, `send` starts it."""
    numbered = (f"{name[:240]}-{number}" for number in itertools.count(2))
    name = next(each for each in itertools.chain([name], numbered) if each not in run.sessions)
    levels = options.model_dump(
        include={"host_tracer_level", "device_tracer_level", "python_tracer_level"}, exclude_none=True
    )
    duration = durations.seconds(options.duration)
    command = wire.Capture(
        session=name, start=now + LEAD, duration=duration, gcs_path=run.record.gcs_path, **levels
    )
    session = Session(
        session=name,
        kind="on-demand",
        attempt=run.record.attempt,
        started=command.start,
        request=request,
        command=command,
    )
    run.touch(session)
    hosts, missing = select(run, options)
    for host in hosts:
        run.touch(result := HostProfile(session=name, host=host.number, pod=host.pod))
        if not host.injected:
            _fail(run, result, "NoSidecar", f"the pod has no sidecar; `mldiag doctor {host.pod}` says why")
    for absent in missing:
        if absent.isprintable():
            cause = "it is not among the run's hosts now"
        else:
            absent, cause = repr(absent), "the name has a character that no host's name can have"
        result = HostProfile(session=name, host=None, pod=absent)
        _fail(run, result, "NoSuchHost", f"{cause}; `mldiag describe {run.record.name}` lists the hosts")
    return session


def send(run: LiveRun, session: Session) -> None:
    for result in run.profiles[session.session].values():
        if session.command and not result.final and result.host in run.links:
            run.links[result.host].send(session.command)


def owed(run: LiveRun, host: Host) -> list[wire.Capture]:
    """Commands to repeat to a host that has just connected."""
    results = ((session.command, run.profiles[name].get(host.pod)) for name, session in run.sessions.items())
    return [
        command
        for command, result in results
        if command and result and result.host == host.number and not result.final
    ]


def note(run: LiveRun, host: Host, report: wire.ProfileReport, now: float) -> None:
    if report.session not in run.sessions:
        if not report.programmatic or len(run.sessions) >= MAX_SESSIONS:
            return
        run.touch(
            Session(
                session=report.session,
                kind="programmatic",
                attempt=host.attempt,
                started=report.started or now,
            )
        )
    result = run.profiles[report.session].get(host.pod)
    if result is None and not report.programmatic:
        return
    result = result or HostProfile(session=report.session, host=host.number, pod=host.pod)
    # Several processes of a pod report one by one, and a stored file is worth having however late.
    result.files += [file for file in report.files if file.name not in {known.name for known in result.files}]
    if result.state == "Succeeded":
        result.message = report.message or result.message
    elif not result.final or report.state == "Succeeded":
        result.state, result.reason, result.message = report.state, report.reason, report.message
    run.touch(result)


def expire(run: LiveRun, now: float, listening_since: float) -> bool:
    """Fails the hosts that can no longer answer. Returns whether there were any."""
    changed = False
    for name, session in run.sessions.items():
        began = max(session.started, listening_since)
        taking = (
            (session.command.duration if session.command else 0)
            + wire.EXPORT_SECONDS
            + 2 * wire.UPLOAD_SECONDS
        )
        for result in (
            result for result in run.profiles[name].values() if not result.final and result.host is not None
        ):
            host = run.hosts[result.host or 0]
            if host.ended and host.number not in run.links:
                _fail(run, result, "PodEnded", "the pod ended before its profile was stored")
            elif result.state == "Pending" and now > began + ANSWER_SECONDS:
                _fail(
                    run,
                    result,
                    "NotReporting",
                    f"the sidecar did not answer; `mldiag doctor {host.pod}` says why",
                )
            elif now > began + taking:
                _fail(run, result, "Timeout", "the host did not finish in time; try a shorter capture")
            changed |= result.final
    return changed


def busy(run: LiveRun) -> str | None:
    """The on-demand session that is under way."""
    on_demand = (name for name, session in run.sessions.items() if session.command)
    return next(
        (name for name in on_demand if not all(result.final for result in run.profiles[name].values())), None
    )


def exporting(run: LiveRun) -> bool:
    """Whether a profiler may be holding the program up."""
    session = busy(run)
    return session is not None and any(
        result.state == "Capturing" for result in run.profiles[session].values()
    )


def summarize(run: LiveRun, session: Session, now: float) -> Profile:
    results = sorted(run.profiles[session.session].values(), key=lambda result: result.pod)
    states = Counter(result.state for result in results)
    hosts = CaptureHosts(total=len(results), succeeded=states["Succeeded"], failed=states["Failed"])
    failure = next((f"{result.pod}: {result.message}" for result in results if result.state == "Failed"), "")
    if states["Pending"] or states["Capturing"]:
        exporting = session.command and now > session.started + session.command.duration + 2
        phase = CapturePhase.CAPTURING
        message = (
            f"The profiler is exporting; it has {wire.EXPORT_SECONDS // 60} minutes."
            if exporting
            else "Tracing."
        )
    elif states["Uploading"]:
        phase, message = CapturePhase.UPLOADING, "Storing the files."
    elif not hosts.succeeded:
        phase, message = CapturePhase.FAILED, f"No host gave a profile. {failure}"
    else:
        phase = CapturePhase.PARTIALLY_SUCCEEDED if hosts.failed else CapturePhase.SUCCEEDED
        warning = next(
            (f"{r.pod}: {r.message}." for r in results if r.state == "Succeeded" and r.message), ""
        )
        failed = f"{hosts.failed} of {hosts.total} hosts failed. {failure}." if hosts.failed else ""
        saving = f"Save it with: mldiag download {run.record.name} {session.session} DIR"
        message = " ".join(filter(None, [failed, warning, saving]))
    locations = Counter(file.location for result in results for file in result.files)
    location = locations.most_common(1)[0][0] if locations else None
    return Profile(
        **dict(session), phase=phase, message=message, location=location, hosts=hosts, results=results
    )


def _fail(run: LiveRun, result: HostProfile, reason: str, message: str) -> None:
    result.state, result.reason, result.message = "Failed", reason, message
    run.touch(result)
