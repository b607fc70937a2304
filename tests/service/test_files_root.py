"""Training on Parquet files below GLM_FILES_ROOT, streamed here or on a Dask cluster."""

import contextlib
import socket
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.service.running import Server, free_port, until
from tests.service.samples import as_csv, endless, estimates, refused, request, rows, started


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Three shards, none of which holds every level, beside a file that must stay out of reach."""
    outside, table = tmp_path_factory.mktemp("outside"), pa.table(rows()).sort_by("group")
    root = outside / "root"
    (root / "shards").mkdir(parents=True)
    for at in range(3):
        pq.write_table(table.slice(70 * at, 70), root / "shards" / f"{at}.parquet", row_group_size=30)
    pq.write_table(table, outside / "private.parquet")
    (root / "link.parquet").symlink_to(outside / "private.parquet")
    (root / "door").symlink_to(outside)
    (root / "loop").symlink_to(root / "loop")
    (root / "latest").symlink_to(root / "shards")
    for folder in ("split", "split/_temporary/0"):
        pq.write_to_dataset(table, root / folder, ["group"])
    (root / "split" / "_SUCCESS").touch()
    (root / "text.txt").write_text("not Parquet")
    return root


@pytest.fixture(scope="module")
def rooted(tmp_path_factory, root):
    with contextlib.closing(Server(tmp_path_factory.mktemp("rooted"), files_root=root, stream_cells=100)) as server:
        yield server.start()


@pytest.fixture(scope="module")
def in_memory(train):
    return pytest.approx(estimates(train(**request())), rel=1e-8)


@pytest.mark.parametrize(
    "glob", ["shards/*.parquet", "latest/*", "shards/**/?.parquet", "{root}/shards/*", "split/**/*"]
)
def test_shards_give_the_model_of_the_whole(rooted, root, in_memory, glob):
    assert estimates(rooted.train(**request(files=glob.format(root=root)))) == in_memory


def test_a_folder_that_the_glob_spells_out_is_no_feature_but_a_model_may_read_it(rooted, root):
    folder = min((root / "split").glob("group=*")).name
    assert "group" not in rooted.train(**request(files=f"split/{folder}/*"))["spec"]["features"]
    model = rooted.train(**request(files="split/*/*"))
    scores = rooted.client.post(f"/models/{model['id']}/evaluate", json={"files": f"split/{folder}/*"}).json()
    assert scores["rows"] == rows()["group"].count(folder.removeprefix("group="))


def test_a_large_upload_is_streamed_to_the_same_model(rooted, in_memory):
    dataset = rooted.client.post("/datasets", content=as_csv(rows())).json()["id"]
    model = rooted.train(**request(dataset=dataset))
    assert estimates(model) == in_memory
    for source in ({"dataset": dataset}, {"files": "shards/*"}):
        scores = rooted.client.post(f"/models/{model['id']}/evaluate", json=source).raise_for_status().json()
        assert scores["deviance"] == pytest.approx(model["summary"]["deviance"])
    refused(rooted.client.post("/train", json=request(dataset=dataset, target="z")), 422, "'z'")


@pytest.mark.parametrize(
    "glob",
    [
        "../private.parquet",
        "shards/../../private.parquet",
        "{root}/../private.parquet",
        "{root.parent}/private.parquet",
        "{root}//{root.parent}/private.parquet",
        "file://{root.parent}/private.parquet",
        "link.parquet",
        "door/private.parquet",
        "*/private.parquet",
        "**/*.parquet",
        "**/**/*",
        "loop",
        "shards",
        "absent/*",
        "a\0b",
        "x" * 900,
        "",
        ".",
    ],
)
def test_nothing_leads_outside_the_root(rooted, root, glob):
    refused(rooted.client.post("/train", json=request(files=glob.format(root=root))), 422, "GLM_FILES_ROOT")


def test_a_file_that_is_not_parquet_is_named(rooted):
    refused(rooted.client.post("/train", json=request(files="text.txt")), 422, "text.txt", "Parquet")


def test_a_dask_cluster_fits_reports_and_cancels(start_server, root, in_memory, tmp_path):
    pytest.importorskip("distributed")
    port = free_port()
    address, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    server = start_server(files_root=root, dask_scheduler=address)
    commands = [
        [*dask, "scheduler", f"--port={port}", "--dashboard-address=127.0.0.1:0"],
        [*dask, "worker", address, "--no-nanny", "--nthreads=2", f"--local-directory={tmp_path}"],
    ]
    with contextlib.ExitStack() as cleanup:
        for command in commands:
            process = subprocess.Popen([*command, "--host=127.0.0.1", "--no-dashboard"], stderr=subprocess.DEVNULL)
            cleanup.callback(process.wait)
            cleanup.callback(process.kill)
        until(lambda: _listens(port))
        long = endless(files="shards/*") | {"solver": {"method": "gd", "learning_rate": 1e-9, "epochs": 10**9}}
        assert server.client.post(f"/models/{started(server.client, long)}/cancel").json()["status"] == "cancelled"
        assert estimates(server.train(**request(files="shards/*"))) == in_memory
    refused(server.client.post("/train?wait=180", json=request(files="shards/*")), 422, "scheduler")


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
