"""Every route that takes a body takes it compressed, and holds it to its limit once it is inflated."""

import gzip
import json
import zlib

import pytest

from tests.service.running import PATIENCE
from tests.service.samples import as_csv, estimates, refused, request, rows

GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture(scope="module")
def model(train):
    return train(**request(name="compressed"))


def packed(client, path, fields, method="POST", **options):
    content = fields if isinstance(fields, bytes) else json.dumps(fields).encode()
    headers = GZIP | ({} if isinstance(fields, bytes) else {"Content-Type": "application/json"})
    reply = client.request(method, path, content=gzip.compress(content), headers=headers, **options)
    assert reply.is_success, reply.text
    return reply.json()


def test_every_route_takes_gzip(client, model):
    path, wait, data = f"/models/{model['id']}", {"wait": PATIENCE}, {"data": rows()}
    assert estimates(packed(client, "/train", request(), params=wait)) == pytest.approx(estimates(model))
    for route in ("evaluate", "predict"):
        assert packed(client, f"{path}/{route}", data) == client.post(f"{path}/{route}", json=data).json()
    assert packed(client, f"{path}/update", data, params=wait)["summary"]["rows"] == 400
    assert packed(client, "/models/import", client.get(f"{path}/export").content)["status"] == "ready"
    assert packed(client, "/datasets", as_csv(rows()).encode())["rows"] == 200
    assert packed(client, "/models/compressed/pin", {"version": 1}, "PUT")["pinned"]
    assert client.delete("/models/compressed/pin", headers=GZIP).status_code == 204


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("GZIP", gzip.compress),
        ("gzip", lambda body: gzip.compress(body[:99]) + gzip.compress(body[99:])),
        ("deflate", zlib.compress),
        ("identity", bytes),
    ],
)
@pytest.mark.parametrize("padding", [0, 2**20 - 1, 3 * 2**20])
def test_a_body_arrives_whole_however_it_is_packed_and_cut(client, model, encoding, compress, padding):
    path, body = f"/models/{model['id']}/predict", json.dumps({"data": rows()}).encode()
    content = compress(body.rjust(padding))
    pieces = (content[start : start + 1000] for start in range(0, len(content), 1000))
    reply = client.post(path, content=pieces, headers={"Content-Encoding": encoding})
    assert reply.json() == client.post(path, content=body).json()


@pytest.mark.parametrize("path", ["/train", "/datasets", "/models/compressed/evaluate", "/models/compressed/predict"])
def test_a_damaged_or_foreign_encoding_is_refused(client, model, path):
    refused(client.post(path, content=b"{}", headers=GZIP), 422, "not gzip")
    refused(client.post(path, content=gzip.compress(b"{}")[:-1], headers=GZIP), 422, "not one whole")
    refused(client.post(path, content=b"{}", headers={"Content-Encoding": "br"}), 415, "gzip")
