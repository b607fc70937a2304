"""Scoring in bulk: the job, its result, and a whole file sent to be predicted."""

import csv
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import glm_engine
from glm_engine import Files, PredictOptions
from service.cli import main
from service.formats import media
from service.jobs.scoring.job import write_scores
from service.jobs.scoring.predictor import BatchPredictor
from tests.engine.cluster import cluster
from tests.service.running import until
from tests.service.samples import as_csv, refused, request, rows
from tests.service.workload import reference

BAD_ROWS = "id,x,group\n007,0.5,a\n008,,b\n009,oops,c\n010,0.1,z\n011,9,b\n012,1e9,a\n"


@pytest.fixture(scope="module")
def model(train):
    return train(**request(name="scored"))["id"]


def upload(client, content):
    return client.post("/datasets", content=content).json()["id"]


def as_parquet(columns, **options):
    pq.write_table(pa.table(columns), sink := io.BytesIO(), **options)
    return sink.getvalue()


def score(client, model, **fields):
    reply = client.post(f"/models/{model}/score?wait=180", json=fields)
    assert reply.status_code == 201, reply.text
    return reply.json()


def content(client, dataset, media_type=media.PARQUET):
    reply = client.get(f"/datasets/{dataset}/content", headers={"Accept": media_type})
    assert reply.headers["content-type"].startswith(media_type), reply.text
    return pq.read_table(io.BytesIO(reply.content)) if media_type == media.PARQUET else reply


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({}, {"include": ["interval", "eta", "contributions"], "quantiles": [0.9]}),
        ({"family": "softmax", "target": "group"}, {}),
        ({"target": None, "formula": "y ~ 1"}, {}),
    ],
)
def test_the_result_is_what_predict_gives(client, train, fields, options):
    model, data = train(**request() | fields)["id"], rows(5) | {"id": list(range(200))}
    asked = client.post(f"/models/{model}/predict", json={"data": data} | options, headers={"Accept": media.PARQUET})
    expected = pq.read_table(io.BytesIO(asked.content)).add_column(0, "id", [data["id"]])
    for file in (as_csv(data), as_parquet(data, row_group_size=70)):
        job = score(client, model, dataset=upload(client, file), keep=["id"], **options)
        assert (job["progress"], job["model"]) == ({"rows": 200, "total_rows": 200}, model)
        found = content(client, job["dataset"])
        assert found.schema == expected.schema
        for name, cells in expected.to_pydict().items():
            assert found[name].to_pylist() == pytest.approx(cells)


def test_a_bad_row_fails_the_job_or_keeps_its_place(client, model):
    dataset = upload(client, BAD_ROWS)
    failed = client.post(f"/models/{model}/score?wait=180", json={"dataset": dataset})
    refused(failed, 422, "row 2", "oops")
    assert client.get(failed.headers["location"]).json()["dataset"] is None

    job = score(client, "scored", dataset=dataset, keep=["id"], on_error="null")
    found = content(client, job["dataset"]).to_pydict()
    means = reference(0, 0).predict({"x": [0.5, 9], "group": ["a", "b"]}).mean
    assert found["id"] == ["007", "008", "009", "010", "011", "012"]
    assert found["mean"] == [pytest.approx(means[0]), None, None, None, pytest.approx(means[1]), None]
    assert found["extrapolated"] == [None] * 4 + ["x", None]
    words = [None, "'x' must hold a finite number", "holds 'oops'", "holds 'z'", None, "overflows"]
    assert all(error is word or word in error for error, word in zip(found["error"], words, strict=True))
    assert (job["result"]["failed_rows"], job["result"]["mean"]) == (4, pytest.approx(means.mean()))

    hopeless = score(client, model, dataset=upload(client, "x,group\n1,z\n"), on_error="null")
    assert content(client, hopeless["dataset"])["mean"].to_pylist() == [None]


def test_a_bad_request_is_refused_before_it_is_queued(client, train, model):
    dataset, perceptron = upload(client, as_csv(rows())), train(family="perceptron", X=[[0], [1]], y=[0, 1])["id"]
    narrow, before = upload(client, "x0\n1\n"), client.get("/jobs?kind=score").json()
    for used, fields, word in [
        (model, {}, "either"),
        (model, {"dataset": "0" * 24}, "no data set"),
        (model, {"dataset": narrow}, "no column 'x'"),
        (model, {"dataset": dataset, "keep": ["grup"]}, "Did you mean 'group'"),
        (model, {"dataset": dataset, "on_error": "skip"}, "on_error"),
        (model, {"files": "*.parquet"}, "GLM_FILES_ROOT"),
        (perceptron, {"dataset": narrow, "include": ["interval"]}, "no probabilities"),
    ]:
        refused(client.post(f"/models/{used}/score", json=fields), 422, word)
    assert client.get("/jobs?kind=score").json() == before
    refused(client.get("/jobs/%00"), 404, "no job")
    refused(client.delete(f"/jobs/{model}"), 409, "DELETE /models")


def test_a_data_set_comes_back_in_every_form(client):
    text = "zip,long,n,amount,day,note\n01,12345678901234567891,1,1.50,31/01/2024,=1+1\n02,2,,8,01/02/2024,b\n"
    dataset = upload(client, text)
    assert content(client, dataset, media.CSV).text == text.replace("=", "'=")
    objects = content(client, dataset, media.JSON).json()["data"]
    first = {"zip": "01", "long": "12345678901234567891", "n": 1, "amount": 1.5, "note": "=1+1"}
    assert objects[0] == first | {"day": "2024-01-31"}
    assert list(map(json.loads, content(client, dataset, media.JSON_LINES).text.splitlines())) == objects
    table = content(client, dataset)
    assert (table["n"].type, table["n"].to_pylist()) == (pa.int64(), [1, None])
    assert pa.ipc.open_stream(content(client, dataset, media.ARROW_STREAM).content).read_all() == table
    assert pa.ipc.open_file(content(client, dataset, media.ARROW_FILE).content).read_all() == table
    refused(client.get(f"/datasets/{dataset}/content", headers={"Accept": "image/png"}), 406, "text/csv")


def test_batches_keep_their_order_and_late_marks_on_threads_and_on_dask(tmp_path):
    random, count = np.random.default_rng(0), 600_000
    x, group = random.uniform(-1, 1, count), random.choice(["a", "b", "c", "new"], count)
    x[-1], group[-1], known = 9, "a", group != "new"
    known[-1] = True
    pq.write_table(pa.table({"x": x, "group": group, "mean": range(count)}), tmp_path / "in", row_group_size=250_000)
    predictor = BatchPredictor(reference(0, 0), PredictOptions(), null_on_error=True, keep={"mean": None})
    expected = reference(0, 0).predict({"x": x[known], "group": group[known]}).mean
    with cluster(workers=1) as (address, _):
        for scheduler in (None, address):
            write_scores(predictor, Files([tmp_path / "in"], scheduler), tmp_path / "out", lambda _: None)
            found = pq.read_table(tmp_path / "out")
            assert found.column_names == ["mean", "predicted_mean", "extrapolated", "error"]
            assert np.array_equal(found["mean"], np.arange(count))
            assert np.array_equal(found["predicted_mean"].drop_null(), expected)
            assert np.array_equal(found["error"].is_null(), known)
            assert (found["extrapolated"].null_count, found["extrapolated"][-1].as_py()) == (count - 1, "x")

    pq.write_table(pa.table({"x": [0.0] * 5, "group": list("abcaz")}), tmp_path / "in", row_group_size=2)
    strict = BatchPredictor(reference(0, 0), PredictOptions())
    with pytest.raises(glm_engine.InputError, match="row 4 holds 'z'"):
        write_scores(strict, Files([tmp_path / "in"]), tmp_path / "out", lambda _: None)


def test_a_job_is_cancelled_outlives_its_model_and_survives_a_kill(start_server, tmp_path):
    (root := tmp_path / "root").mkdir()
    (root / "a.parquet").write_bytes(as_parquet(rows(3)))
    server = start_server(files_root=root, lease_seconds=1, max_body_bytes=10_000)
    client, model = server.client, server.train(**request())["id"]
    large = as_csv(rows(4, count=60_000))
    printed = CliRunner().invoke(main, ["predict", model, "-", "--url", server.url], large).stdout
    assert [float(row["mean"]) for row in csv.DictReader(io.StringIO(printed))] == pytest.approx(
        reference(0, 0).predict(rows(4, count=60_000)).mean
    )

    server.workers()[0].suspend()
    dataset, key = upload(client, as_csv(rows())), {"Idempotency-Key": "night 1"}
    kept, again = (client.post(f"/models/{model}/score", json={"files": "*"}, headers=key) for _ in range(2))
    assert (kept.status_code, kept.headers["location"]) == (202, f"/jobs/{again.json()['id']}")
    unwanted = client.post(f"/models/{model}/score", json={"dataset": dataset}).json()["id"]
    refused(client.delete(f"/datasets/{dataset}"), 409, unwanted)
    assert CliRunner().invoke(main, ["cancel", unwanted, "--url", server.url]).stdout == f"Cancelled {unwanted}.\n"
    assert client.delete(f"/datasets/{dataset}").status_code == 204
    assert client.delete(f"/models/{model}").status_code == 204
    until(lambda: client.get(kept.headers["location"]).json()["status"] == "running")
    server.kill()

    job = server.start().client.get(kept.headers["location"], params={"wait": 180}).json()
    refused(client.post(f"/jobs/{job['id']}/cancel"), 409, "already ended")
    assert client.delete(f"/jobs/{job['id']}").status_code == 204
    assert content(client, job["dataset"])["mean"].to_pylist() == pytest.approx(reference(0, 0).predict(rows(3)).mean)
    assert [job["status"] for job in client.get("/jobs").json()["jobs"]] == ["cancelled"]
    assert not list((server.data_dir / "work").iterdir())


def test_the_commands(server, model, tmp_path):
    def run(line, code=0):
        result = CliRunner().invoke(main, f"{line} --url {server.url}", BAD_ROWS)
        assert result.exit_code == code, result.output
        return result

    before = server.client.get("/datasets").json()
    scored = run(f"score scored - --keep id --on-error null -o {tmp_path}/out.csv")
    assert scored.stderr.endswith("Scored 6 rows, 4 with an error, 1 extrapolated.\n")
    assert server.client.get("/datasets").json() == before
    written = (tmp_path / "out.csv").read_text()
    assert run("predict scored - --keep id --on-error null").stdout == written
    assert "row 2" in run(f"predict scored - -o {tmp_path}/out.csv", code=1).stderr
    assert (tmp_path / "out.csv").read_text() == written

    job = json.loads(run("score scored - --keep id --on-error null --json").stdout)
    assert run(f"download {job['dataset']}").stdout == written
    assert job["dataset"] in run(f"jobs {job['id']}").stdout
    assert job["id"] in run("jobs --kind score --status ready").stdout
    run("score scored", code=2)


def test_json_rows_hold_times_that_python_cannot(client):
    times = {"day": pa.array([3_000_000], pa.date32()), "instant": pa.array([1], pa.timestamp("ns"))}
    pq.write_table(pa.table(times), file := io.BytesIO())
    (row,) = content(client, upload(client, file.getvalue()), media.JSON).json()["data"]
    assert row == {"day": "10183-09-21", "instant": "1970-01-01T00:00:00.000000001"}
