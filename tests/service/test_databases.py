"""The store where it is deployed: behind a pooler, read-only, on an odd path, and as the first release left it."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from tests.service.postgres import PGBOUNCER
from tests.service.running import until
from tests.service.samples import as_csv, final, refused, request, rows


@pytest.mark.skipif(PGBOUNCER is None, reason="PgBouncer is not installed (Debian: apt-get install pgbouncer)")
def test_no_fit_is_lost_behind_pgbouncer(start_server, postgres):
    with postgres.pooled_database() as url, ThreadPoolExecutor(4) as threads:
        server = start_server(database_url=url)
        models = list(threads.map(lambda seed: server.train(**request(seed, name="m")), range(24)))
        assert sorted(model["version"] for model in models) == list(range(1, 25))
        assert server.client.delete("/models/m?keep=1").status_code == 204
        assert server.client.post("/models/m@24/predict", json={"data": rows()}).status_code == 200
        assert "unexpected error" not in server.log()


def test_a_read_only_database_refuses_writes_for_now_and_still_reads(start_server, postgres):
    server = start_server(database_url=postgres.new_database())
    client = server.client
    dataset = client.post("/datasets", content=as_csv(rows())).json()["id"]
    server.train(**request(name="m"))
    with postgres.read_only():
        until(lambda: not client.delete("/models/m/pin").is_success)
        refused(client.post("/train", json=request()), 503, "read-only")
        refused(client.post("/datasets", content=as_csv(rows())), 503, "read-only")
        refused(client.delete("/models/m"), 503, "read-only")
        refused(client.delete(f"/datasets/{dataset}"), 503, "read-only")
        assert client.get(f"/datasets/{dataset}").status_code == 200
        assert client.post("/models/m/evaluate", json={"dataset": dataset}).status_code == 200
        assert client.post("/models/m/predict", json={"data": rows()}).status_code == 200
    until(lambda: client.delete("/models/m/pin").is_success)
    assert server.train(**request(name="m"))["version"] == 2
    assert "unexpected error" not in server.log()


def test_the_data_directory_may_have_any_name(start_server, tmp_path):
    data_dir = tmp_path / "odd" / "my%20data?mode=ro#1 [é]*"
    server = start_server(data_dir=data_dir, stream_cells=1)
    dataset = server.client.post("/datasets", content=as_csv(rows())).json()["id"]
    server.train(**request(dataset=dataset))
    assert list(data_dir.parent.iterdir()) == [data_dir]
    assert (data_dir / "store.sqlite").exists()


def store_bytes(data_dir):
    return sum(file.stat().st_size for file in data_dir.glob("store.sqlite*"))


def test_a_store_of_the_first_release_carries_on_and_shrinks(start_server, tmp_path):
    """Release 0.1.0 wrote it. `taken@2`, `never@1` and `never@2` did not converge, and a job is queued."""
    data_dir = shutil.copytree(Path(__file__).with_name("stored"), tmp_path / "data")
    with closing(sqlite3.connect(data_dir / "store.sqlite")) as database, database:
        ballast = "INSERT INTO artifacts SELECT id, 'ballast', zeroblob(20000000) FROM models WHERE name = 'large'"
        database.execute(ballast)
        (queued,) = database.execute("SELECT id FROM models WHERE status = 'queued'").fetchone()
    server = start_server(data_dir=data_dir)
    client = server.client

    def version(name):
        return client.get(f"/models/{name}").json()["version"]

    assert final(client, queued)["status"] == "ready"
    assert (version("taken"), version("never")) == (2, 2)
    for name in ("taken", "never"):
        server.train(**request(name=name, solver={"method": "gd", "learning_rate": 1e-6, "epochs": 1}))
    assert (version("taken"), version("never")) == (2, 3)

    assert store_bytes(data_dir) > 20_000_000
    assert client.delete("/models/large").status_code == 204
    assert store_bytes(data_dir) < 1_000_000


def test_a_model_whose_export_passes_the_body_limit_is_imported(start_server):
    """In small: the curvature's limit is scaled down with the body's."""
    server = start_server(max_body_bytes=300_000, max_curvature=200)
    client, columns = server.client, {f"x{at}": rows(at, count=210)["x"] for at in range(200)}
    dataset = client.post("/datasets", content=as_csv(columns)).json()["id"]
    server.train(family="gaussian", target="x0", dataset=dataset, name="wide")
    exported = client.get("/models/wide/export").content
    assert len(exported) > 2 * 300_000
    assert client.post("/models/import?name=wide", content=exported).status_code == 201

    ask = {"data": {name: column[:2] for name, column in columns.items()}, "include": ["interval"]}
    original, imported = (client.post(f"/models/wide@{version}/predict", json=ask).json() for version in (1, 2))
    assert imported["lower"] == original["lower"]
    refused(client.post("/models/import", content=bytes(2_000_000)), 413)
