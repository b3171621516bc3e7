"""What commands need from a server, wherever it is."""

from __future__ import annotations

import contextlib
import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import quote

import aiohttp

from mldiag_cli import Failure
from mldiag_schema.records import RunDetail, RunSummary
from mldiag_schema.resources import CaptureOptions, ProfileCaptureStatus


class NotFound(Failure):
    pass


class NotInstalled(NotFound):
    """The namespace has no run, so there is no server to ask."""


class Connection(ABC):
    namespace: str
    flags: str
    """What to add to a suggested command, so that it reaches the same runs."""
    local = False
    """The runs are this user's own, on this machine."""

    @abstractmethod
    def request(
        self, path: str, query: dict[str, str]
    ) -> contextlib.AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """A GET of the HTTP API, with any status."""

    @abstractmethod
    async def start_capture(self, run: RunSummary, options: CaptureOptions, session: str) -> str:
        """Returns what `capture_status` takes."""

    @abstractmethod
    async def capture_status(self, name: str) -> ProfileCaptureStatus: ...

    def path(self, *parts: str) -> str:
        return "/v1/namespaces/" + "/".join(
            quote(part, safe="", errors="replace") for part in (self.namespace, "runs", *parts)
        )

    @contextlib.asynccontextmanager
    async def open(self, *parts: str, **query: str) -> AsyncIterator[aiohttp.ClientResponse]:
        async with self.request(self.path(*parts), query) as response:
            if response.status != 200:
                raise (NotFound if response.status == 404 else Failure)(await response.text())
            yield response

    async def get(self, *parts: str, **query: str) -> Any:
        async with self.open(*parts, **query) as response:
            return json.loads(await response.read())

    async def runs(self) -> list[RunSummary]:
        try:
            return [RunSummary.model_validate(run) for run in await self.get()]
        except NotInstalled:
            return []

    async def run(self, name: str) -> RunDetail:
        return RunDetail.model_validate(await self.get(name))
