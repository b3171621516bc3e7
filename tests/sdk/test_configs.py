import argparse
import collections
import dataclasses
import datetime
import enum
import json
import pathlib

import attrs
import ml_collections
import numpy as np
import pytest
import yaml
from absl import flags
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from mldiag_schema import wire
from mldiagnostics.runtime import storage
from mldiagnostics.runtime.configs import as_json


class Mode(enum.Enum):
    FAST = 1
    EXACT = "exact"


@dataclasses.dataclass
class Model:
    mode: Mode = Mode.FAST
    shape: tuple = (1, 2)


def test_configs_in_the_forms_that_people_keep_them():
    loop = {}
    loop["self"] = loop
    configs = argparse.Namespace(
        model=Model(),
        yaml=yaml.safe_load("day: 2026-01-02\nrate: .inf\n1: [a, {b: null}]"),
        point=collections.namedtuple("Point", "x")(Mode.EXACT),
        path=pathlib.Path("/data"),
        at=datetime.datetime(2026, 1, 2, 3, 4),
        numpy=[np.float32(0.5), np.arange(2), np.zeros((100, 100)), np.float32],
        tags={"b", "a"},
        loop=loop,
    )
    assert as_json(configs) == {
        "model": {"mode": "FAST", "shape": [1, 2]},
        "yaml": {"day": "2026-01-02", "rate": "Infinity", "1": ["a", {"b": None}]},
        "point": {"x": "exact"},
        "path": "/data",
        "at": "2026-01-02T03:04:00",
        "numpy": [0.5, [0, 1], "float64[100, 100]", "numpy.float32"],
        "tags": ["a", "b"],
        "loop": {"self": "[refers to itself]"},
    }
    assert as_json('{"a": 1}') == {"a": 1}


def test_a_value_that_cannot_be_read_costs_no_other():
    config = OmegaConf.create({"seed": 7, "resume": "???", "sizes": [1, "${nowhere}"], "model": {"width": 8}})
    assert as_json(config) == {
        "seed": 7,
        "resume": "[unreadable: MissingMandatoryValue]",
        "sizes": [1, "[unreadable: InterpolationKeyError]"],
        "model": {"width": 8},
    }
    lazy = ml_collections.ConfigDict(
        {"rate": 0.5, "data": ml_collections.config_dict.required_placeholder(str)}
    )
    assert as_json(lazy) == {"rate": 0.5, "data": "[unreadable: RequiredValueError]"}


def test_objects_of_flags_and_config_libraries():
    class Settings:
        rate = 0.5
        costly = property(lambda _: 1 / 0)

        def __repr__(self):
            return "Settings"

    class Slotted:
        __slots__ = ("rate",)

    flags.DEFINE_float("rate", 0.5, "", flag_values=(values := flags.FlagValues()))
    (slotted := Slotted()).rate = 0.5
    for configs in (values, Settings, Settings(), slotted, attrs.make_class("C", ["rate"])(0.5)):
        assert as_json(configs) == {"rate": 0.5}


def test_integers_stay_exact():
    assert as_json({"seed": 2**128 + 1}) == {"seed": 2**128 + 1}


def test_past_the_size_limit_only_the_largest_entries_go(caplog):
    assert as_json({"vocabulary": "x " * 2**20, "lr": 1}) == {"lr": 1}
    assert "'vocabulary'" in caplog.text


leaves = st.none() | st.floats() | st.integers() | st.binary() | st.text(st.characters()) | st.dates()


@given(st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(leaves, inner), max_leaves=12))
def test_whatever_is_given_becomes_a_record_that_the_sidecar_reads(configs):
    line = json.dumps({"kind": "run", "configs": {"user": as_json(configs)}}, allow_nan=False)
    assert wire.RECORD.validate_json(line).configs.user == json.loads(line)["configs"]["user"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("gs://b", "gs://b"),
        (" GS://b//f/ ", "gs://b/f"),
        ("", None),
        (None, None),
        (pathlib.Path("/mnt/x/"), "/mnt/x"),
    ],
)
def test_gcs_path_as_people_type_it(typed, meant):
    assert storage.destination(typed) == meant


@pytest.mark.parametrize("path", ["s3://b", "gs://"])
def test_other_places_are_refused(path):
    with pytest.raises(ValueError, match="neither gs://"):
        storage.destination(path)
