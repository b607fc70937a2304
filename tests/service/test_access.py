"""Keys, foreign pages, and what is kept private."""

import json
import stat

import httpx
import pytest

from service.http.access import with_required_key
from service.settings import Settings
from tests.service.running import Server, until
from tests.service.samples import refused, request, rows


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("keyed"), api_key="full-secret,second-secret", predict_key="lesser-secret")
    try:
        server.start().train(**request(name="m"))
        with httpx.Client(base_url=server.url, trust_env=False) as server.stranger:
            yield server
    finally:
        server.close()


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.example"},
        {"Host": "127.0.0.1.example"},
        {"Host": "[::1"},
        {"Origin": "https://page.example"},
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
    ],
)
def test_without_a_key_a_foreign_page_is_refused(client, headers):
    refused(client.post("/train", json=request(), headers=headers), 403, "Host or Origin")


@pytest.mark.parametrize("name", ["localhost", "127.0.0.1", "[::1]", "LOCALHOST"])
def test_without_a_key_its_own_pages_are_served(server, client, name):
    host = f"{name}:{server.port}"
    assert client.get("/models", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


@pytest.mark.parametrize("path", ["/models", "/models/m/report", "/metrics", "/families", "/absent"])
@pytest.mark.parametrize("value", [None, "Bearer", "Bearer full-secre", "Basic !", "Basic Og==", "full-secret"])
def test_a_key_is_required(keyed, path, value):
    reply = keyed.stranger.get(path, headers={"Authorization": value} if value else {})
    refused(reply, 401, "key")
    assert reply.headers["www-authenticate"].startswith("Bearer")


@pytest.mark.parametrize("path", ["/", "/health/live", "/health/ready", "/v2/health/ready", "/docs", "/openapi.json"])
def test_health_and_docs_stay_open(keyed, path):
    assert keyed.stranger.get(path).status_code == 200


def test_a_predict_key_only_predicts(keyed):
    def send(method, path):
        return keyed.stranger.request(method, path, json={"data": rows()}, headers={"X-API-Key": "lesser-secret"})

    assert send("POST", "/models/m/predict").status_code == 200
    assert send("GET", "/v2/models/m").status_code == 200
    paths = keyed.client.get("/openapi.json").json()["paths"]
    allowed = ("/v1", "/v2", "/health", "/families", "/metrics", "/models/{id}/predict", "/models/{id}/schema")
    for path in [path for path in paths if not path.startswith(allowed) and path != "/"]:
        for method in paths[path]:
            refused(send(method, path.format(id="m", name="m")), 403, "only predict")


def test_a_browser_gives_the_key_as_a_password_and_other_pages_cannot_borrow_it(keyed):
    challenge = keyed.stranger.get("/models", headers={"Accept": "text/html"})
    assert challenge.headers["www-authenticate"].startswith("Basic")
    for accept in ([("Accept", "text/html")], [("Accept", "text/html"), ("Accept", "*/*")]):
        refused(keyed.stranger.get("/", headers=accept), 401)
        refused(keyed.stranger.get("/", headers=accept, auth=("anyone", "lesser-secret")), 403)
    send = {"url": "/models/m/pin", "auth": ("anyone", "second-secret")}
    assert keyed.stranger.delete(**send, headers={"Origin": keyed.url}).status_code == 204
    refused(keyed.stranger.delete(**send, headers={"Origin": "https://page.example"}), 403, "origin")


def test_any_address_but_loopback_gets_a_private_lasting_key(tmp_path):
    def key(**settings):
        return with_required_key(Settings(data_dir=tmp_path, **{"api_key": ""} | settings)).api_key

    assert key(host="127.0.0.1") == key(host="::1") == key(host="localhost") == ""
    assert key(host="0.0.0.0", api_key="given") == "given"
    assert not list(tmp_path.iterdir())
    made = key(host="0.0.0.0")
    assert len(made) >= 32
    assert made == key(host="::") == key(predict_key="p") == key(host="::", api_key=" , ")
    assert stat.S_IMODE((tmp_path / "api-key").stat().st_mode) == 0o600


def test_logs_are_json_with_request_ids_and_hold_no_key_or_value(keyed):
    body = request(data={"y": ["confidential", "b"], "x": [1, 2]})
    reply = keyed.client.post("/train?token=hidden", json=body, headers={"X-Request-ID": "trace-1"})
    assert reply.headers["x-request-id"] == "trace-1"
    assert keyed.client.get("/models", headers={"X-Request-ID": 'a"b'}).headers["x-request-id"] != 'a"b'
    until(lambda: "trace-1" in keyed.log())
    line = next(line for line in map(json.loads, keyed.log().splitlines()) if line.get("request_id") == "trace-1")
    assert (line["method"], line["path"], line["status"]) == ("POST", "/train", 422)
    assert not [word for word in ("secret", "confidential", "hidden") if word in keyed.log()]


def test_the_data_directory_is_private(keyed):
    keyed.client.post("/datasets", content="a,b\n1,2\n")
    assert not [path for path in (keyed.data_dir, *keyed.data_dir.rglob("*")) if path.stat().st_mode & 0o077]
