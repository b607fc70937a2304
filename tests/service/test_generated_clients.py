"""Clients that are generated from the OpenAPI document, with the generators' defaults, work against the server."""

import json
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.service.samples import as_csv, rows

CLIENTS = Path(__file__).parent / "clients"
# Where `make test-slow` installs the generators.
PYTHON_TOOLS = Path(sys.prefix) / "clients" / "bin"
NODE_MODULES = Path(sys.prefix) / "node" / "node_modules"


def run(folder, *command, stdin=None):
    environment = os.environ | {
        "no_proxy": "*",
        "PYTHONPATH": str(folder),
        "PATH": f"{PYTHON_TOOLS}:{os.environ['PATH']}",
    }
    done = subprocess.run(command, cwd=folder, env=environment, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def document(client, tmp_path):
    (tmp_path / "openapi.json").write_bytes(client.get("/openapi.json").content)
    return json.loads((tmp_path / "openapi.json").read_bytes())


def test_openapi_python_client_calls_every_route(server, document, tmp_path):
    if not (PYTHON_TOOLS / "openapi-python-client").exists():
        pytest.skip("Install openapi-python-client, as `make test` does, to test the client that it writes.")
    # The client lists this model, whose power and alpha are numbers where a word could stand.
    server.train(data=rows(), family="tweedie", target="y", power=1.5, penalty={"alpha": 0.1})
    options = ["--path=openapi.json", "--meta=none", "--output-path=client", "--fail-on-warning"]
    run(tmp_path, PYTHON_TOOLS / "openapi-python-client", "generate", *options)
    seen = json.loads(
        run(tmp_path, PYTHON_TOOLS / "python", CLIENTS / "generated.py", server.url, stdin=as_csv(rows()))
    )

    operations = [operation["operationId"] for path in document["paths"].values() for operation in path.values()]
    assert seen["called"] == sorted(operations)
    assert seen["undescribed"] == []
    for route in ("mean", "infer", "infer_version", "predict_v1"):
        assert seen[route] == pytest.approx([math.exp(seen["intercept"])])
    assert seen["deviances"][1] == pytest.approx(seen["deviances"][0])
    assert (seen["rows"], "SELECT" in seen["sql"]) == (200, True)
    asked = {"data": [{"x": 0, "group": "a"}], "include": ["interval"], "level": 0.5}
    assert seen["upper"] == server.client.post("/models/python/predict", json=asked).json()["upper"]


def test_openapi_typescripts_types_take_minimal_calls_and_describe_the_replies(server, document, tmp_path):
    if not NODE_MODULES.exists():
        pytest.skip("Install Node.js and npm, and run `make test-slow`, to test openapi-typescript's types.")
    (tmp_path / "node_modules").symlink_to(NODE_MODULES)
    shutil.copy(CLIENTS / "generated.mts", tmp_path)
    run(tmp_path, NODE_MODULES / ".bin" / "openapi-typescript", "openapi.json", "--output", "api.d.ts")
    run(tmp_path, NODE_MODULES / ".bin" / "tsc", "--strict", "--skipLibCheck", "--module", "nodenext", "generated.mts")
    script = (
        "import { drive } from './generated.mjs';console.log(JSON.stringify(await drive(...process.argv.slice(1))))"
    )
    seen = json.loads(run(tmp_path, "node", "--input-type=module", "--eval", script, server.url, as_csv(rows())))

    assert seen["statuses"] == [202, 422]
    assert seen["mean"] == pytest.approx([math.exp(seen["intercept"])])
    assert seen["levels"] == ["a", "b", "c"]
    assert seen["deviances"] == pytest.approx([seen["deviances"][0]] * 3)
