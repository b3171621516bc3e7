"""Scalars as TensorBoard reads them: Event messages in TFRecord framing.

The framing is a length and two checksums. Only TensorBoard and its like ship a writer for it, and they are
too large a dependency for that.
"""

from __future__ import annotations

import struct

import google_crc32c

from mldiag_cli.protos.event_pb2 import Event


def _with_checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
    return data + struct.pack("<I", masked)


def _record(event: Event) -> bytes:
    data = event.SerializeToString()
    return _with_checksum(struct.pack("<Q", len(data))) + _with_checksum(data)


def header(time: float) -> bytes:
    return _record(Event(wall_time=time, file_version="brain.Event:2"))


def scalar(time: float, step: int, tag: str, value: float) -> bytes:
    """A value beyond single precision becomes infinity, and a step beyond 64 bits the nearest that fits."""
    event = Event(wall_time=time, step=max(-(2**63), min(step, 2**63 - 1)))
    event.summary.scalars.add(tag=tag, value=value)
    return _record(event)
