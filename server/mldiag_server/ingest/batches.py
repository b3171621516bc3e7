"""Applies one batch from one host."""

from __future__ import annotations

import collections
from typing import Any

from mldiag_schema import records, wire
from mldiag_schema.records import Host, Process
from mldiag_server import captures
from mldiag_server.hub import Hub
from mldiag_server.ingest import steps
from mldiag_server.live import LiveRun, layout_key
from mldiag_server.store import blocks, documents, samples
from mldiag_server.store.database import Rows

MAX_METRIC_NAMES = 10_000
MAX_LAYOUTS = 20_000
MAX_PROCESSES_PER_HOST = 50_000
MAX_CONFIG_BYTES = 4 * 2**20


class BadBatch(ValueError):
    pass


class Ingest:
    """Holds what one connection has told us about its samples' layouts."""

    def __init__(self, hub: Hub, run: LiveRun, host: Host) -> None:
        self._hub, self._run, self._host = hub, run, host
        self._layouts: dict[int, records.Layout] = {}
        self._noteworthy = False
        self._skew = 0.0
        self._still: set[int] = set()

    async def offsets(self) -> dict[str, int]:
        """Where each of the host's spools is committed up to."""
        run, number = self._run, self._host.number
        async with run.locks[number]:
            if number in run.uncertain:
                for record in await self._hub.database.read(
                    lambda connection: documents.of_run(connection, run.id)
                ):
                    if isinstance(record, Process) and record.host == number:
                        run.hold(record)
                run.uncertain.discard(number)
            return {key: process.offset for key, process in run.processes[number].items()}

    async def apply(self, batch: wire.Batch, now: float) -> dict[str, int]:
        """Points and the offset after them are committed together, and only then held in memory."""
        run, host = self._run, self._host
        async with run.locks[host.number]:
            if host.number in run.uncertain:
                raise BadBatch("an earlier batch may or may not have been stored; connect again")
            if len({update.key for update in batch.processes}) < len(batch.processes):
                raise BadBatch("a process appears twice")
            rows: Rows = [row for sample in batch.samples for row in self._sample(sample)]
            # The oldest first, since an attempt's first step is that of the first process to be heard.
            ordered = sorted(batch.processes, key=lambda update: update.state.started if update.state else 0)
            run.history.heard(host.number, now, now - batch.sent, batch.device)
            self._skew = run.history.skew(host.number)
            advanced = [process for update in ordered if (process := self._process(update, rows, batch))]
            for report in batch.profiles:
                captures.note(run, host, report, now)
                self._noteworthy = True
            # A sidecar that has had its last word starts again when its pod is restarted in place.
            self._set(
                host, reported=True, unavailable=batch.unavailable, drained=host.drained and batch.final
            )
            run.uncertain.add(host.number)
            await self._hub.save(run, rows)
            run.uncertain.discard(host.number)
            for process in advanced:
                run.hold(process)
            if batch.final:
                self._set(host, drained=True)
                await self._hub.save(run)
        for inspection in batch.inspections:
            if (waiting := run.inspections.get((host.number, inspection.id))) and not waiting.done():
                waiting.set_result(inspection)
        if self._noteworthy:
            self._noteworthy = False
            self._hub.on_change(run)
        return {update.key: run.processes[host.number][update.key].offset for update in batch.processes}

    def _set(self, record: records.Record, **fields: Any) -> None:
        for name, value in fields.items():
            if value is not None and getattr(record, name) != value:
                setattr(record, name, value)
                self._run.touch(record)
                self._noteworthy = True

    def _sample(self, sample: wire.Sample) -> Rows:
        run = self._run
        if sample.series is not None:
            if (key := layout_key(sample.series)) not in run.layouts:
                if len(run.layouts) >= MAX_LAYOUTS:  # the user's own points matter more, so no refusal
                    self._layouts.pop(sample.layout, None)
                    return []
                run.touch(records.Layout(number=len(run.layouts), series=sample.series))
            self._layouts[sample.layout] = run.layouts[key]
        if (layout := self._layouts.get(sample.layout)) is None:
            return []
        if len(layout.series) != len(sample.values):
            raise BadBatch(f"a sample has {len(sample.values)} values for {len(layout.series)} series")
        run.history.sampled(self._host.number, layout, sample.time, sample.values)
        return [samples.row(run.id, self._host.number, layout.number, sample.time, sample.values)]

    def _process(self, update: wire.ProcessUpdate, rows: Rows, batch: wire.Batch) -> Process | None:
        """Returns the process as it will be after the commit, if its offset moves."""
        run, host = self._run, self._host
        process = run.processes[host.number].get(update.key)
        if process is None:
            if len(run.processes[host.number]) >= MAX_PROCESSES_PER_HOST:
                raise BadBatch(f"a pod may have at most {MAX_PROCESSES_PER_HOST:,} processes that record")
            run.hold(
                process := Process(
                    number=run.process_count, host=host.number, key=update.key, attempt=host.attempt
                )
            )
        if update.state:
            update.state.ended = process.state.ended or update.state.ended
            if not update.state.knows_rank and host.rank is not None:
                update.state.rank = host.rank
            self._noteworthy |= update.state != process.state
            process.state = update.state
        process.attempt = run.attempt_at(host, process.state.started)
        if update.pulse:
            before, process.pulse = process.pulse, update.pulse
            run.history.pulsed(process.number, update.pulse)
            self._noteworthy |= steps.note(run, process, before, self._skew)
        # A stack is stored as soon as it stands still, so that it outlives the pod.
        still = bool(process.pulse and process.pulse.stands_still(batch.sent))
        newly_still = still and process.number not in self._still
        (self._still.add if still else self._still.discard)(process.number)
        advanced = None
        # A chunk that starts earlier was sent before; the answer tells the sidecar where to go on.
        if update.chunk and process.offset <= update.chunk.start < update.chunk.end:
            advanced = self._chunk(process, update.chunk, rows)
        if advanced or update.state or newly_still or batch.final:
            rows.append(documents.row(run.id, advanced or process))
        return advanced

    def _chunk(self, process: Process, chunk: wire.Chunk, rows: Rows) -> Process:
        names = self._run.names
        lost = collections.Counter(process.lost)
        lost.update({"garbled": chunk.garbled, "gaps in the spool": int(chunk.start > process.offset)})
        points = []
        for record in chunk.records:
            if isinstance(record, wire.Declaration):
                self._declare(process, record)
            elif record.name in names.recorded or len(names.recorded) < MAX_METRIC_NAMES:
                points.append(record)
            else:
                lost["too many metric names"] += 1
        if new := {point.name for point in points} - names.recorded:
            self._set(names, recorded=names.recorded | new)
        rows += blocks.rows(self._run.id, process.number, chunk.start, points)
        self._noteworthy |= +lost != process.lost
        return process.model_copy(update={"offset": chunk.end, "lost": dict(+lost)})

    def _declare(self, process: Process, said: wire.Declaration) -> None:
        """A later attempt, or a lower rank, overrides. Any other process only fills gaps."""
        declared, record = self._run.declared, self._run.record
        speaker = (process.attempt, process.state.rank or 0)
        leads = declared.by is None or (-speaker[0], speaker[1]) <= (-declared.by[0], declared.by[1])

        def merged(known: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
            return (
                known | new
                if leads
                else known | {key: value for key, value in new.items() if key not in known}
            )

        configs = wire.Configs(
            **{part: merged(known, getattr(said.configs, part)) for part, known in declared.configs}
        )
        metadata = merged(declared.metadata, said.metadata)
        if (configs, metadata) != (declared.configs, declared.metadata):
            candidate = records.Declared(configs=configs, metadata=metadata)
            if len(candidate.model_dump_json()) <= MAX_CONFIG_BYTES:
                self._set(declared, configs=configs, metadata=metadata)
        if leads and said.metadata:  # only `machinelearning_run` gives metadata
            self._set(declared, by=speaker, gcs_path=said.gcs_path)
            self._set(record, display_name=said.name, run_group=said.run_group, gcs_path=said.gcs_path)
