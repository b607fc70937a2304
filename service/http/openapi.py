"""What the OpenAPI document needs that FastAPI cannot see: bodies that we read ourselves, and errors."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from service.problems import MEDIA_TYPE

_SCHEMAS = "#/components/schemas/{model}"
_MEANINGS = {
    400: "The request is malformed.",
    401: "The API key is missing or wrong.",
    403: "The key may only predict; or the server has no key, and the request is not local.",
    404: "There is no such resource.",
    406: "No acceptable form of the reply exists.",
    409: "The resource's state does not allow this.",
    413: "The input is past a limit of size.",
    415: "The body's type is not supported.",
    422: "The input cannot be used, or the fit failed.",
    429: "The queue is full. See Retry-After.",
    503: "The database or the workers are not available.",
    507: "The disk is full. Nothing was stored.",
}
_ON_EVERY_ROUTE = (401, 403, 413, 503)
# The one type of file that every client generator knows. We tell a file's format from its bytes, not from this.
BINARY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


class Fault(BaseModel):
    column: str | None
    row: int | None
    """Counted from 0."""
    message: str


class Problem(BaseModel):
    """RFC 9457. `detail` names the cause and the remedy; `errors` points at 20 cells at most."""

    type: str
    title: str
    status: int
    detail: str
    errors: list[Fault]


class ProtocolError(BaseModel):
    error: str


_referenced: set[type[BaseModel]] = {ProtocolError}


def reference(model: type[BaseModel]) -> dict[str, str]:
    _referenced.add(model)
    return {"$ref": _SCHEMAS.format(model=model.__name__)}


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`. Those that any route may give are added for it."""
    content = {MEDIA_TYPE: {"schema": reference(Problem)}}
    return {status: {"description": _MEANINGS[status], "content": content} for status in statuses}


def json_body(
    shape: type[BaseModel] | Mapping[str, Any], examples: Mapping[str, Any] | None = None, files: bool = False
) -> dict[str, Any]:
    """A route's `openapi_extra`. With `files`, a file may be sent in place of the JSON."""
    media: dict[str, Any] = {"schema": shape if isinstance(shape, Mapping) else reference(shape)}
    if examples:
        media["examples"] = {name: {"value": value} for name, value in examples.items()}
    return {"requestBody": {"required": True, "content": {"application/json": media} | (BINARY if files else {})}}


def file_body() -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": BINARY}}


def query_parameters(model: type[BaseModel]) -> list[dict[str, Any]]:
    """The fields of a flat model, as optional parameters."""
    fields = model.model_json_schema()["properties"]
    for field in fields.values():
        _put_default_in_words(field)
    return [
        {
            "name": name,
            "in": "query",
            "description": field.get("description", ""),
            "schema": field.get("anyOf", [field])[0],
        }
        for name, field in fields.items()
    ]


def describe(document: dict[str, Any]) -> dict[str, Any]:
    """Complete FastAPI's document."""
    for path, operations in document["paths"].items():
        for operation in operations.values():
            _describe_errors(operation["responses"], protocol=path.startswith(("/v1/", "/v2")))
    _, found = models_json_schema([(model, "validation") for model in _referenced], ref_template=_SCHEMAS)
    schemas = found["$defs"] | document["components"]["schemas"]
    for schema in schemas.values():
        for field in schema.get("properties", {}).values():
            _put_default_in_words(field)
            _list_constants(field)
    document["components"] = {
        "schemas": {name: schemas[name] for name in sorted(schemas) if not name.endswith("ValidationError")},
        "securitySchemes": {"key": {"type": "http", "scheme": "bearer", "description": "Not needed on loopback."}},
    }
    document["security"] = [{"key": []}, {}]
    return document


def _put_default_in_words(field: dict[str, Any]) -> None:
    """Generators misread `default`.

    openapi-typescript makes such a field required. openapi-python-client sends the value unasked, and so its query
    would contradict its body.
    """
    default = field.pop("default", None)
    if isinstance(default, bool | int | float | str) and default != "":
        field["description"] = f"{field.get('description', '')} Default: {json.dumps(default)}.".lstrip()


def _list_constants(field: dict[str, Any]) -> None:
    """openapi-python-client fails on any other value of a field that may be a `const`. It reads an `enum` well."""
    for choice in field.get("anyOf", []):
        if "const" in choice:
            choice["enum"] = [choice.pop("const")]


def _describe_errors(responses: dict[str, Any], protocol: bool) -> None:
    errors = {int(status) for status in responses if int(status) >= 400}.union(_ON_EVERY_ROUTE)
    for status, response in problems(*sorted(errors)).items():
        if protocol:
            response["content"] = {"application/json": {"schema": reference(ProtocolError)}}
        responses.pop(str(status), None)
        responses[str(status)] = response
