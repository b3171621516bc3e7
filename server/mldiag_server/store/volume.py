"""Profiles that have no bucket, within a quota for each namespace."""

from __future__ import annotations

import asyncio
import collections
import os
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path

from mldiag_schema import names
from mldiag_schema.records import RunSummary

SCHEME = "operator://"
DATABASE_RESERVE = 2**29


class NoRoom(Exception):
    pass


class Volume:
    def __init__(self, root: Path, quota: int) -> None:
        self._root, self._quota = root, quota
        self._arriving: collections.Counter[str] = collections.Counter()
        root.mkdir(parents=True, exist_ok=True)
        for draft in root.rglob(".*.part"):  # of uploads that a crash cut off
            draft.unlink()

    def folder(self, run: RunSummary, session: str) -> Path:
        return self._root / run.namespace / names.session_path(run.uid, session)

    def location(self, run: RunSummary, session: str) -> str:
        return f"{SCHEME}{run.namespace}/{names.session_path(run.name, session)}"

    def remove(self, namespace: str, uid: str) -> None:
        shutil.rmtree(self._root / namespace / uid, ignore_errors=True)

    async def check_room(self, namespace: str, size: int) -> None:
        if not self._quota:
            raise NoRoom("the operator has no volume for profiles. Set gcs_path to a bucket")
        used, free = await asyncio.to_thread(self._measure, namespace)
        advice = "Set gcs_path to a bucket, delete old MLRuns, or"
        if used + self._arriving[namespace] + size > self._quota:
            raise NoRoom(
                f"namespace {namespace} has used up its {self._quota / 2**30:.3g} GiB on the operator's volume."
                f" {advice} raise the chart's profiles.quotaPerNamespace"
            )
        if free - self._arriving.total() - size < DATABASE_RESERVE:
            raise NoRoom(f"the operator's volume is full. {advice} enlarge it")

    async def store(
        self, run: RunSummary, session: str, name: str, size: int, body: AsyncIterator[bytes]
    ) -> None:
        """Never replaces a file. The same one again, after a lost answer, is no error."""
        target = self.folder(run, session) / name
        if target.exists():
            if target.stat().st_size != size:
                raise FileExistsError(f"session {session} has a {name} already")
            async for _ in body:
                pass
            return
        await self.check_room(run.namespace, size)
        draft = target.with_name(f".{os.urandom(8).hex()}.part")
        with self._reserving(run.namespace, size):
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                with draft.open("wb") as file:
                    async for piece in body:
                        await asyncio.to_thread(file.write, piece)
                    file.flush()
                    await asyncio.to_thread(os.fsync, file.fileno())
                draft.rename(target)
            finally:
                draft.unlink(missing_ok=True)

    @contextmanager
    def _reserving(self, namespace: str, size: int) -> Iterator[None]:
        self._arriving[namespace] += size
        try:
            yield
        finally:
            self._arriving[namespace] -= size

    def _measure(self, namespace: str) -> tuple[int, int]:
        files = filter(Path.is_file, (self._root / namespace).rglob("[!.]*"))  # drafts count as arriving
        return sum(file.stat().st_size for file in files), shutil.disk_usage(self._root).free
