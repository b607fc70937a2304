import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

LENGTH = "Inference-Header-Content-Length"
RNG = np.random.default_rng(4)
COLUMNS = {"age": [30.5, 41.0, 55.0], "zone": [2, 1, 3], "town": ["Genève", "Bern", "Genève"]}
MATRIX = [[0.5, 0.25], [-1.0, 0.125], [0.0, 1.0]]


@pytest.fixture(scope="module")
def own(train, client):
    """What /predict answers, for a model of a matrix and a model of columns."""
    train(family="bernoulli", name="matrix", X=RNG.normal(size=(90, 2)).tolist(), y=[0, 1, 1] * 30)
    data = {
        "age": RNG.uniform(20, 60, 90).tolist(),
        "zone": RNG.integers(1, 4, 90).tolist(),
        "town": RNG.choice(["Bern", "Genève"], 90).tolist(),
        "plan": ["basic", "gold", "plus"] * 30,
    }
    train(family="softmax", name="columns", target="plan", categorical=["zone"], data=data)

    def answer(model, **options):
        rows = {"X": MATRIX} if model == "matrix" else {"data": COLUMNS}
        reply = client.post(f"/models/{model}/predict", json=rows | options).json()
        return {name: value for name, value in reply.items() if name != "model"}

    return answer


def tensor(name, cells, datatype=None, **fields):
    datatype = datatype or ("BYTES" if isinstance(cells[0], str) else "FP64")
    return {"name": name, "datatype": datatype, "shape": list(np.shape(cells)), "data": cells} | fields


def by_column(**changes):
    return [tensor(name, cells) for name, cells in (COLUMNS | changes).items()]


def outputs(reply):
    assert reply.status_code == 200, reply.text
    return {o["name"]: np.reshape(o["data"], o["shape"]).tolist() for o in reply.json()["outputs"]}


def binary(content, datatype="FP64", shape=(3, 2), name="X", size=None, others=()):
    parameters = {"binary_data_size": len(content) if size is None else size}
    head = json.dumps(
        {"inputs": [{"name": name, "datatype": datatype, "shape": shape, "parameters": parameters}, *others]}
    )
    return {"content": head.encode() + content, "headers": {LENGTH: str(len(head))}}


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        ("matrix", [tensor("X", MATRIX)]),
        ("matrix", [tensor("input-0", MATRIX, "FP32", data=np.ravel(MATRIX).tolist())]),
        ("matrix", [tensor("x1", [row[1:] for row in MATRIX]), tensor("x0", [row[0] for row in MATRIX])]),
        ("columns", by_column(unused=[1, 2, 3])),
        ("columns", by_column(zone=["2", "1", "3"])),
    ],
)
@pytest.mark.parametrize("padding", ["", " " * 5000], ids=["small", "large"])
def test_json_tensors_give_our_own_reply(client, own, model, inputs, padding):
    reply = client.post(f"/v2/models/{model}/infer", content=json.dumps({"id": "42", "inputs": inputs}) + padding)
    made, expected = outputs(reply), own(model)
    assert made == expected | {"mean": pytest.approx(np.array(expected["mean"]), rel=1e-14)}
    assert [reply.json()[key] for key in ("id", "model_name", "model_version")] == ["42", model, "1"]


@pytest.mark.parametrize(
    ("datatype", "dtype"),
    [
        ("BOOL", "?"),
        ("UINT8", "u1"),
        ("INT16", "<i2"),
        ("UINT64", "<u8"),
        ("FP16", "<f2"),
        ("FP32", "<f4"),
        ("FP64", "<f8"),
    ],
)
def test_binary_tensors_of_any_type_read_as_their_json(client, own, datatype, dtype):
    rows = [[0, 1], [1, 1], [1, 0]]
    made = outputs(client.post("/v2/models/matrix/infer", **binary(np.array(rows, dtype).tobytes(), datatype)))
    assert made["mean"] == pytest.approx(
        client.post("/models/matrix/predict", json={"X": rows}).json()["mean"], rel=1e-14
    )


def test_outputs_and_parameters_choose_the_options(client, own):
    names = ["upper", "eta", "quantiles", "contributions"]
    request = {"inputs": [tensor("X", MATRIX)], "outputs": [{"name": name} for name in names]}
    request["parameters"] = {"level": 0.8, "quantiles": "0.1,0.9", "priority": 3}
    reply = client.post("/v2/models/matrix/versions/1/infer", json=request)
    made, expected = (
        outputs(reply),
        own("matrix", include=["eta", "interval", "contributions"], level=0.8, quantiles=[0.1, 0.9]),
    )
    assert list(made) == names
    terms = json.loads(reply.json()["parameters"]["terms"])
    assert terms == list(expected["contributions"])
    expected["contributions"] = np.transpose([expected["contributions"][term] for term in terms])
    for name in names:
        np.testing.assert_allclose(made[name], expected[name], rtol=1e-13)


def test_extrapolation_is_reported(client, own):
    request = {"inputs": by_column(age=[30, 99, 40]), "outputs": [{"name": "extrapolated"}]}
    reply = client.post("/v2/models/columns/infer", json=request)
    assert outputs(reply) == {"extrapolated": [False, True, False]}
    assert json.loads(reply.json()["parameters"]["extrapolated"]) == ["age"]


def test_metadata_describes_what_infer_takes_and_makes(client, own):
    def described(model, side):
        return [(t["name"], t["datatype"], t["shape"]) for t in client.get(f"/v2/models/{model}").json()[side]]

    assert described("matrix", "inputs") == [("X", "FP64", [-1, 2])]
    assert described("columns", "inputs") == [("age", "FP64", [-1]), ("zone", "INT64", [-1]), ("town", "BYTES", [-1])]
    assert sorted(described("matrix", "outputs")) == [
        ("classes", "INT64", [2]),
        ("label", "INT64", [-1]),
        ("mean", "FP64", [-1]),
    ]
    assert sorted(described("columns", "outputs")) == [
        ("classes", "BYTES", [3]),
        ("label", "BYTES", [-1]),
        ("mean", "FP64", [-1, 3]),
    ]
    assert client.get("/v2/models/matrix/versions/1").json()["versions"] == ["1"]
    assert client.get("/v2/").json() == client.get("/v2").json()


@pytest.mark.parametrize(
    "rows",
    [
        {"instances": [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]},
        {"instances": list(zip(*COLUMNS.values(), strict=True))},
        {"inputs": COLUMNS},
        {"inputs": by_column()},
    ],
)
def test_v1_takes_objects_lists_columns_and_tensors(client, own, rows):
    reply, expected = client.post("/v1/models/columns:predict", json=rows).json(), own("columns")
    assert (reply["predictions"], reply["label"]) == (expected["mean"], expected["label"])


def infer(*inputs, **fields):
    return {"json": {"inputs": inputs, **fields}}


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"content": b"{"}, "not valid JSON"),
        (infer(), "inputs"),
        (infer(tensor("X", MATRIX, "FP8")), "datatype"),
        (infer(tensor("X", MATRIX, shape=[2, 3])), "of its shape"),
        (infer(tensor("X", MATRIX, data=[[1, 2, 3], [4], [5, 6]])), "of its shape"),
        (infer(tensor("X", MATRIX, shape=[2**39, 2])), "of its shape"),
        (infer(tensor("X", MATRIX, data=None)), "either `data` or"),
        (infer(tensor("X", [[1, 2, 3]])), "takes 2"),
        (infer(tensor("X", [[1]])), "takes 2"),
        (infer(tensor("X", MATRIX), tensor("x0", [1, 2, 3])), "one matrix X alone"),
        (infer(tensor("x0", [1]), tensor("x0", [1])), "appear once"),
        (infer(tensor("x0", [1]), tensor("x1", [1, 2])), "has 2 values"),
        (infer(tensor("x0", [1])), "no column 'x1'"),
        (infer(tensor("X", MATRIX), outputs=[{"name": "maen"}]), "Did you mean 'mean'"),
        (infer(tensor("X", MATRIX), parameters={"include": {"a": 1}}), "include"),
        (binary(bytes(40)), "need 48"),
        (binary(bytes(40), size=48), "beyond the body"),
        (binary(bytes(56), size=48), "belong to no tensor"),
        (binary(np.array([1, 2, 3, np.inf, 5, 6]).tobytes()), "row 1"),
        (binary(struct.pack("<I", 9) + b"ab", "BYTES", [1], "x0"), "must hold 1 strings"),
        (binary(struct.pack("<I", 1) + b"\xe8", "BYTES", [1], "x0"), "UTF-8"),
        (binary(bytes(48)) | {"headers": {LENGTH: "-1"}}, LENGTH),
        (binary(bytes(48)) | {"headers": {LENGTH: "99999"}}, LENGTH),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_the_protocols_error(client, own, request_, cause):
    reply = client.post("/v2/models/matrix/infer", **request_)
    assert (reply.status_code, list(reply.json())) == (422, ["error"])
    assert cause in reply.json()["error"]


@pytest.fixture(scope="module")
def driven(server, own):
    python = Path(sys.prefix) / "clients" / "bin" / "python"
    if not python.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("`make test` installs KServe's and Triton's clients.")
    command = [python, Path(__file__).parent / "clients" / "drive.py", f"127.0.0.1:{server.port}"]
    done = subprocess.run(command, input=json.dumps({"X": MATRIX, "data": COLUMNS}), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def close_to(reply):
    return reply | {"mean": pytest.approx(np.array(reply["mean"]), rel=1e-14)}


@pytest.mark.parametrize("name", ["triton", "kserve"])
def test_the_real_clients_work_on_their_defaults(driven, own, name):
    seen = driven[name]
    assert (seen["health"], seen["absent"]) == ([True, True, True], False)
    assert (seen["matrix"], seen["columns"]) == (close_to(own("matrix")), close_to(own("columns")))
    assert "no model" in seen["error"]


def test_tritons_client_reads_metadata_and_may_choose_outputs_and_encodings(driven, own):
    seen = driven["triton"]
    assert seen["server"]["extensions"] == ["binary_tensor_data"]
    assert [tensor["name"] for tensor in seen["metadata"]["inputs"]] == list(COLUMNS)
    assert seen["json"] == seen["gzip"] == seen["deflate"] == seen["columns"]
    expected = own("columns", include=["eta"])
    assert seen["chosen"] == {"eta": pytest.approx(np.array(expected["eta"])), "label": expected["label"]}


def test_kserves_client_speaks_v1_and_reads_binary_outputs(driven, own):
    seen = driven["kserve"]
    assert seen["v1 health"] == [True, True]
    assert seen["binary"] == seen["columns"]
    for reply in (seen["v1 instances"], seen["v1 tensors"]):
        assert reply["predictions"] == pytest.approx(own("matrix")["mean"], rel=1e-14)


odd = st.sampled_from([None, True, -1, 0, 2, 2**64, 1e308, "", "X", [], [[]], [None], [1, "a"], [[1, 2]], {}, {"a": 1}])
odd_tensors = st.fixed_dictionaries(
    {
        "name": st.sampled_from(["X", "x0", "x1"]),
        "datatype": st.sampled_from(["FP64", "BYTES", "BOOL"]),
        "shape": st.lists(st.sampled_from([0, 1, 2, 2**39]), min_size=1, max_size=2),
    },
    optional={"data": odd | st.lists(odd, max_size=2), "parameters": st.fixed_dictionaries({"binary_data_size": odd})},
)
odd_requests = st.fixed_dictionaries(
    {"inputs": st.lists(odd_tensors, min_size=1, max_size=2) | odd},
    optional={
        "instances": odd | st.lists(odd, max_size=2),
        "parameters": st.dictionaries(st.sampled_from(["include", "quantiles", "binary_data_output"]), odd, max_size=1),
        "outputs": st.sampled_from([[], [{"name": "contributions"}], [{"name": "extrapolated"}], [{"name": "lower"}]]),
    },
)


def test_no_odd_request_is_a_server_error(client, own):
    paths, seen = ("/v2/models/matrix/infer", "/v1/models/matrix:predict"), set()

    @settings(derandomize=True, max_examples=300, deadline=None)
    @given(odd_requests, st.sampled_from([b"", bytes(2)]), st.sampled_from([b"", b" " * 5000]))
    @example({"inputs": [{"name": "X", "datatype": "FP64", "shape": [3, 2], "data": MATRIX}]}, b"", b" " * 5000)
    @example({"instances": MATRIX}, b"", b"")
    def ask(request, tail, padding):
        head = json.dumps(request).encode() + padding
        for path in paths:
            status = client.post(path, content=head + tail, headers={LENGTH: str(len(head))}).status_code
            assert status in (200, 413, 422)
            seen.add((path, status))

    ask()
    assert seen >= {(path, status) for path in paths for status in (200, 422)}


def test_v1_lists_the_names_that_are_served(client, train):
    for _ in range(2):
        train(family="gaussian", name="listed", X=[[0], [1], [2]], y=[0, 2, 1])
    assert client.get("/v1/models").json()["models"].count("listed") == 1


def test_the_protocol_is_ready_without_a_trainer(start_server):
    client = start_server(fit_workers=0).client
    assert client.get("/health/ready").status_code == 503
    assert client.get("/v2/health/ready").json() == {"live": True, "ready": True}
