"""HTTP over a bare socket."""

import http.client
import json
import socket

import pytest

from tests.service.running import PATIENCE


def message(path, body, *headers, version="1.1"):
    body = json.dumps(body).encode()
    lines = [f"POST {path} HTTP/{version}", "Host: localhost", f"Content-Length: {len(body)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + body


class Wire:
    def __init__(self, server):
        self.socket = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.file, self.send = self.socket.makefile("rb"), self.socket.sendall

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()
        self.socket.close()

    def reply(self):
        status, self.headers = int(self.file.readline().split()[1]), http.client.parse_headers(self.file)
        return status, json.loads(self.file.read(int(self.headers.get("content-length", 0))) or "null")

    def mean(self):
        status, document = self.reply()
        assert status == 200, document
        return pytest.approx(document["mean"])
