"""Zonal buckets, through the real client library and under the uploader's real memory limit."""

import os
import random
import subprocess

import pytest

from mldiag_client import MldiagError, downloads
from mldiag_schema.answers import RunDetail
from mldiag_sidecar import limits
from tests.support.seeded import Seeded
from tests.support.zonal import ZonalBucket

MIB = 2**20


@pytest.fixture
def bucket(monkeypatch):
    with ZonalBucket() as started:
        for name, value in started.variables.items():
            monkeypatch.setenv(name, value)
        yield started


def upload(folder, content):
    """What the agent would show as the cause; nothing if it is stored."""
    (folder / "profile").write_bytes(content)
    command = limits.command(
        "mldiag_sidecar.uploader", limits.UPLOADER_MIB, str(folder / "profile"), "gs://b/o"
    )
    done = subprocess.run(
        command, env=os.environ | limits.VARIABLES, capture_output=True, text=True, timeout=120
    )
    return done.stderr.splitlines()[-1] if done.returncode else ""


def test_a_profile_larger_than_the_uploaders_memory_arrives_whole_through_broken_streams(bucket, tmp_path):
    content = random.Random(0).randbytes(limits.UPLOADER_MIB * MIB + 7)
    bucket.breaks_at = [9 * MIB, len(content)]
    assert upload(tmp_path, content) == ""
    assert (bucket.objects["o"] == content, bucket.finalized, bucket.breaks_at) == (True, {"o"}, [])


def test_the_same_profile_again_is_no_error_and_another_never_overwrites(bucket, tmp_path):
    content = bytes(8 * MIB)  # the most that the JSON API is sent in one request
    assert (upload(tmp_path, content), upload(tmp_path, content)) == ("", "")
    assert "gs://b/o exists already" in upload(tmp_path, b"another")
    assert bucket.objects["o"] == content


def test_a_refusal_names_the_buckets_kind_and_the_cause(bucket, tmp_path, monkeypatch):
    bucket.allowed = False
    cause = upload(tmp_path, b"profile")
    assert "the bucket is zonal" in cause
    assert "storage.objects.create is missing" in cause
    monkeypatch.delenv("STORAGE_EMULATOR_HOST_GRPC")
    assert "STORAGE_EMULATOR_HOST_GRPC is not" in upload(tmp_path, b"profile")


@pytest.mark.parametrize("direct", [True, False], ids=["as the user", "through the operator"])
def test_a_profile_is_read_back_and_a_missing_one_is_explained(bucket, tmp_path, direct):
    content = bucket.objects["plugins/profile/kept/host.xplane.pb"] = random.Random(0).randbytes(9 * MIB + 7)
    with Seeded(tmp_path, {"team": ["gs://b"]}) as server:
        run = server.add_run("stored")
        for session in ("kept", "lost"):
            server.add_session(run, session, {"host": content}, location=f"gs://b/plugins/profile/{session}")
        detail = RunDetail.model_validate(server.api("stored"))
        (saved,) = server.call(downloads.save(server, detail, "kept", tmp_path, direct=direct))
        assert saved.read_bytes() == content
        with pytest.raises(MldiagError, match=r"cannot read gs://b/.*/lost/.* zonal.* no such object"):
            server.call(downloads.save(server, detail, "lost", tmp_path, direct=direct))
