"""Which of a program's counters gives the run's step, on virtual time."""

import pytest

from mldiagnostics.runtime.metrics.backlog import Metric
from mldiagnostics.runtime.metrics.progress import Progress


class Recording:
    def __init__(self):
        self.progress, self.now = Progress(), 100.0

    def record(self, name, steps, seconds=0.1):
        for step in steps:
            self.now += seconds
            self.progress.saw(metric := Metric(name), metric.evaluates, step, self.now)
        return self

    def pulse(self, *fields):
        first, latest, rewound = self.progress.run_steps()
        known = {**vars(self.progress), "first_step": first, "step": latest, "rewound": rewound}
        return tuple(known[field] for field in fields)


@pytest.mark.parametrize("first", [0, 5000])
@pytest.mark.parametrize(
    ("training", "other"),
    [("train/loss", "eval/accuracy"), ("loss", "score"), ("reward", "val_loss"), ("a", "b")],
)
def test_a_second_counter_of_batches_is_not_the_step(training, other, first):
    run = (
        Recording().record(other, range(8)).record(training, range(first, first + 3)).record(other, range(8))
    )
    assert run.pulse("first_step", "step") == (first, first + 2)


def test_an_evaluation_before_the_first_step_says_nothing_of_the_pace():
    run = Recording().record("eval/accuracy", range(8))
    assert run.pulse("advances", "gaps", "step") == (1, [], 7)
    assert run.record("loss", [0], seconds=40).pulse("advances", "gaps", "first_advanced") == (1, [], run.now)


def test_a_job_that_only_evaluates_and_slowly_has_a_pace():
    assert Recording().record("val/loss", range(3), seconds=70).pulse("advances", "gaps") == (3, [70, 70])


def test_a_counter_that_starts_again_in_each_epoch_still_only_goes_forwards():
    run = Recording().record("loss", [*range(10), *range(10), *range(4)])
    assert run.pulse("step", "rewound", "advances") == (3, 20, 24)


def test_many_metrics_of_one_step_are_one_advance():
    run = Recording()
    for name in "abcd":
        run.record(name, [0], seconds=0)
    assert run.pulse("advances") == (1,)


def test_the_step_is_followed_between_two_losses_and_into_a_later_phase():
    run = Recording().record("loss", [0, 100]).record("tokens_seen", [10**6]).record("rate", range(90, 150))
    assert run.pulse("step") == (149,)
    assert run.record("reward", range(150, 900)).pulse("first_step", "step") == (0, 899)


def test_a_backlog_does_not_turn_the_step_back():
    progress, loss = Progress(), Metric("loss")
    progress.saw_call(loss, 900, 190.0)
    for step in range(3):
        progress.saw(loss, False, step, 100.0 + step)
    assert (*progress.run_steps(), progress.advanced) == (0, 900, 0, 190)


def test_time_that_went_into_saving_is_no_part_of_a_normal_gap():
    run = Recording().record("loss", [0, 1], seconds=1)
    run.progress.excuse(59)
    assert run.record("loss", [2], seconds=61).pulse("gaps") == (pytest.approx([2, 1]),)
