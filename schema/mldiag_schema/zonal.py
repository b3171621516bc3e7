"""Objects in zonal (Rapid Storage) buckets, which the sidecar writes and the server and `mldiag` read.

Such a bucket takes only appendable objects, over gRPC. Asking a bucket for its kind takes a right that
its users often lack, so each caller tries the JSON API first, and comes here when that is refused.
The client library is imported late: most processes never need it.
"""

from __future__ import annotations

import asyncio
import contextlib
import io
import itertools
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, BinaryIO

PIECE = 4 * 2**20  # the most that is in memory
OPEN_SECONDS = 10
RESUMPTIONS = 5


class ZonalError(Exception):
    pass


def refused(error: Exception) -> bool:
    """Whether this error of the JSON API says that the bucket is zonal."""
    words = r"zonal (bucket|object)|appendable object|rapid (bucket|storage)"
    return getattr(error, "code", None) == 400 and bool(re.search(words, str(error), re.IGNORECASE))


async def read(bucket: str, name: str) -> AsyncGenerator[bytes]:
    async with _client() as client:
        from google.cloud.storage.asyncio.async_multi_range_downloader import AsyncMultiRangeDownloader

        async with AsyncMultiRangeDownloader(client, bucket, name) as reader:
            for start in range(0, size := reader.persisted_size, PIECE):
                await reader.download_ranges([(start, min(PIECE, size - start), piece := io.BytesIO())])
                yield piece.getvalue()


async def write(file: BinaryIO, bucket: str, name: str) -> None:
    """Never replaces an object. One that is there with the same content is no error."""
    async with _client() as client:
        import google_crc32c
        from google.api_core import exceptions

        checksum = 0
        while piece := file.read(PIECE):
            checksum = google_crc32c.extend(checksum, piece)
        try:
            await _append(client, file, bucket, name, checksum)
        except exceptions.FailedPrecondition:
            # An earlier try may have stored it just before the agent was killed.
            if (await client.get_object(bucket, name)).checksums.crc32c != checksum:
                raise FileExistsError(f"gs://{bucket}/{name} exists already") from None


async def _append(client: Any, file: BinaryIO, bucket: str, name: str, checksum: int) -> None:
    """Resumes by itself: the library would look for the object's offset within the last piece, and skip it."""
    from google.api_core import exceptions
    from google.api_core.retry import AsyncRetry
    from google.cloud.storage.asyncio.async_appendable_object_writer import AsyncAppendableObjectWriter

    generation, never = 0, AsyncRetry(predicate=lambda _: False)
    for resumed in itertools.count():
        options = {"FLUSH_INTERVAL_BYTES": PIECE}
        writer = AsyncAppendableObjectWriter(client, bucket, name, generation, writer_options=options)
        await writer.open(AsyncRetry(timeout=OPEN_SECONDS))
        generation = writer.generation
        file.seek(writer.persisted_size)
        try:
            while piece := file.read(PIECE):
                await writer.append(piece, never)
            await writer.finalize(checksum, AsyncRetry(timeout=0))
            return
        except (
            exceptions.ServerError,
            exceptions.Aborted,
            exceptions.TooManyRequests,
            exceptions.RetryError,
        ):
            if resumed == RESUMPTIONS:
                raise
        await asyncio.sleep(resumed)


@contextlib.asynccontextmanager
async def _client() -> AsyncIterator[Any]:
    try:
        import google.auth
        from google.api_core.client_options import ClientOptions
        from google.auth.credentials import AnonymousCredentials
        from google.cloud.storage.asyncio.async_grpc_client import AsyncGrpcClient

        if emulator := os.environ.get("STORAGE_EMULATOR_HOST_GRPC"):
            client = AsyncGrpcClient(
                AnonymousCredentials(), client_options=ClientOptions(api_endpoint=emulator)
            )
        elif os.environ.get("STORAGE_EMULATOR_HOST"):  # what is meant for an emulator must not reach Google
            raise LookupError("STORAGE_EMULATOR_HOST is set, and STORAGE_EMULATOR_HOST_GRPC is not")
        else:
            scopes = ["https://www.googleapis.com/auth/devstorage.read_write"]
            credentials, _ = await asyncio.to_thread(google.auth.default, scopes)
            # The direct path is faster, and loads a whole xDS client to find it.
            client = AsyncGrpcClient(credentials, attempt_direct_path=False)
        async with client.grpc_client:
            yield client
    except Exception as error:  # the library raises its own errors, google-auth's and gRPC's
        cause = f"{type(error).__name__}: {getattr(error, 'cause', None) or error}"
        raise ZonalError(f"the bucket is zonal, which takes gRPC, and that failed with {cause}") from error
