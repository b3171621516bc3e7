"""Streams one file to a bucket: `python -m mldiag_sidecar.uploader FILE gs://BUCKET/OBJECT`.

It is a short-lived process, so that the client library's memory is not held for the life of the pod.
"""

from __future__ import annotations

import asyncio
import os
import sys

from google.api_core import exceptions
from google.cloud import storage
from google.cloud.storage.retry import DEFAULT_RETRY

from mldiag_schema import zonal

CHUNK_BYTES = 8 * 2**20
RETRY_SECONDS = 30


def upload(path: str, url: str) -> None:
    bucket, _, name = url.removeprefix("gs://").partition("/")
    try:
        _over_json(path, bucket, name)
        return
    except exceptions.BadRequest as error:
        if not zonal.refused(error):
            raise
    with open(path, "rb") as file:  # only now, as the error held on to what had been sent
        asyncio.run(zonal.write(file, bucket, name))


def _over_json(path: str, bucket: str, name: str) -> None:
    blob = storage.Client(project=None).bucket(bucket).blob(name, chunk_size=CHUNK_BYTES)
    try:
        retry = DEFAULT_RETRY.with_timeout(RETRY_SECONDS)
        blob.upload_from_filename(path, "application/octet-stream", if_generation_match=0, retry=retry)
    except exceptions.PreconditionFailed:
        blob.reload()  # an earlier try may have stored it just before the agent was killed
        if blob.size != os.path.getsize(path):
            raise FileExistsError(f"gs://{bucket}/{name} exists already") from None


if __name__ == "__main__":
    try:
        upload(*sys.argv[1:])
    except Exception as error:  # the agent shows this line to the user
        sys.exit(" ".join(f"{type(error).__name__}: {error}".split())[:400])
