"""openapi/openapi.json is current, its examples work, and the service keeps to it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema_rs

from tests.service.samples import refused

FILE = Path(__file__).parents[2] / "openapi" / "openapi.json"


def test_the_file_has_not_drifted(client):
    current = client.get("/openapi.json").json()
    assert json.loads(FILE.read_text()) == current, "Run: make openapi"
    references = set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(current)))
    assert references == set(current["components"]["schemas"])


def examples(operation):
    for kind, media in operation.get("requestBody", {}).get("content", {}).items():
        for example in media.get("examples", {}).values():
            yield kind, json.dumps(example["value"])


def test_every_example_works_and_its_reply_is_as_described(client):
    document, tried = client.get("/openapi.json").json(), 0
    for path, operations in sorted(document["paths"].items(), key=lambda item: item[0] != "/train"):
        for method, operation in operations.items():
            for kind, body in examples(operation):
                url = path.format(id="claims", name="claims", version=1)
                waits = any(parameter["name"] == "wait" for parameter in operation.get("parameters", []))
                options = {"content": body, "headers": {"Content-Type": kind}, "params": {"wait": 180} if waits else {}}
                reply = client.request(method, url, **options)
                assert reply.status_code in (200, 201), f"{method} {path}: {reply.text}"
                schema = operation["responses"][str(reply.status_code)]["content"]["application/json"]["schema"]
                jsonschema_rs.validate(schema | {"components": document["components"]}, reply.json())
                tried += 1
    assert tried >= 8


def test_every_reply_has_a_type(client):
    for path, operations in client.get("/openapi.json").json()["paths"].items():
        for operation in operations.values():
            for status, response in operation["responses"].items():
                schemas = [media.get("schema", {}) for media in response.get("content", {}).values()]
                assert schemas or status == "204", (path, status)
                assert all("$ref" in schema or schema.get("type") == "string" for schema in schemas), (path, status)


def test_the_docs_page_needs_no_internet(client):
    page = client.get("/docs").text
    assert not re.search(r"https?://", page)
    assets = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert [client.get(asset).status_code for asset in assets] == [200] * 3


def test_an_unknown_route_or_method_is_a_problem(client):
    refused(client.get("/absent"), 404, "/docs")
    reply = client.get("/train")
    refused(reply, 405, "GET")
    assert reply.headers["allow"] == "POST"


def test_schemathesis_finds_no_server_error_and_no_undocumented_reply(start_server, tmp_path):
    server = start_server(max_fit_seconds=5)
    training = server.client.get("/openapi.json").json()["paths"]["/train"]["post"]
    server.train(**json.loads(next(examples(training))[1]))
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{server.url}/openapi.json",
        f"--checks={checks}",
    ]
    command += ["--phases=examples,fuzzing", "--max-examples=8", "--seed=1", "--exclude-method=DELETE"]
    command += ["--request-timeout=180", "--suppress-health-check=all"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-5000:]
