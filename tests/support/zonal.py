"""A stand-in for a zonal bucket, built on the client library's own messages. No emulator here has one."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import google_crc32c
import grpc
from google.cloud import _storage_v2 as messages

Status = grpc.StatusCode


class _JsonApi(BaseHTTPRequestHandler):
    """Refuses everything, in the words that users of such buckets have reported."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        if "uploadType=resumable" in self.path:
            self._refuse("Zonal buckets do not support resumable upload.")
        else:
            self._refuse("This bucket requires appendable objects.")

    def do_GET(self):
        self._refuse("Zonal objects only support gRPC API")

    def _refuse(self, message):
        body = json.dumps({"error": {"code": 400, "message": message}}).encode()
        self.send_response(400)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class ZonalBucket:
    def __init__(self):
        self.objects, self.finalized = {}, set()
        self.breaks_at = []
        """A stream breaks when an object reaches each of these sizes."""
        self.allowed = True
        streams = {"BidiWriteObject": self._write, "BidiReadObject": self._read}
        handlers = {
            name: grpc.stream_stream_rpc_method_handler(
                method,
                getattr(messages, f"{name}Request").deserialize,
                getattr(messages, f"{name}Response").serialize,
            )
            for name, method in streams.items()
        }
        handlers["GetObject"] = grpc.unary_unary_rpc_method_handler(
            lambda request, _: self._described(request.object_),
            messages.GetObjectRequest.deserialize,
            messages.Object.serialize,
        )
        self._grpc = grpc.server(
            ThreadPoolExecutor(4),
            [grpc.method_handlers_generic_handler("google.storage.v2.Storage", handlers)],
        )
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _JsonApi)
        self.variables = {
            "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{self._http.server_port}",
            "STORAGE_EMULATOR_HOST_GRPC": f"127.0.0.1:{self._grpc.add_insecure_port('127.0.0.1:0')}",
        }

    def __enter__(self):
        self._grpc.start()
        threading.Thread(target=self._http.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._grpc.stop(0).wait()
        self._http.shutdown()
        self._http.server_close()

    def _described(self, name):
        checksums = (
            {"crc32c": google_crc32c.value(bytes(self.objects[name]))} if name in self.finalized else None
        )
        return messages.Object(name=name, generation=1, size=len(self.objects[name]), checksums=checksums)

    def _write(self, requests, context):
        first = next(requests)
        spec, name = first.write_object_spec, first.append_object_spec.object_
        if not self.allowed:
            context.abort(Status.PERMISSION_DENIED, "storage.objects.create is missing")
        if not name:
            assert spec.appendable
            if (name := spec.resource.name) in self.objects and "if_generation_match" in spec:
                context.abort(Status.FAILED_PRECONDITION, "it exists")
            self.objects[name] = bytearray()
        content = self.objects[name]
        yield messages.BidiWriteObjectResponse(resource=self._described(name))
        for request in requests:
            if piece := request.checksummed_data.content:
                assert request.write_offset == len(content)
                content += piece
            if self.breaks_at and len(content) >= self.breaks_at[0]:
                self.breaks_at.pop(0)
                context.abort(Status.UNAVAILABLE, "the stream broke")
            if request.finish_write:
                assert request.object_checksums.crc32c == google_crc32c.value(bytes(content))
                self.finalized.add(name)
                yield messages.BidiWriteObjectResponse(resource=self._described(name))
            elif request.state_lookup:
                yield messages.BidiWriteObjectResponse(persisted_size=len(content))

    def _read(self, requests, context):
        if (name := next(requests).read_object_spec.object_) not in self.objects:
            context.abort(Status.NOT_FOUND, "no such object")
        yield messages.BidiReadObjectResponse(metadata=self._described(name))
        for wanted in (each for request in requests for each in request.read_ranges):
            end = wanted.read_offset + wanted.read_length
            for start in range(wanted.read_offset, end, 2**21):
                piece = bytes(self.objects[name][start : min(start + 2**21, end)])
                part = {
                    "checksummed_data": {"content": piece, "crc32c": google_crc32c.value(piece)},
                    "read_range": {
                        "read_offset": start,
                        "read_length": len(piece),
                        "read_id": wanted.read_id,
                    },
                    "range_end": start + len(piece) == end,
                }
                yield messages.BidiReadObjectResponse(object_data_ranges=[part])
