"""Profiles that a sidecar sends to the operator's volume."""

from __future__ import annotations

import re

from aiohttp import web

from mldiag_schema import names
from mldiag_schema.records import RunSummary
from mldiag_server.access import ACCESS, SERVICE, token_of
from mldiag_server.store.volume import NoRoom

MAX_BYTES = 2**31


async def _admit(request: web.Request) -> tuple[RunSummary, str, str, int]:
    run, _ = await request.app[ACCESS].sidecar(token_of(request))
    session, file, size = request.match_info["session"], request.match_info["file"], request.content_length
    if not re.fullmatch(names.SESSION_PATTERN, session):
        raise web.HTTPBadRequest(text="names may hold only letters, digits, '-', '_' and '.'")
    try:
        names.profile_file_name(file)
    except ValueError as error:
        raise web.HTTPBadRequest(text=str(error)) from None
    if size is None:
        raise web.HTTPLengthRequired(text="the upload has no Content-Length")
    if size > MAX_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_BYTES, size, text="a profile is at most 2 GiB")
    return run.record, session, file, size


async def expect(request: web.Request) -> web.StreamResponse | None:
    """Refuses before the body is sent, while the sidecar is still listening."""
    run, session, file, size = await _admit(request)
    volume = request.app[SERVICE].volume
    try:
        if not (volume.folder(run, session) / file).exists():
            await volume.check_room(run.namespace, size)
    except NoRoom as error:
        raise web.HTTPInsufficientStorage(text=str(error)) from None
    await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    request.writer.output_size = 0
    return None


async def upload(request: web.Request) -> web.Response:
    run, session, file, size = await _admit(request)
    volume = request.app[SERVICE].volume
    try:
        await volume.store(run, session, file, size, request.content.iter_chunked(2**20))
    except FileExistsError as error:
        raise web.HTTPConflict(text=str(error)) from None
    except ConnectionError:
        raise web.HTTPServiceUnavailable(text="the upload was cut off") from None
    except (NoRoom, OSError) as error:
        raise web.HTTPInsufficientStorage(text=str(error)) from None
    return web.Response(text=volume.location(run, session))
