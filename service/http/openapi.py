"""What the OpenAPI document needs that FastAPI cannot see: bodies that we read ourselves, and errors."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from service.problems import MEDIA_TYPE

_SCHEMAS = "#/components/schemas/{model}"
_MEANINGS = {
    400: "The request is malformed.",
    401: "The API key is missing or wrong.",
    403: "The key may only predict, or the Host or Origin header is foreign.",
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
_FILE_TYPES = ("text/csv", "application/vnd.apache.parquet", "application/vnd.apache.arrow.stream")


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
    """A route's `openapi_extra`. With `files`, a table may be sent in place of the JSON."""
    media: dict[str, Any] = {"schema": shape if isinstance(shape, Mapping) else reference(shape)}
    if examples:
        media["examples"] = {name: {"value": value} for name, value in examples.items()}
    tables = file_body()["requestBody"]["content"] if files else {}
    return {"requestBody": {"required": True, "content": {"application/json": media, **tables}}}


def file_body(csv_example: str | None = None) -> dict[str, Any]:
    content: dict[str, Any] = {kind: {"schema": {"type": "string", "format": "binary"}} for kind in _FILE_TYPES}
    if csv_example:
        content["text/csv"] = {"schema": {"type": "string"}, "example": csv_example}
    return {"requestBody": {"required": True, "content": content}}


def query_parameters(model: type[BaseModel]) -> list[dict[str, Any]]:
    """The fields of a flat model, as optional parameters."""
    return [
        {
            "name": name,
            "in": "query",
            "description": field.get("description", ""),
            "schema": field.get("anyOf", [field])[0],
        }
        for name, field in model.model_json_schema()["properties"].items()
    ]


def describe(document: dict[str, Any]) -> dict[str, Any]:
    """Complete FastAPI's document."""
    for path, operations in document["paths"].items():
        for operation in operations.values():
            _describe_errors(operation["responses"], protocol=path.startswith(("/v1/", "/v2")))
    _, found = models_json_schema([(model, "validation") for model in _referenced], ref_template=_SCHEMAS)
    schemas = found["$defs"] | document["components"]["schemas"]
    document["components"] = {
        "schemas": {name: schemas[name] for name in sorted(schemas) if not name.endswith("ValidationError")},
        "securitySchemes": {"key": {"type": "http", "scheme": "bearer", "description": "Not needed on loopback."}},
    }
    document["security"] = [{"key": []}, {}]
    return document


def _describe_errors(responses: dict[str, Any], protocol: bool) -> None:
    errors = {int(status) for status in responses if int(status) >= 400}.union(_ON_EVERY_ROUTE)
    for status, response in problems(*sorted(errors)).items():
        if protocol:
            response["content"] = {"application/json": {"schema": reference(ProtocolError)}}
        responses.pop(str(status), None)
        responses[str(status)] = response
