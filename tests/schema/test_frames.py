"""Frames are values in memory, and the released text in every format."""

import json

import pytest
from pydantic import ValidationError

from mldiag_schema import records, wire
from mldiag_schema.frames import Frame, Owner
from mldiagnostics.runtime.stacks import frames as sdk_frames

CALLED, CALLER = "/lib/jax/api.py:7 in wait", "/app/train.py:20 in main"


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (CALLER, ("/app/train.py", 20, "main")),
        ("<frozen runpy>:0 in <module>", ("<frozen runpy>", 0, "<module>")),
        ("/a:1 in b/é\n.py:2 in f", ("/a:1 in b/é\n.py", 2, "f")),
        (":3 in ", ("", 3, "")),
        *(
            (odd, (odd, None, ""))
            for odd in ("", "train.py", "a:007 in f", "a:-1 in f", "a:٣ in f", "a:None in f", "a:1 in")
        ),
    ],
)
def test_any_text_is_written_as_it_was_read(text, parts):
    line = wire.Line.model_validate_json(json.dumps({"location": text}))
    assert (line.location.file, line.location.line, line.location.function) == parts
    assert line.model_dump()["location"] == json.loads(line.model_dump_json())["location"] == text


def test_a_brief_frame_loses_only_its_folders():
    assert Frame.parse("/my app/train.py:2 in a/b").brief() == "train.py:2 in a/b"


@pytest.mark.parametrize(
    ("sent", "owners"),
    [
        ({"owners": "fu"}, [Owner.FRAMEWORK, Owner.USER]),
        ({}, [Owner.UNKNOWN, Owner.UNKNOWN]),
        ({"owners": "l"}, [Owner.LIBRARY, Owner.UNKNOWN]),
        ({"owners": "zuu"}, [Owner.UNKNOWN, Owner.USER]),
        ({"owners": 5}, [Owner.UNKNOWN, Owner.UNKNOWN]),
    ],
)
def test_an_owner_is_unknown_unless_the_sdk_gave_a_known_letter(sent, owners):
    pulse = wire.Pulse.model_validate_json(json.dumps({"time": 1, "stack": [CALLED, CALLER], **sent}))
    assert [frame.owner for frame in pulse.stack] == owners


def test_every_letter_of_the_sdk_is_known():
    assert all(Owner(owner.value).name == owner.name for owner in sdk_frames.Owner)


def test_a_record_keeps_the_owners_of_the_frames_that_it_is_given():
    stack = [Frame.parse(CALLED, Owner.FRAMEWORK), Frame.parse(CALLER, Owner.USER)]
    culprit = records.Culprit(pod="a", node=None, rank=0, location=stack[1]).replace(stack=stack)
    stored = culprit.model_dump_json()
    assert json.loads(stored).items() >= {"location": CALLER, "owner": "u", "owners": "fu"}.items()
    assert records.Culprit.model_validate_json(stored).model_dump_json() == stored


def test_ranks_with_an_old_and_a_new_sdk_are_at_the_same_place():
    assert len({Frame.parse(CALLER), Frame.parse(CALLER, Owner.USER)}) == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"stack": CALLER},
        {"stack": [1]},
        {"stack": [[CALLER]]},
        {"stack": [CALLER] * 129},
        {"stack": ["x" * 4097]},
        {"current": {"location": "x" * 4097}},
        {"current": {"location": {"file": "a"}}},
        {"current": {"location": None}},
        {"current": CALLER},
    ],
)
def test_what_is_no_frame_is_refused(fields):
    with pytest.raises(ValidationError):
        wire.Pulse.model_validate_json(json.dumps({"time": 1, **fields}))
