"""Predictions over raw HTTP: in pieces, in a pipeline, cut short, and many at once."""

import http.client
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.running import PATIENCE, until

LINE = {"family": "gaussian", "X": [[0], [1], [2]], "y": [1, 3, 5]}


@pytest.fixture(scope="module")
def path(train):
    return f"/models/{train(**LINE)['id']}/predict"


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


def test_a_request_that_trickles_in(server, path):
    whole = message(path, {"X": [[3]]})
    with Wire(server) as wire:
        for start in range(0, len(whole), 7):
            wire.send(whole[start : start + 7])
            time.sleep(0.002)
        assert wire.mean() == [7]
        assert "x-request-id" in wire.headers


def test_a_pipeline_is_answered_in_order_whatever_its_routes(server, path):
    health = b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with Wire(server) as wire:
        wire.send(message(path, {"X": [[1]]}) + message(path, {}) + health + message(path, {"X": [[2]]}))
        assert wire.mean() == [3]
        assert [wire.reply()[0], wire.reply()[0]] == [422, 200]
        assert wire.mean() == [5]
        wire.send(message(path, {"X": [[4]] * 50_000}))
        assert wire.mean() == [9] * 50_000


def test_a_refusal_before_the_body_leaves_the_connection_usable(server, path):
    foreign = message(path, {"X": [[1]] * 1000}, "Origin: http://elsewhere.test")
    with Wire(server) as wire:
        wire.send(foreign[:-500])
        assert wire.reply()[0] == 403
        wire.send(foreign[-500:] + message(path, {"X": [[2]]}))
        assert wire.mean() == [5]


@pytest.mark.parametrize(("target", "status"), [("/nothing/predict", 404), ("/models/predict", 405)])
def test_a_path_that_only_looks_like_a_prediction(server, target, status):
    with Wire(server) as wire:
        wire.send(message(target, {}))
        assert wire.reply()[0] == status


@pytest.mark.parametrize(("headers", "version", "status"), [(["Connection: close"], "1.1", 200), ([], "1.0", 403)])
def test_the_connection_closes_when_asked(server, path, headers, version, status):
    with Wire(server) as wire:
        wire.send(message(path, {"X": [[1]]}, *headers, version=version))
        assert wire.reply()[0] == status
        assert wire.file.read() == b""


def test_a_client_that_waits_to_be_asked_for_the_body(server, path):
    head, body = message(path, {"X": [[1]]}, "Expect: 100-continue").split(b"\r\n\r\n")
    with Wire(server) as wire:
        wire.send(head + b"\r\n\r\n")
        assert wire.reply()[0] == 100
        wire.send(body)
        assert wire.mean() == [3]


def test_a_client_that_leaves_midway_is_logged_and_forgotten(server, path):
    with Wire(server) as wire:
        wire.send(message(path, {"X": [[1]]}, "X-Request-Id: left-midway")[:-3])
    (line,) = until(lambda: [line for line in server.log().splitlines() if "left-midway" in line])
    assert json.loads(line)["status"] == 499


def test_a_request_under_way_is_answered_before_the_server_stops(start_server):
    server = start_server()
    whole = message(f"/models/{server.train(**LINE)['id']}/predict", {"X": [[1]]})
    with Wire(server) as wire, Wire(server) as idle:
        wire.send(whole[:-3])
        idle.send(whole)
        assert idle.mean() == [3]
        server.process.terminate()
        assert idle.file.read() == b""
        wire.send(whole[-3:])
        assert wire.mean() == [3]
        assert wire.headers["connection"] == "close"
    assert server.process.wait(PATIENCE) == 0


def test_requests_that_come_together_get_their_own_answers_and_errors(server, path):
    def ask(client):
        with Wire(server) as wire:
            for x in range(100 * client, 100 * client + 50):
                wire.send(message(path, {"X": [["text" if x % 5 == client % 5 else x]]}))
                assert wire.reply()[0] == 422 if x % 5 == client % 5 else wire.mean() == [1 + 2 * x]

    with ThreadPoolExecutor(16) as clients:
        assert len(list(clients.map(ask, range(16)))) == 16
