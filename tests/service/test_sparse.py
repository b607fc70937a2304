"""Sparse matrices and text, through JSON, LIBSVM files and the command."""

import csv
import gzip
import io

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import sparse

from glm_engine import InputError, Needs, fit
from service import formats
from service.cli import main
from tests.engine.test_words import reviews
from tests.service.file_requests import estimates, predict, upload

X = sparse.random_array((60, 9), density=0.4, rng=0, format="csr")
Y = (X @ np.arange(-4, 5) > 0) * 2 - 1
REQUEST = {"family": "bernoulli", "penalty": {"alpha": 0.1}}
AS_JSON = {"shape": X.shape, "indptr": X.indptr.tolist(), "indices": X.indices.tolist(), "values": X.data.tolist()}


def libsvm(first_index):
    rows = (
        " ".join(f"{at + first_index}:{value!r}" for at, value in enumerate(row) if value)
        for row in X.toarray().tolist()
    )
    return "".join(f"{label:+d} {row}\n" for label, row in zip(Y, rows, strict=True)).encode()


def read(content, **options):
    return formats.read(content, formats.ReadOptions(**options), formats.FileLimits(), Needs(["y", "X"], []))


@pytest.fixture(scope="module")
def dense():
    return fit(X.toarray(), Y, **REQUEST)


@pytest.fixture(scope="module")
def from_json(train):
    return train(**REQUEST, X=AS_JSON, y=Y.tolist())


def test_json_gives_the_dense_model(client, from_json, dense):
    assert estimates(from_json) == pytest.approx({row.name: row.estimate for row in dense.summary.coefficients})
    path, expected = f"/models/{from_json['id']}", dense.predict(X.toarray()).mean
    for rows in ({"X": AS_JSON}, {"X": X.toarray().tolist()}, {"data": {"X": AS_JSON}}):
        assert client.post(f"{path}/predict", json=rows).json()["mean"] == pytest.approx(expected)
    tensor = {"name": "X", "datatype": "FP64", "shape": X.shape, "data": X.toarray().ravel().tolist()}
    assert client.post(f"/v2{path}/infer", json={"inputs": [tensor]}).json()["outputs"][0]["data"] == pytest.approx(
        expected
    )
    assert client.get(f"/v2{path}").json()["inputs"][0]["shape"] == [-1, 9]
    assert client.get(f"{path}/report").status_code == 200


def test_coefficients_come_in_pages(client, from_json):
    path, found = f"/models/{from_json['id']}/coefficients?limit=4", []
    while path:
        page = client.get(path).json()
        path, found = page["next"], found + [row["estimate"] for row in page["coefficients"]]
    assert found == sorted(estimates(from_json).values(), key=abs, reverse=True)


def test_a_bad_matrix_is_refused_before_it_is_queued(client):
    outside = AS_JSON | {"indices": [*AS_JSON["indices"][:-1], 9]}
    reply = client.post("/train", json=REQUEST | {"X": outside, "y": Y.tolist()})
    assert (reply.status_code, reply.json()["errors"][0]["row"]) == (422, 59)
    reply = client.post("/train", json={"family": "bernoulli", "X": AS_JSON | {"shape": [60, 61]}, "y": Y.tolist()})
    assert reply.status_code == 422
    assert "`penalty`" in reply.json()["detail"]


@pytest.mark.parametrize("first_index", [0, 1])
def test_a_model_knows_from_where_its_file_counted(client, train, dense, first_index):
    dataset = upload(client, gzip.compress(libsvm(first_index)))
    assert (dataset["format"], dataset["types"]) == ("libsvm", {"y": "number", "X": "sparse"})
    model = train(**REQUEST, dataset=dataset["id"], target="y")
    assert list(estimates(model).values()) == pytest.approx([row.estimate for row in dense.summary.coefficients])
    # The second entry lies beyond the training file's last column.
    found = predict(client, model, f"1 {3 + first_index}:2 50:1\n".encode()).json()["mean"]
    assert found == pytest.approx(dense.predict(2 * np.eye(9)[[3]]).mean)
    scored = client.post(f"/models/{model['id']}/predict/file", content=b"1 3:2 5:1\n", headers={"Accept": "text/csv"})
    assert scored.text.splitlines()[1].replace('"', "").startswith("1,3:2.0 5:1.0,")


def test_a_file_that_could_count_from_either_needs_the_option(client, from_json, dense):
    assert "`first_index`" in predict(client, from_json, b"1 3:2\n").json()["detail"]
    found = predict(client, from_json, b"1 3:2\n", first_index=1).json()["mean"]
    assert found == pytest.approx(dense.predict(2 * np.eye(9)[[2]]).mean)


@pytest.mark.parametrize(
    "content",
    [
        b"+1 1:0.5 3:-2\n-1\n0.5 2:1e-1\n",
        b"\xef\xbb\xbf# made by 0:1\r\n1.0\t3:-2  1:.5 # note\r\n\r\n-1 \r\n.5 qid:3 02:+0.1",
        "1 1:0.5 3:-2\r-1\r0.5 2:0.1\r".encode("utf-16"),
    ],
)
def test_ways_to_write_libsvm(content):
    table = read(content)
    assert table["y"].tolist() == [1, -1, 0.5]
    assert table.sparse("X").to_dense().tolist() == [[0, 0.5, 0, -2], [0, 0, 0, 0], [0, 0, 0.1, 0]]


def test_rows_without_targets_keep_their_places():
    assert read(b"1:1 2:2\n\n2:3\n").sparse("X").to_dense().tolist() == [[0, 1, 2], [0, 0, 0], [0, 0, 3]]


@pytest.mark.parametrize(
    "line",
    ["1 2", "1 a:1", "1 -2:1", "1 2:", "1 2:nan", "1 2:0,5", "1,2 3:1", "spam 1:1", "1 2:1 2:3", "1 4000000000:1"],
)
def test_a_malformed_line_is_refused_by_its_row(line, monkeypatch):
    monkeypatch.setattr("service.formats.readers.libsvm._BLOCK", 3)
    with pytest.raises(InputError) as refusal:
        read(f"1 1:1\n0 1:2\n{line}\n".encode())
    assert refusal.value.faults[0].row == 2


def test_text_through_the_command_and_http(server, client, tmp_path):
    def run(*words):
        result = CliRunner().invoke(main, words, env={"GLM_URL": server.url, "GLM_API_KEY": None, "NO_PROXY": "*"})
        assert result.exit_code == 0, result.output
        return result.stdout

    data, path = reviews(), tmp_path / "reviews.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([data, *zip(*data.values(), strict=True)])
    options = "--family", "bernoulli", "--formula", "label ~ words(text)", "--alpha", "0.01", "--name", "words"
    assert "words(text)[great]" in run("train", str(path), *options)
    rows = list(csv.DictReader(io.StringIO(run("predict", "words", str(path), "--include", "contributions"))))
    assert [row["leading[words(text)]"].split(",")[0] for row in rows[:3]] == [
        ("awful", "great")[good] for good in data["label"][:3]
    ]
    request = {"data": [{"text": "Simply GREAT."}], "include": ["contributions"]}
    reply = client.post("/models/words/predict", json=request).json()
    assert reply["label"] == [1]
    assert reply["contributions"]["words(text)[great]"][0] > 1
    assert "great" in client.get("/models/words/report").text
