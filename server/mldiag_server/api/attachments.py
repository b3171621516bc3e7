"""Sends files that pods have uploaded. Their content is a tenant's, so a browser must only ever save them."""

from __future__ import annotations

from pathlib import Path

from aiohttp import hdrs, web
from aiohttp.abc import AbstractStreamWriter

HEADERS = {
    "Content-Type": "application/octet-stream",
    "Content-Disposition": "attachment",
    "X-Content-Type-Options": "nosniff",
}


class Attachment(web.FileResponse):
    def __init__(self, path: Path) -> None:
        super().__init__(path, headers=HEADERS)

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter | None:
        """To a client that accepts gzip, aiohttp would send `trace.json.gz` in place of `trace.json`."""
        headers = request.headers.copy()
        headers.popall(hdrs.ACCEPT_ENCODING, None)
        return await super().prepare(request.clone(headers=headers))
