"""Files that are bad, too large or streamed, and replies that are tables."""

import csv
import gzip
import io

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.service.file_requests import (
    GAUSSIAN,
    estimates,
    from_json,
    model_from_json,
    places,
    predict,
    refused_training,
    table_of,
    upload,
)
from tests.service.sample_files import COLUMNS, FORMS, arrow, json_lines, parquet, text, workbook

clean = pytest.fixture(model_from_json, scope="module", name="clean")


BAD_FILES = {
    "empty": (b"", {}, "empty"),
    "blank": (b" \n\n", {}, "no rows"),
    "header only": (b"a,b\n", {}, "no rows"),
    "binary": (bytes(range(256)) * 4, {}, "not CSV"),
    "a short row": (b"a,b\n1,2\n \n3\n4,5\n", {}, "Row 1 has 1 cells"),
    "a long row": (b"a,b\n" + b"1,2\n" * 9 + b"3,4,5\n", {}, "Row 9 has 3 cells"),
    "an open quote": (b'a,b\n1,x\n2,"y\n3,z\n4,w\n', {}, "Row 1 opens a quote"),
    "a name twice": (b"a,b, a\n1,2,3\n", {}, "'a' appears twice"),
    "totals": (b"g,y\na,1\nb,2\nTotal,3\n", {}, "footer_rows=1"),
    "the wrong encoding": (FORMS["windows-1252"], {"encoding": "utf-8"}, "`encoding`"),
    "no such encoding": (FORMS["csv"], {"encoding": "zlib"}, "not a text encoding"),
    "no such option": (FORMS["csv"], {"seperator": ";"}, "'separator'"),
    "no such column": (FORMS["csv"], {"types": "citty:label"}, "'city'"),
    "a json array": (b'[{"a": 1}]', {}, "JSON array"),
    "broken json lines": (b'{"a": 1}\n{"a": \n', {}, "Row 1 is not valid JSON"),
    "mixed json lines": (b'{"a": 1}\n{"a": "x"}\n', {}, "row 1 holds 'x'"),
    "deep json lines": (b'{"a": 1}\n' * 30 + b'{"a": ' + b"[" * 200_000 + b"]" * 200_000 + b"}", {}, "Row 30"),
    "sparse json lines": (json_lines({f"k{row}": 1} for row in range(9000)), {}, "9,000 different fields"),
    "a form": (b'--x\r\nContent-Disposition: form-data; name="f"\r\n\r\na\n1\n', {}, "--data-binary"),
    "cut parquet": (FORMS["parquet"][:-20], {}, "Parquet"),
    "cut arrow": (FORMS["arrow stream"][:-100], {}, "Arrow"),
    "cut xlsx": (FORMS["xlsx"][:-100], {}, "xlsx"),
    "cut gzip": (FORMS["gzip"][:-20], {}, "gzip"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(client, clean, name):
    content, options, words = BAD_FILES[name]
    reply = client.post("/datasets", content=content, params=options)
    assert reply.status_code == 422, reply.text
    assert words in reply.json()["detail"]
    assert predict(client, clean, content, **options).status_code == 422


def test_files_past_a_limit_are_refused(start_server):
    client = start_server(max_decompressed_bytes=200_000, max_rows=5000, max_columns=50, fit_workers=0).client
    long, heavy = pa.table({"a": [0] * 6000}), pa.table({"a": [f"{row:0999}" for row in range(500)]})
    far = openpyxl.Workbook()
    far.active["A1"], far.active["CA1000000"] = "a", 1
    far.save(stray := io.BytesIO())
    files = {
        "5,000 rows": [b"a\n" + b"0\n" * 6000, b'{"a":0}\n' * 6000, parquet(long), arrow(long)],
        "50 columns": [text([[f"x{at}" for at in range(60)], [0] * 60]), json_lines([dict.fromkeys(range(60), 0)])],
        "200,000 bytes": [
            gzip.compress(b"a\n" + b"0" * 300_000),
            gzip.compress(b"a\n" + b"0" * 300_000) + gzip.compress(b"\n"),
            parquet(heavy, compression="zstd"),
            arrow(heavy, compression="zstd"),
            arrow(heavy, pa.ipc.new_file, compression="lz4"),
            workbook(data=[["a"], *([cell] for cell in heavy["a"].to_pylist())]),
        ],
        "stray cell": [stray.getvalue()],
    }
    for words, contents in files.items():
        for content in contents:
            reply = client.post("/datasets", content=content)
            assert reply.status_code == 413, reply.text
            assert words in reply.json()["detail"]
    assert client.get("/datasets").json()["datasets"] == []


def test_a_streamed_upload_gives_the_same_model(start_server, clean):
    server = start_server(stream_cells=1)
    for form in ("thousands points", "parquet"):
        model = server.train(**GAUSSIAN, dataset=upload(server.client, FORMS[form])["id"])
        assert estimates(model) == pytest.approx(estimates(clean), rel=1e-9)
    assert places(refused_training(server.client, table_of("x", [1, 2, "3 kg", 4]))) == [("x", 2)]


REPLIES = {
    "text/csv": lambda content: pd.read_csv(io.BytesIO(content)).to_dict("list"),
    "application/vnd.apache.arrow.stream": lambda content: pa.ipc.open_stream(content).read_all().to_pydict(),
    "application/vnd.apache.arrow.file": lambda content: pa.ipc.open_file(content).read_all().to_pydict(),
    "application/vnd.apache.parquet": lambda content: pq.read_table(io.BytesIO(content)).to_pydict(),
}


@pytest.mark.parametrize("media_type", REPLIES)
def test_a_table_reply_holds_the_json_reply(client, clean, media_type):
    accept = f"application/json;q=0.5, {media_type}"
    reply = predict(client, clean, FORMS["csv"], accept, include="interval,contributions", quantiles="0.1,0.9")
    assert reply.headers["content-type"].startswith(media_type)
    table = REPLIES[media_type](reply.content)
    expected = from_json(client, clean, COLUMNS, include=["interval", "contributions"], quantiles=[0.1, 0.9])
    assert table["mean"] == pytest.approx(expected["mean"], rel=1e-12)
    assert table["upper"] == pytest.approx(expected["upper"], rel=1e-12)
    assert table["quantile[0.9]"] == pytest.approx([row[1] for row in expected["quantiles"]], rel=1e-12)
    assert table["contribution[city]"] == pytest.approx(expected["contributions"]["city"], rel=1e-12)


def test_text_in_a_csv_reply_cannot_become_a_formula(client, train):
    labels = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", 'a,"b";=1', "-5"]
    model = train(family="softmax", target="y", data={"y": labels * 2, "g": list("abcdefg") * 2})
    reply = predict(client, model, "g\n" + "\n".join("abcdefg"), "text/csv")
    rows = list(csv.DictReader(io.StringIO(reply.text)))
    assert [row["label"] for row in rows] == [*("'" + label for label in labels[:5]), *labels[5:]]
    assert float(rows[0]["mean[=1+1]"]) > 0.99
