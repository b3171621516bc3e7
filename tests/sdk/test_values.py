"""Values as people pass them, and what happens to those that cannot be stored."""

import importlib.util
import math
import os

import pytest

from mldiagnostics.runtime.metrics.backlog import is_loss
from tests.support.programs import Program, run


def test_python_numpy_and_jax_values(tmp_path):
    script = """
        import decimal, jax, jax.numpy as jnp, numpy as np
        values = [True, 2, "3", decimal.Decimal(4), np.float32(5), np.int64(6), np.array(7), jnp.bfloat16(8), jnp.array(9)]
        steps = [None, np.int64(1), 2.0, jnp.array(3), np.array([4, 4]), 5, 6, 7, 8]
        for value, step in zip(values, steps):
            metrics.record("x", value, step=step)
        reused, labels = np.array([[1.0, 2.0]]), {"k": "before"}
        metrics.record("list", reused, labels=labels)
        metrics.record("list", [jnp.array(3.0), float("inf")])
        reused[:], labels["k"] = 0, "after"
        metrics.record("nan", jnp.nan)
    """
    program = run(tmp_path, script)
    by_name = {
        name: [point for point in program.points if point.name == name] for name in ("x", "list", "nan")
    }
    assert {point.value: point.step for point in by_name["x"]} == {n + 1: n or None for n in range(9)}
    assert {point.value: point.labels for point in by_name["list"]} == {
        1: {"k": "before", "index": "0"}, 2: {"k": "before", "index": "1"}, 3: {"index": "0"}, math.inf: {"index": "1"}
    }  # fmt: skip
    assert math.isnan(by_name["nan"][0].value)
    assert not program.warnings


def test_pytorch_tensors_are_copied_and_detached(tmp_path):
    if not (importlib.util.find_spec("torch") or os.environ.get("CI")):
        pytest.skip("PyTorch is not installed")
    script = """
        import torch
        total = torch.zeros((), dtype=torch.bfloat16)
        for step in range(3):
            total += 1
            metrics.record("total", total, step=torch.tensor(step))
        metrics.record("loss", torch.ones(1, requires_grad=True).sum() * 2)
    """
    program = run(tmp_path, script)
    assert program.values == [("total", 1, 0), ("total", 2, 1), ("total", 3, 2), ("loss", 2, None)]
    assert program.state.framework == "PyTorch"


def test_an_array_that_is_not_ready_is_stored_later_and_holds_up_nothing(tmp_path):
    script = """
        import jax, jax.numpy as jnp
        work = jax.jit(lambda x: jax.lax.fori_loop(0, 150, lambda _, y: y @ x, x)[0, 0] * 5)
        loss = work(jnp.eye(512))
        metrics.record("slow", loss, step=1)
        metrics.record("quick", 1.0)
        assert not loss.is_ready()
        loss.block_until_ready()
    """
    assert run(tmp_path, script).values == [("quick", 1, None), ("slow", 5, 1)]


def test_each_unusable_value_is_counted_named_once_and_takes_no_other_along(tmp_path):
    script = """
        import jax, jax.numpy as jnp, numpy as np
        donated = jnp.ones(())
        jax.jit(lambda x: x + 1, donate_argnums=0)(donated)
        for _ in range(2):
            metrics.record_metrics([
                {"metric_name": "donated", "value": donated},
                {"metric_name": "text", "value": "high"},
                {"metric_name": "none"},
                {"metric_name": "huge", "value": np.zeros(2000)},
                {"metric_name": "step", "value": 1, "step": float("nan")},
                {"metric_name": "labels", "value": 1, "labels": dict.fromkeys(range(33))},
                {"metric_name": "n" * 257, "value": 1},
                {"metric_name": "good", "value": 1},
            ])
        jax.jit(lambda x: metrics.record("traced", x))(1.0)
        metrics.record_metrics(None)
    """
    program = run(tmp_path, script)
    assert program.values == [("good", 1, None)] * 2
    assert program.state.dropped == {"unusable value": 15}
    for name in ("donated", "text", "none", "huge", "step", "labels", "n" * 256, "traced"):
        assert sum(f"{name!r} was not stored" in line for line in program.warnings) == 1


def test_nested_values_become_metrics_of_their_own(tmp_path):
    script = """
        import dataclasses, jax.numpy as jnp
        metrics.record("train", {"loss": 0.5, "grad": {"norm": jnp.array(2.0)}}, step=1)
        metrics.record_metrics({"eval/": dataclasses.make_dataclass("Scores", ["top1"])(3)}, step=2)
        loop = {}
        loop["a"] = loop["b"] = loop
        metrics.record("loop", loop)
    """
    program = run(tmp_path, script)
    assert sorted(program.values) == [("eval/top1", 3, 2), ("train/grad/norm", 2, 1), ("train/loss", 0.5, 1)]
    assert program.state.dropped == {"unusable value": 1}


def test_scalars_of_other_libraries_are_stored_as_they_were_at_the_call(tmp_path):
    script = """
        import ctypes, fractions, multiprocessing, jax.numpy as jnp, numpy as np
        class Eager:  # as TensorFlow's: it has neither `copy` nor `tolist`
            shape, ndim = (), 0
            def __init__(self, number): self._number = number
            def numpy(self): return np.int64(self._number)
        class Variable(Eager):
            def read_value(self): return Eager(self._number)
        class Proxy:  # as Flax's and Keras's variables
            def __init__(self, array): self._array = array
            value = property(lambda self: self._array)
            def __getattr__(self, name): return getattr(self._array, name)
        class Count:
            def __init__(self): self.n = 7
            def __index__(self): return self.n
        kinds = {
            "variable": Variable(7), "proxy": Proxy(jnp.array(7)), "count": Count(), "array": np.array(7),
            "shared": multiprocessing.Value("i", 7), "c": ctypes.c_int(7), "fraction": fractions.Fraction(7),
        }
        for name, each in kinds.items():
            metrics.record(name, each, step=each)
        kinds["variable"]._number = kinds["count"].n = kinds["shared"].value = kinds["c"].value = 8
        kinds["proxy"]._array += 1
        kinds["array"] += 1
    """
    program = run(tmp_path, script)
    assert ([each[1:] for each in program.values], program.warnings) == ([(7, 7)] * 7, [])


def test_a_second_run_in_one_process_is_told_apart_and_warned_of(tmp_path):
    script = """
        for name, rate in [("high", 0.1), ("high", 0.1), ("low", 0.001)]:
            machinelearning_run(name, configs={"rate": rate})
            metrics.record("loss", rate, step=0)
    """
    program = run(tmp_path, script)
    assert [point.labels for point in program.points] == [{}, {}, {"run": "low"}]
    assert program.declarations[-1].metadata["configs of high"] == {"rate": 0.1}
    assert ["'high' and 'low' are merged" in each for each in program.state.warnings] == [True]


def test_flush_makes_values_safe_from_a_signal(tmp_path):
    script = """
        import os, jax.numpy as jnp
        assert metrics.flush()
        for step in range(20_000):
            metrics.record("x", 1.0, step=step)
        metrics.record("last", jnp.ones(()) * 2)
        assert metrics.flush(60)
        os.kill(os.getpid(), 9)
    """
    program = run(tmp_path, script, code=-9)
    assert (len(program.points), program.state.killed) == (20_001, True)


def test_a_noisy_metric_leaves_room_in_a_spool_that_nobody_empties(tmp_path):
    script = """
        from mldiagnostics.runtime import storage
        storage.SHIPPED_CAP = 5 * 2**20
        for step in range(100):
            metrics.record("noisy", [0.5] * 1000, step=step)
            metrics.record("loss", 1.0, step=step)
            metrics.flush(60)
    """
    program = run(tmp_path, script)
    assert [step for name, _, step in program.values if name == "loss"] == list(range(100))
    assert len(program.points) + program.state.dropped["spool full"] == 100_100


def test_names_are_text(tmp_path):
    program = run(tmp_path, r"""metrics.record('../a\n"b\\ é\0\udc80', 1, labels={'x\ny': '}{'})""")
    assert (program.points[0].name, program.points[0].labels) == ('../a\n"b\\ é??', {"x\ny": "}{"})


def test_a_flood_with_no_reader_is_bounded_and_counted(tmp_path):
    script = """
        from mldiagnostics.runtime import storage
        storage.SHIPPED_CAP = 2**21
        for step in range(400_000):
            metrics.record("x", 1.0, step=step)
    """
    program = Program(tmp_path, script)
    program.process.wait(120)
    assert program.spools.spool.record_bytes() < 3.3 * 2**20
    program.finish()
    assert len(program.points) + sum(program.state.dropped.values()) == 400_000
    assert "spool full" in program.state.dropped
    assert [point.step for point in program.points[:1000]] == list(range(1000))


def test_a_directory_that_cannot_be_written_costs_only_the_data(tmp_path):
    script = "machinelearning_run('x'); metrics.record('x', 1)\nwith xprof(): pass\nprint('trained')"
    program = run(tmp_path, script, env={"MLDIAG_DIR": "/proc/nowhere"})
    assert program.stdout == "trained\n"
    assert "could not write to /proc/nowhere" in program.stderr


def test_forked_and_spawned_workers_store_their_own_points_once(tmp_path):
    script = """
        import multiprocessing, os, sys
        def load(index):
            metrics.record("worker", index)
        if __name__ == "__main__":
            machinelearning_run("parent", on_demand_xprof=True)
            metrics.record("parent", 0)
            for index, method in enumerate(["fork", "fork", "spawn"]):
                (worker := multiprocessing.get_context(method).Process(target=load, args=(index,))).start()
                worker.join()
                assert worker.exitcode == 0
            if (child := os.fork()) == 0:
                load(3)
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
    """
    program = run(tmp_path, script)
    assert sorted(program.values) == [("parent", 0, None), *(("worker", index, None) for index in range(4))]
    assert sorted(state.forked for state in program.states.values()) == [False, False, True, True, True]


def test_losses_are_known_by_their_names():
    losses = [
        "loss",
        "train/loss",
        "loss/train",
        "Loss/kl",
        "val_loss",
        "loss_train",
        "trainLoss",
        "loss_mean",
    ]
    others = ["loss_scale", "best_loss", "loss/min", "loss_std", "loss_weight", "glossary", "accuracy"]
    assert list(filter(is_loss, losses + others)) == losses


def test_the_first_loss_that_is_not_finite_comes_with_the_last_that_was(tmp_path):
    script = (
        "for step in range(0, 60, 10): metrics.record('loss/train', 1 if step < 35 else float('nan'), step)"
    )
    bad = run(tmp_path, script).state.non_finite
    assert (bad.finite_step, bad.step) == (30, 40)
