"""Raw HTTP: in pieces, in a pipeline, cut short, stalled, oversized, with an offer to upgrade, and many at once."""

import contextlib
import http.client
import json
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.service.running import PATIENCE, Server, until
from tests.service.samples import endless, submit
from tests.service.wire import Wire, message

LINE = {"family": "gaussian", "X": [[0], [1], [2]], "y": [1, 3, 5]}


@pytest.fixture(scope="module")
def path(train):
    return f"/models/{train(**LINE)['id']}/predict"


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


OFFER = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA")
JAVA_CLIENT = """
import java.net.URI;
import java.net.http.*;

class Client {
    public static void main(String[] arguments) throws Exception {
        var body = HttpRequest.BodyPublishers.ofString(arguments[1]);
        var request = HttpRequest.newBuilder(URI.create(arguments[0])).POST(body).build();
        System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
    }
}
"""


@pytest.mark.parametrize("piece", [7, 10**6])
def test_an_offer_to_upgrade_is_declined_and_the_body_is_kept(server, path, piece):
    chunked = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n" + "\r\n".join(OFFER)
    requests = [
        message(path, {"X": [[1]]}, *OFFER),
        chunked.encode() + b'\r\n\r\n5\r\n{"X":\r\n6\r\n[[2]]}\r\n0\r\n\r\n',
        message(path, {"X": [[3]]}, "Connection: Upgrade, close", "Upgrade: websocket"),
    ]
    whole = b"".join(requests)
    with Wire(server) as wire:
        for start in range(0, len(whole), piece):
            wire.send(whole[start : start + piece])
            time.sleep(0.001)
        assert [wire.mean() for _ in requests] == [[3], [5], [7]]
        assert wire.file.read() == b""


@pytest.mark.parametrize("program", ["curl", "java"])
def test_clients_that_offer_http2_can_post(server, path, tmp_path, program):
    if not shutil.which("javac" if program == "java" else program):
        pytest.skip(f"Needs {program}")
    (source := tmp_path / "Client.java").write_text(JAVA_CLIENT)
    url, body = server.url + path, '{"X": [[1]]}'
    arguments = ["-s", "--noproxy", "*", "--http2", url, "-d", body] if program == "curl" else [source, url, body]
    done = subprocess.run([program, *arguments], capture_output=True, check=True, timeout=PATIENCE)
    assert json.loads(done.stdout)["mean"] == pytest.approx([3])


@pytest.mark.parametrize(
    ("target", "headers", "status"),
    [
        ("", ["Cookie: " + "a" * 60_000], 200),
        ("", ["Cookie: " + "a" * 66_000], 431),
        ("", ["Some-Header: value"] * 4500, 431),
        ("?" + "a" * 66_000, [], 431),
    ],
    ids=["just within", "one header", "many headers", "the URL"],
)
def test_the_head_has_a_limit(server, path, target, headers, status):
    with Wire(server) as wire:
        wire.send(message(path + target, {"X": [[1]]}, *headers))
        assert wire.reply()[0] == status


@pytest.mark.parametrize("start", ["Cookie: ", "Transfer-Encoding: chunked\r\n\r\n0\r\nTrailer: "])
def test_an_endless_header_is_cut_off(server, path, start):
    with Wire(server) as wire:
        wire.send(f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{start}".encode())
        with pytest.raises(ConnectionError):
            wire.send(b"a" * 2**26)


@pytest.mark.parametrize(
    "sent", [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"\x16\x03\x01", b"CONNECT a:1 HTTP/1.1\r\n\r\n"]
)
def test_what_is_not_a_request_is_refused(server, sent):
    with Wire(server) as wire:
        wire.send(sent)
        assert (wire.reply()[0], wire.file.read()) == (400, b"")


def test_a_reply_to_head_has_no_body(server, path):
    with Wire(server) as wire:
        wire.send(b"HEAD /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n" + message(path, {"X": [[1]]}))
        assert wire.file.readline() == b"HTTP/1.1 200 OK\r\n"
        assert int(http.client.parse_headers(wire.file)["content-length"]) > 0
        assert wire.mean() == [3]


def test_a_client_that_is_refused_and_never_asked_for_the_body_is_told_that_the_connection_ends(server, path):
    head, _ = message(path, {"X": [[1]]}, "Expect: 100-continue", "Origin: http://elsewhere.test").split(b"\r\n\r\n")
    with Wire(server) as wire:
        wire.send(head + b"\r\n\r\n")
        assert (wire.reply()[0], wire.headers["connection"]) == (403, "close")


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with contextlib.closing(Server(tmp_path_factory.mktemp("impatient"), stall_seconds=0.6)) as server:
        server.start().train(**LINE, name="line")
        yield server


@pytest.mark.parametrize("route", ["/models/line/predict", "/train"])
@pytest.mark.parametrize("sent", [20, -3], ids=["head", "body"])
def test_a_stalled_request_is_refused(impatient, route, sent):
    with Wire(impatient) as wire:
        wire.send(message(route, {"X": [[1]]})[:sent])
        assert (wire.reply()[0], wire.file.read()) == (408, b"")
    until(lambda: not list((impatient.data_dir / "work").iterdir()))


def test_a_connection_that_never_speaks_is_closed(impatient):
    with Wire(impatient) as wire:
        assert wire.file.read() == b""


def test_a_head_that_trickles_without_end_is_cut_off(impatient):
    with Wire(impatient) as wire:
        wire.send(b"GET / HTTP/1.1\r\n")
        with pytest.raises(ConnectionError):
            until(lambda: wire.send(b"A: b\r\n"), 30)


def test_a_client_that_never_reads_is_dropped(impatient):
    def is_held():
        peers = [link.raddr for link in psutil.Process(impatient.process.pid).net_connections()]
        return wire.socket.getsockname() in peers

    with Wire(impatient) as wire:
        wire.send(message("/models/line/predict", {"X": [[1 / 3]] * 20_000, "quantiles": [0.5] * 100}))
        until(is_held)
        until(lambda: not is_held())


def test_a_slow_client_and_a_long_wait_are_no_stalls(impatient):
    job = submit(impatient.client, endless())
    whole = message("/models/line/predict", {"X": [[1]]})
    with Wire(impatient) as slow, Wire(impatient) as waiting, Wire(impatient) as idle:
        idle.send(whole)
        assert idle.mean() == [3]
        waiting.send(f"GET /models/{job}?wait=1.2 HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        slow.send(whole[:-12])
        for byte in whole[-12:]:
            time.sleep(0.1)
            slow.send(bytes([byte]))
        assert (slow.mean(), waiting.reply()[0]) == ([3], 200)
        idle.send(whole)
        assert idle.mean() == [3]
    impatient.client.delete(f"/models/{job}")
