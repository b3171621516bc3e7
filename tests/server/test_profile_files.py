"""Uploads, the volume and downloads take a profile's file in any format, and nothing but a plain file."""

import gzip
import time
from urllib.parse import quote

import pytest
from pydantic import ValidationError

from mldiag_schema import wire
from tests.support.rig import Rig

QUOTA = 1000


@pytest.fixture
async def rig(tmp_path):
    async with Rig(f"sqlite:///{tmp_path}/db", tmp_path / "volume", quota=QUOTA) as started:
        yield started


async def upload(rig, name, content):
    response = await rig.client.put(f"{wire.UPLOAD_PATH}/session/{name}", data=content)
    return response.status, await response.text()


async def test_files_of_any_format_come_back_unchanged_and_only_to_be_saved(rig):
    contents = {
        "pod-0.xplane.pb": b"\x0a\x00",
        "pod-0.pt.trace.json": b"<script>alert(1)</script>",
        "pod-0.pt.trace.json.gz": gzip.compress(b"another file"),
        "n" * 254: b"no suffix",
    }
    files = []
    for name, content in contents.items():
        status, location = await upload(rig, name, content)
        assert status == 200, location
        files.append(wire.ProfileFile(name=name, size=len(content), location=location))
    report = wire.ProfileReport(session="session", state="Succeeded", programmatic=True, files=files)
    async with rig.uplink() as (exchange, _):
        await exchange(wire.Batch(sent=time.time(), profiles=[report]))

    for name, content in contents.items():
        response = await rig.client.get(f"/v1/namespaces/team/runs/run-1/profiles/session/{name}")
        assert await response.read() == content
        assert response.content_type == "application/octet-stream"
        assert response.headers["Content-Disposition"] == "attachment"
        assert response.headers["X-Content-Type-Options"] == "nosniff"


async def test_the_quota_counts_each_file_whatever_its_format(rig):
    for name in ("a.xplane.pb", "b.trace.json.gz", "c", "d.part"):
        assert (await upload(rig, name, bytes(QUOTA // 4)))[0] == 200
    status, advice = await upload(rig, "e.xplane.pb", b"1")
    assert status == 507
    assert "namespace team has used up" in advice


async def test_a_name_that_is_no_plain_file_or_is_a_page_is_refused_with_its_cause(rig, tmp_path):
    causes = {
        "at most 254 letters": [".hidden", "-flag", "a/b", "../a", "a b", "é", "a\n", "a\0", "n" * 255],
        "as a page or script": [
            "a.html",
            "a.xplane.pb.HTM",
            "a.xhtml",
            "a.svg",
            "a.xml",
            "a.js",
            "a.html.gz",
        ],
    }
    for cause, refused in causes.items():
        for name in refused:
            with pytest.raises(ValidationError, match=cause):
                wire.ProfileFile(name=name, size=1, location="")
            status, text = await upload(rig, quote(name, safe=""), b"1")
            assert status == 400 and cause in text, name
    assert not list((tmp_path / "volume").iterdir())
