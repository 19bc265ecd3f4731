"""An HTTP proxy on loopback that records each request, and spoils those that a test picks."""

import http.client
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

OWN_HEADERS = {"connection", "content-length", "transfer-encoding", "date", "server"}


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes
    answered_bytes: int = 0

    @property
    def path(self):
        return unquote(self.target.partition("?")[0])

    @property
    def is_listing(self):
        return "list-type=2" in self.target

    @property
    def glue_action(self):
        return self.headers.get("x-amz-target", "").removeprefix("AWSGlue.")


@dataclass
class Answer:
    status: int
    body: bytes = b""
    headers: tuple = ()
    # The connection is closed after this many bytes of the body.
    cut_at: int | None = None


def refusal(status, code, headers=()):
    return Answer(status, f"<Error><Code>{code}</Code><Message>As the test asked</Message></Error>".encode(), headers)


class Proxy(ThreadingHTTPServer):
    """`rule(request)` gives an `Answer`, or `None` to pass the request on."""

    request_queue_size = 512

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream, self.endpoint = upstream.removeprefix("http://"), f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.requests, self.rule = [], lambda request: None

    def spoil(self, matches, *answers):
        """Gives these answers, in turn, to the next requests that match."""
        left = list(answers)

        def rule(request):
            with suppress(IndexError):
                return left.pop(0) if matches(request) else None

        self.rule = rule
        return left

    def forward(self, request):
        connection = http.client.HTTPConnection(self.upstream)
        try:
            connection.request(request.method, request.target, request.body or None, request.headers)
            response = connection.getresponse()
            return Answer(response.status, response.read(), tuple(response.getheaders()))
        finally:
            connection.close()

    def handle_error(self, request, client_address):
        """A client may leave at any time."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, self.rfile.read(int(headers.get("content-length", 0))))
        self.server.requests.append(request)
        answer = self.server.rule(request) or self.server.forward(request)
        request.answered_bytes = len(answer.body)
        self.send_response(answer.status)
        for name, value in answer.headers:
            if name.lower() not in OWN_HEADERS:
                self.send_header(name, value)
        stated = {name.lower(): value for name, value in answer.headers}.get("content-length", 0)
        self.send_header("Content-Length", stated if self.command == "HEAD" else len(answer.body))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else answer.body[: answer.cut_at])
        if answer.cut_at is not None:
            self.connection.shutdown(socket.SHUT_RDWR)
            self.close_connection = True

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass
