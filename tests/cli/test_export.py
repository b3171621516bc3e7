"""Long series are read as a stream, come out in order of time, and never come out short."""

import asyncio
import csv
import io
import json
import tracemalloc

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mldiag_cli.commands.export import Target, export
from mldiag_cli.commands.metrics import metrics
from mldiag_cli.output import Format
from mldiag_client import CutOff
from mldiag_server.api import points
from mldiag_server.store.database import StoreError
from tests.support.seeded import Seeded

FORMATS = {
    "csv": (Format.TABLE, Target.CSV),
    "json": (Format.JSON, Target.CSV),
    "tensorboard": (Format.TABLE, Target.TENSORBOARD),
}


@pytest.fixture
def server(tmp_path):
    """Two ranks take turns to record the values 0 to 9, and the server sends one rank after the other."""
    with Seeded(tmp_path) as server:
        run = server.add_run("job", hosts=2)
        for rank in range(2):
            server.add_points(run, "loss", [(1000 + n, None, n) for n in range(rank, 10, 2)], host=rank)
        server.add_points(run, '=a,"b"', [(1, 7, 1e-07)], labels='{"set": "é"}')
        yield server


def save(server, path, name, run="job"):
    form, target = FORMATS[name]
    server.call(export(server, form, run, path, target, ["loss"]))


def after_the_first_points(monkeypatch, event):
    """Awaits `event(run)` in the server, once it has sent some points and not all."""
    original = points.of_metric

    async def of_metric(reads, run, name):
        batches = original(reads, run, name)
        yield await anext(batches)
        await event(run)
        async for batch in batches:
            yield batch

    monkeypatch.setattr(points, "of_metric", of_metric)


def test_points_come_out_in_order_of_time(server, tmp_path, capsys):
    def printed(command, *arguments):
        server.call(command(server, *arguments))
        return capsys.readouterr().out

    text = printed(export, Format.JSON, "job")
    assert text == json.dumps(everything := json.loads(text), indent=2) + "\n"
    assert [point["value"] for point in everything["loss"]] == list(range(10))
    assert printed(metrics, Format.JSON, "job", "loss") == json.dumps(everything["loss"], indent=2) + "\n"

    header, odd, *losses = csv.reader(io.StringIO(printed(export, Format.CSV, "job")))
    assert odd == [
        '\'=a,"b"',
        "1e-07",
        "7",
        "1970-01-01T00:00:01.000000Z",
        "job-0-0",
        "0",
        "0",
        '{"set": "é"}',
    ]
    assert [float(row[1]) for row in losses] == list(range(10))
    one = csv.reader(io.StringIO(printed(metrics, Format.CSV, "job", "loss")))
    assert list(one) == [row[1:] for row in (header, *losses)]

    save(server, tmp_path / "events", "tensorboard")
    events = EventAccumulator(str(tmp_path / "events/job/attempt0/rank1")).Reload()
    assert [(event.step, event.value) for event in events.Scalars("loss")] == list(enumerate(range(1, 10, 2)))


def test_points_are_given_before_the_server_has_sent_the_last(server, monkeypatch):
    async def read():
        values = []
        async with asyncio.timeout(60):
            async for batch in server.json_points("job", "loss"):
                values += [point["value"] for point in batch]
                if values:
                    some_were_given.set()
        return values

    some_were_given = asyncio.Event()
    after_the_first_points(monkeypatch, lambda _: some_were_given.wait())
    assert sorted(server.call(read())) == list(range(10))


def test_the_points_are_never_all_in_memory(server, tmp_path):
    """Held as dicts, they would take 7 MiB."""
    points = ((step, step, step) for step in range(10_000))
    server.add_points(server.add_run("long"), "loss", points, batch=100)
    tracemalloc.start()
    try:
        save(server, tmp_path, "csv", run="long")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 3 * 2**20


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("mishap", ["the database fails", "the run is deleted"])
def test_an_answer_that_is_cut_off_is_an_error_and_leaves_no_file(
    server, tmp_path, monkeypatch, mishap, name
):
    async def happen(run):
        if mishap == "the database fails":
            raise StoreError("the database failed")
        server.service.delete(run.record.uid)
        await server.service.retention.purge()

    after_the_first_points(monkeypatch, happen)
    (folder := tmp_path / "exports").mkdir()
    with pytest.raises(CutOff, match="cut off"):
        save(server, folder, name)
    assert list(folder.iterdir()) == []


def test_a_file_stays_as_it_was_if_its_replacement_cannot_be_written_whole(server, tmp_path, monkeypatch):
    def fill_the_disk(_points, _metrics, stream):
        stream.write("metric,value\r\n")
        raise OSError("No space left on device")

    (folder := tmp_path / "exports").mkdir()
    (folder / "job.csv").write_text("earlier")
    monkeypatch.setattr("mldiag_cli.series.write_csv", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        save(server, folder, "csv")
    assert {file.name: file.read_text() for file in folder.iterdir()} == {"job.csv": "earlier"}
