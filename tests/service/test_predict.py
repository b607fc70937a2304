import contextlib
import gzip
import io
import json
import signal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from service.formats.json_body import is_json
from tests.service.wire import Wire, message

ARROW = "application/vnd.apache.arrow.stream"
RNG = np.random.default_rng(3)
TRAINING = {
    "age": RNG.uniform(20, 60, 200).tolist(),
    "region": RNG.choice(["N", "S"], 200).tolist(),
    "years": RNG.uniform(0.5, 1, 200).tolist(),
    "claims": RNG.poisson(2, 200).tolist(),
}
COLUMNS = {"age": [30.5, 41.0], "region": ["S", "N"], "years": [0.6, 0.9]}
ROWS = [dict(zip(COLUMNS, cells, strict=True)) for cells in zip(*COLUMNS.values(), strict=True)]
CSV = b"age,region,years\n30.5,S,0.6\n41,N,0.9\n"


def written(write, columns=COLUMNS, **options):
    sink = io.BytesIO()
    write(pa.table(columns), sink, **options)
    return sink.getvalue()


def write_stream(table, sink, **options):
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)


@pytest.fixture(scope="module")
def model(train):
    return train(family="poisson", target="claims", exposure="years", data=TRAINING)


@pytest.fixture(scope="module")
def predict(client, model):
    return lambda **request: client.post(f"/models/{model['id']}/predict", **request)


@pytest.fixture(scope="module")
def expected(model):
    theta = {entry["name"]: entry["estimate"] for entry in model["summary"]["coefficients"]}

    def mean(columns=COLUMNS):
        south = np.array(columns["region"]) == "S"
        eta = theta["(intercept)"] + theta["age"] * np.array(columns["age"]) + theta["region[S]"] * south
        return pytest.approx(np.exp(eta) * columns["years"], rel=1e-12)

    return mean


@pytest.mark.parametrize(
    "request_",
    [
        {"json": {"data": COLUMNS}},
        {"json": {"data": [row | {"unused": [1, {}]} for row in ROWS]}},
        {"content": json.dumps({"data": ROWS}), "headers": {"Content-Type": "application/x-www-form-urlencoded"}},
        {"content": gzip.compress(json.dumps({"data": ROWS}).encode()), "headers": {"Content-Encoding": "gzip"}},
        {"content": CSV},
        {"content": gzip.compress(CSV), "headers": {"Content-Type": "application/gzip"}},
        {"content": b"age|region|years\n30,5|S|0,6\n41|N|0,9\n", "params": {"separator": "pipe", "decimal": ","}},
        {"content": "\n".join(map(json.dumps, ROWS))},
        {"content": written(pa.parquet.write_table)},
        {"content": written(write_stream), "headers": {"Content-Type": ARROW}},
    ],
    ids=lambda _: "",
)
def test_every_form_of_the_rows_gives_the_same_means(predict, model, expected, request_):
    assert predict(**request_).json() == {"model": model["id"], "mean": expected()}


@pytest.mark.parametrize(
    ("accept", "read"),
    [
        ("text/csv", pa.csv.read_csv),
        ("application/vnd.apache.parquet", pa.parquet.read_table),
        (ARROW, lambda content: pa.ipc.open_stream(content).read_all()),
    ],
)
def test_accept_asks_for_a_table(predict, model, expected, accept, read):
    reply = predict(json={"data": ROWS}, headers={"Accept": accept})
    assert reply.headers["content-type"].startswith(accept)
    assert reply.headers["x-model-id"] == model["id"]
    assert read(io.BytesIO(reply.content))["mean"].to_pylist() == expected()


def test_a_query_holds_the_same_options_as_a_body(predict):
    options = {"include": ["eta", "variance", "interval", "contributions"], "level": 0.5, "quantiles": [0.1, 0.9]}
    reply = predict(json={"data": ROWS, **options}).json()
    assert reply.keys() == {"model", "mean", "eta", "variance", "lower", "upper", "contributions", "quantiles"}
    assert predict(content=CSV, params=options).json() == reply
    joined = {"include": "eta,variance,interval,contributions", "level": "0.5", "quantiles": "0.1,0.9"}
    assert predict(content=CSV, params=joined).json() == reply


def test_rows_outside_the_training_range_are_listed(predict):
    reply = predict(json={"data": COLUMNS | {"age": [30, 99]}}).json()
    assert reply["extrapolated"] == [{"column": "age", "rows": [1]}]


def test_a_large_body_gives_the_same_means(predict, expected):
    columns = {name: TRAINING[name] * 400 for name in COLUMNS}
    assert np.array(predict(json={"data": columns}).json()["mean"]) == expected(columns)
    # This one is small until it is decompressed.
    assert np.array(predict(content=written(write_stream, columns, compression="zstd")).json()["mean"]) == expected(
        columns
    )


def test_a_body_for_the_helper_process_gets_the_same_reply_or_refusal(client, model):
    tensors = [
        {"name": name, "datatype": "BYTES" if name == "region" else "FP64", "shape": [2], "data": cells}
        for name, cells in COLUMNS.items()
    ]
    for path, fields, accept, status in [
        ("/models/{}/predict", {"data": ROWS, "include": ["interval"]}, "text/csv", 200),
        ("/models/{}/predict", {"data": COLUMNS | {"region": ["S", "W"]}}, "*/*", 422),
        ("/v2/models/{}/infer", {"inputs": tensors, "parameters": {"binary_data_output": True}}, "*/*", 200),
    ]:
        small, large = (
            client.post(path.format(model["id"]), content=json.dumps(fields) + padding, headers={"Accept": accept})
            for padding in ("", " " * 5_000_000)
        )
        assert (large.status_code, large.content) == (status, small.content)
        for header in ("content-type", "x-model-id", "inference-header-content-length"):
            assert large.headers.get(header) == small.headers.get(header)


def test_a_classifier_answers_a_matrix_with_classes_and_labels(client, train):
    model = train(family="perceptron", X=[[0, 0], [0, 1], [1, 0], [1, 1]], y=["no", "no", "no", "yes"])
    reply = client.post(f"/models/{model['id']}/predict", json={"X": [[1, 1], [0, 0]] * 500}).json()
    assert (reply["classes"], reply["label"], reply["mean"]) == (["no", "yes"], ["yes", "no"] * 500, [1, 0] * 500)
    assert reply["signed_distance"][0] >= 0 > reply["signed_distance"][1]


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"json": {}}, "no rows"),
        ({"json": {"dat": ROWS}}, "Did you mean 'data'"),
        ({"json": {"data": ROWS, "includ": ["eta"]}}, "Did you mean 'include'"),
        ({"content": CSV, "params": {"levl": "0.9"}}, "Did you mean 'level'"),
        ({"content": CSV, "params": {"quantiles": "nan"}}, "quantiles"),
        ({"json": {"data": COLUMNS | {"region": ["S", "South"]}}}, "South"),
        ({"json": {"data": COLUMNS | {"age": [-1e9, 1e9]}}}, "overflows"),
        ({"json": {"data": {"age": [30], "region": ["S"]}}}, "no column 'years'"),
        ({"content": b'{"data": {"age": [1, NaN]}}'}, "Row 1 of column 'age'"),
        ({"content": b"{}", "headers": {"Content-Encoding": "gzip"}}, "not gzip"),
        ({"content": gzip.compress(CSV)[:-9], "headers": {"Content-Encoding": "gzip"}}, "not one whole"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(predict, request_, cause):
    reply = predict(**request_)
    assert (reply.status_code, reply.headers["content-type"]) == (422, "application/problem+json")
    assert cause in reply.json()["detail"]


def test_a_model_must_exist_and_be_ready_and_a_reply_must_fit_its_limits(start_server):
    server = start_server(max_reply_values=100, max_body_bytes=100_000)
    server.train(family="gaussian", name="line", X=[[0], [1], [2]], y=[0, 2, 1])
    server.client.post(
        "/train",
        json={
            "family": "gaussian",
            "name": "slow",
            "X": [[0], [1], [2]],
            "y": [0, 2, 1],
            "solver": {"method": "sgd", "learning_rate": 1e-9, "epochs": 10**9},
        },
    )

    def status(model="line", **request):
        return server.client.post(f"/models/{model}/predict", **request).status_code

    assert [status(name, json={"X": [[1]]}) for name in ("line", "absent", "line@2", "slow")] == [200, 404, 404, 409]
    assert status(json={"X": [[1]] * 100}) == 200
    assert status(json={"X": [[1]] * 100, "quantiles": [0.5]}) == 413
    assert status(content=gzip.compress(b'{"X": [[1]]}' + b" " * 100_000), headers={"Content-Encoding": "gzip"}) == 413
    assert server.client.get("/v1/models/slow").json() == {"name": "slow", "ready": False}
    assert server.client.get("/v2/models/slow/ready").status_code == 409


@pytest.mark.parametrize(
    ("content_type", "body", "expected"),
    [
        ("application/json; charset=utf-8", b"a,b", True),
        ("", b'\n {\n"data": [{"a": 1},\n{"a": 2}]}\n', True),
        ("", b'{"data": [{"a": 1}\n, {"a": 2}]}', True),
        ("", b'{"a": 1}\r\n{"a": 2}', False),
        ("application/x-ndjson", b'{"a": 1}', False),
        ("application/octet-stream", b"a,b", False),
    ],
)
def test_json_is_told_from_a_file(content_type, body, expected):
    assert is_json(content_type, body) is expected


def test_an_answer_is_the_same_to_the_last_digit_whatever_the_traffic(server, train):
    """The server is held still while the requests arrive, so that it finds them all waiting at once."""
    rng = np.random.default_rng(4)
    fields = {"family": "softmax", "X": rng.normal(size=(400, 21)).tolist(), "y": rng.integers(9, size=400).tolist()}
    wide, named = train(**fields)["id"], train(family="poisson", target="claims", exposure="years", data=TRAINING)["id"]
    requests = []
    for at in range(36):
        matrix = (1.5 * rng.normal(size=(1 + at % 4, 21))).tolist()
        row = {"age": 10 + 2.1 * at, "region": "SN"[at % 2], "years": 0.7}
        requests += [
            (f"/models/{wide}/predict", {"X": matrix, "include": ["eta"] * (at % 3 == 0)}),
            (f"/v1/models/{wide}:predict", {"instances": matrix}),
            (f"/models/{named}/predict", {"data": [row]}),
        ]
    faulty = [
        (f"/models/{named}/predict", {"data": [ROWS[0], ROWS[1] | odd]}) for odd in ({"region": "W"}, {"age": ""})
    ]

    def in_company(requests):
        with contextlib.ExitStack() as stack:
            wires = [stack.enter_context(Wire(server)) for _ in requests]
            server.process.send_signal(signal.SIGSTOP)
            try:
                for wire, request in zip(wires, requests, strict=True):
                    wire.send(message(*request))
            finally:
                server.process.send_signal(signal.SIGCONT)
            return [wire.reply() for wire in wires]

    replies = [server.client.post(path, json=body) for path, body in faulty + requests]
    alone = [(reply.status_code, reply.json()) for reply in replies]
    assert [status for status, _ in alone] == [422] * 2 + [200] * len(requests)
    assert in_company(requests) == alone[2:]
    assert in_company(faulty + requests) == alone
