import math

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mldiag_cli import event_files


def test_tensorboard_reads_numbers_beyond_its_range_as_the_nearest_that_it_has(tmp_path):
    written = [(-(2**70), -1e300), (-3, 0.0), (0, 0.25), (2**70, 1e300)]
    records = [event_files.scalar(1.5, step, "loss", value) for step, value in written]
    (tmp_path / "events.out.tfevents.0").write_bytes(b"".join([event_files.header(1.5), *records]))
    read = [(event.step, event.value) for event in EventAccumulator(str(tmp_path)).Reload().Scalars("loss")]
    assert read == [(-(2**63), -math.inf), (-3, 0.0), (0, 0.25), (2**63 - 1, math.inf)]
