"""Streams a profile from a bucket, where the installation allows that for the run's namespace.

A file's location is what a tenant's sidecar said, and the operator's credentials may reach further.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from mldiag_schema import names, zonal
from mldiag_schema.wire import ProfileFile
from mldiag_server.api import attachments

PREFIXES = web.AppKey[Mapping[str, Sequence[str]]]("readable_prefixes")
"""By namespace."""
WRITE_SECONDS = 60
PIECE = 2**20

# Slow downloads wait for each other, and hold up nothing else.
_readers = ThreadPoolExecutor(4, "bucket-reader")


def readable(url: str, prefixes: Iterable[str]) -> bool:
    plain = url.startswith("gs://") and not {"", ".", ".."} & set(url.removeprefix("gs://").split("/"))
    return plain and any(url.startswith(prefix.rstrip("/") + "/") for prefix in prefixes if prefix.strip("/"))


class _Relay:
    """A file for a reader thread to write to. It takes no more than the client does."""

    def __init__(self, request: web.Request) -> None:
        self.response = web.StreamResponse(headers=attachments.HEADERS)
        self._request, self._loop, self._held = request, asyncio.get_running_loop(), bytearray()

    def write(self, piece: bytes) -> None:
        self._held += piece
        if len(self._held) >= PIECE:
            asyncio.run_coroutine_threadsafe(self.send(), self._loop).result()

    async def send(self, more: bytes = b"") -> None:
        await self.response.prepare(self._request)
        await asyncio.wait_for(self.response.write(bytes(self._held) + more), WRITE_SECONDS)
        self._held.clear()


def _over_json(bucket: str, name: str, relay: _Relay) -> None:
    from google.cloud import storage  # 30 MiB, which most installations never need

    storage.Client(project=None).bucket(bucket).blob(name).download_to_file(relay, raw_download=True)


async def _copy(url: str, relay: _Relay) -> None:
    bucket, _, name = url.removeprefix("gs://").partition("/")
    try:
        await asyncio.get_running_loop().run_in_executor(_readers, _over_json, bucket, name, relay)
    except Exception as error:
        if not zonal.refused(error):
            raise
        async with contextlib.aclosing(zonal.read(bucket, name)) as pieces:
            async for piece in pieces:
                await relay.send(piece)


async def stream(request: web.Request, namespace: str, file: ProfileFile) -> web.StreamResponse:
    url = f"{file.location}/{file.name}"
    if not readable(url, request.app[PREFIXES].get(namespace, ())):
        raise web.HTTPForbidden(
            text=f"the operator may not read {file.location} for namespace {namespace};"
            " the chart's profiles.readablePrefixes can allow that"
        )
    if not names.is_session_folder(file.location):  # a readable prefix may also hold checkpoints or data
        raise web.HTTPForbidden(
            text=f"the operator reads only profiles, and {file.location} is no session's folder"
        )
    relay = _Relay(request)
    try:
        await _copy(url, relay)
    except Exception as error:  # the library raises its own errors, google-auth's and those of requests
        if relay.response.prepared:
            raise ConnectionResetError(f"cannot read all of {url}: {error}") from error
        raise web.HTTPBadGateway(text=f"the operator cannot read {url}: {error}") from error
    await relay.send()
    return relay.response
