"""An OTLP receiver on loopback, which reads requests with OpenTelemetry's own bindings."""

import gzip
import http.server
import os
import subprocess
import threading
import time
from dataclasses import dataclass
from email.message import Message

from opentelemetry.proto.collector.profiles.v1development import profiles_service_pb2 as service


@dataclass
class Received:
    time: float
    path: str
    headers: Message
    request: service.ExportProfilesServiceRequest


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
        request = service.ExportProfilesServiceRequest.FromString(body)
        # A field with the wrong number or type would be an unknown one.
        size = request.ByteSize()
        request.DiscardUnknownFields()
        assert request.ByteSize() == size
        self.server.received.append(Received(time.monotonic(), self.path, self.headers, request))
        self.server.has_request.set()
        self.server.may_answer.wait()
        status, headers, answer = self.server.answers.pop(0) if self.server.answers else (200, {}, b"")
        self.send_response(status)
        for name, value in {"Content-Type": "application/x-protobuf", "Content-Length": len(answer), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


class Receiver(http.server.ThreadingHTTPServer):
    """Gives the answers in turn, and then 200. Its port refuses connections until `listen`."""

    def __init__(self, *answers):
        super().__init__(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.server_bind()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers, self.received = list(answers), []
        self.has_request, self.may_answer = threading.Event(), threading.Event()
        self.may_answer.set()

    def listen(self):
        self.server_activate()
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self


def tracelua(*arguments, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([os.environ["TRACELUA"], *arguments], env=inherited | variables, **pipes)
