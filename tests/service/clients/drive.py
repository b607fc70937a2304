"""Call a server with KServe's and Triton's own clients, on their default settings, and print what they return.

It runs in the environment of requirements.txt. Usage: drive.py HOST:PORT, with the rows as JSON on standard input.
"""

import asyncio
import json
import sys

import httpx
import numpy as np
import tritonclient.http as triton
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

ADDRESS = sys.argv[1]
URL = f"http://{ADDRESS}"
ROWS = json.load(sys.stdin)
MATRIX = {"X": np.array(ROWS["X"])}
COLUMNS = {name: np.array(cells, object if isinstance(cells[0], str) else None) for name, cells in ROWS["data"].items()}


def listed(values):
    return [value.decode() if isinstance(value, bytes) else value for value in values.tolist()]


def tensors(kind, arrays, **options):
    made = [kind(name, list(array.shape), np_to_triton_dtype(array.dtype)) for name, array in arrays.items()]
    for tensor, array in zip(made, arrays.values(), strict=True):
        tensor.set_data_from_numpy(array, **options)
    return made


def with_triton():
    client = triton.InferenceServerClient(ADDRESS)

    def infer(model, arrays, binary_data=True, **options):
        result = client.infer(model, tensors(triton.InferInput, arrays, binary_data=binary_data), **options)
        return {output["name"]: listed(result.as_numpy(output["name"])) for output in result.get_response()["outputs"]}

    try:
        error = infer("absent", MATRIX)
    except InferenceServerException as refusal:
        error = refusal.message()
    outputs = [triton.InferRequestedOutput("eta"), triton.InferRequestedOutput("label", binary_data=False)]
    return {
        "health": [client.is_server_live(), client.is_server_ready(), client.is_model_ready("matrix", "1")],
        "absent": client.is_model_ready("absent"),
        "server": client.get_server_metadata(),
        "metadata": client.get_model_metadata("columns"),
        "matrix": infer("matrix", MATRIX),
        "columns": infer("columns", COLUMNS, model_version="1"),
        "json": infer("columns", COLUMNS, binary_data=False),
        "gzip": infer("columns", COLUMNS, request_compression_algorithm="gzip"),
        "deflate": infer("columns", COLUMNS, request_compression_algorithm="deflate"),
        "chosen": infer("columns", COLUMNS, outputs=outputs),
        "error": error,
    }


async def with_kserve():
    def request(model, arrays, **fields):
        return InferRequest(model, tensors(InferInput, arrays), **fields)

    async def infer(model, arrays, **fields):
        response = await v2.infer(URL, request(model, arrays, **fields), model)
        return {output.name: listed(output.as_numpy()) for output in response.outputs}

    async with InferenceRESTClient() as v1, InferenceRESTClient(RESTConfig(protocol="v2")) as v2:
        try:
            error = await infer("absent", MATRIX)
        except httpx.HTTPStatusError as refusal:
            error = str(refusal)
        return {
            "health": [
                await v2.is_server_live(URL),
                await v2.is_server_ready(URL),
                await v2.is_model_ready(URL, "matrix"),
            ],
            "absent": await v2.is_model_ready(URL, "absent"),
            "matrix": await infer("matrix", MATRIX),
            "columns": await infer("columns", COLUMNS),
            "binary": await infer("columns", COLUMNS, parameters={"binary_data_output": True}),
            "error": error,
            "v1 health": [await v1.is_server_live(URL), await v1.is_model_ready(URL, "matrix")],
            "v1 instances": await v1.infer(URL, {"instances": ROWS["X"]}, "matrix"),
            "v1 tensors": await v1.infer(URL, request("matrix", MATRIX), "matrix"),
        }


json.dump({"triton": with_triton(), "kserve": asyncio.run(with_kserve())}, sys.stdout)
