"""gRPC calls to servers in this pod: XProf's profiler and libtpu's runtime.

A method is called by its path, not through a generated service stub. A stub takes its path from the
package of its .proto file, and `protos` explains why ours cannot have the servers' packages.
"""

from __future__ import annotations

from typing import TypeVar

import grpc
from google.protobuf.message import Message

Response = TypeVar("Response", bound=Message)


def channel(port: int) -> grpc.aio.Channel:
    options = [
        ("grpc.enable_http_proxy", 0),
        # In the shared pool, a new channel would inherit the back-off of an earlier one to this port.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.max_reconnect_backoff_ms", 4000),
    ]
    return grpc.aio.insecure_channel(f"127.0.0.1:{port}", options)


async def call(
    channel: grpc.aio.Channel, method: str, request: Message, response_type: type[Response], timeout: float
) -> Response:
    stub: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)
    return response_type.FromString(await stub(request.SerializeToString(), timeout=timeout))
