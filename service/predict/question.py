"""What every protocol makes of a request, and the pieces of which it makes a reply."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import orjson

from glm_engine import Prediction, PredictOptions, Table
from service.jobs.usage import Usage

DEFAULTS = PredictOptions()


class Form(NamedTuple):
    """What the route, query and headers say of a body. It is plain JSON, so that another process can be told."""

    kind: str
    """json, file, v1 or v2."""
    name: str = ""
    """What the request calls the model."""
    query: dict[str, Any] | None = None
    reply_type: str | None = None
    """A table's media type, or None for JSON."""
    json_length: int | None = None
    """Where the JSON ends and binary tensors begin."""


class Reply(NamedTuple):
    body: bytes
    media_type: str = "application/json"
    header: tuple[str, str] | None = None


Answer = tuple[Reply, Usage]


class Question(NamedTuple):
    table: Table
    options: PredictOptions
    write: Callable[[Prediction], Reply]


def parse_options(fields: dict[str, Any]) -> PredictOptions:
    return PredictOptions.parse(fields) if fields else DEFAULTS


def option_fields(parameters: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Options from a query or from flat parameters, where a list is repeated or written with commas."""
    fields: dict[str, Any] = {}
    for name, value in parameters:
        if name in ("include", "quantiles", "keep"):
            items = value if isinstance(value, list) else [item.strip() for item in str(value).split(",") if item]
            fields.setdefault(name, []).extend(items)
        else:
            fields[name] = value
    return fields


def to_json(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)
