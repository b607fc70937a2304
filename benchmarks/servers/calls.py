"""The same rows in each form that a server takes, and how to read the answer from each reply."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import httpx
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[np.float64]
JSON = {"Content-Type": "application/json"}
_ARROW = "application/vnd.apache.arrow.stream"
_JSON_LENGTH = "Inference-Header-Content-Length"


class Call(NamedTuple):
    path: str
    body: bytes | None = None
    headers: Mapping[str, str] = JSON
    mean: Callable[[httpx.Response], Any] = lambda reply: reply.json()["mean"]

    def send(self, client: httpx.Client) -> httpx.Response:
        method = "GET" if self.body is None else "POST"
        return client.request(method, self.path, content=self.body, headers=self.headers).raise_for_status()


def compact(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def native(rows: Array) -> Call:
    return Call("/models/plain/predict", compact({"X": rows.tolist()}))


def named(row: dict[str, Any]) -> Call:
    return Call("/models/motor/predict", compact({"data": [row]}))


def v1(rows: Array) -> Call:
    body = compact({"instances": rows.tolist()})
    return Call("/v1/models/plain:predict", body, mean=lambda reply: reply.json()["predictions"])


def v2(rows: Array) -> Call:
    body = compact({"inputs": [_tensor(rows) | {"data": rows.ravel().tolist()}]})
    return Call("/v2/models/plain/infer", body, mean=lambda reply: reply.json()["outputs"][0]["data"])


def binary(rows: Array) -> Call:
    def mean(reply: httpx.Response) -> Array:
        return np.frombuffer(reply.content[int(reply.headers[_JSON_LENGTH]) :], count=len(rows))

    tensor = _tensor(rows) | {"parameters": {"binary_data_size": rows.nbytes}}
    head = compact({"inputs": [tensor], "parameters": {"binary_data_output": True}})
    headers = {"Content-Type": "application/octet-stream", _JSON_LENGTH: str(len(head))}
    return Call("/v2/models/plain/infer", head + rows.tobytes(), headers, mean)


def arrow(rows: Array) -> Call:
    table, sink = pa.table({f"x{at}": column for at, column in enumerate(rows.T)}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return Call(
        "/models/plain/predict",
        sink.getvalue().to_pybytes(),
        {"Content-Type": _ARROW, "Accept": _ARROW},
        lambda reply: pa.ipc.open_stream(reply.content).read_all()["mean"].to_numpy(),
    )


def _tensor(rows: Array) -> dict[str, Any]:
    return {"name": "X", "datatype": "FP64", "shape": rows.shape}
