"""A JSON request as its fields and its table."""

import re
from typing import Any, NamedTuple

from glm_engine import InputError, Table
from service.formats.json_decoding import as_matrix, decode

_JSON = "application/json"
_UNTYPED = ("", "application/x-www-form-urlencoded", "application/octet-stream", "text/plain")
_OPENING = re.compile(rb"(\xef\xbb\xbf)?\s*[{\[]")
# Only in JSON Lines does one object follow another with no comma.
_SECOND_LINE = re.compile(rb"[^\n]*+(?:(?<=})|(?<=}\r))\s*+{")


class JsonBody(NamedTuple):
    fields: dict[str, Any]
    """Every field but `data`, `X` and `y`."""
    table: Table | None
    """None if the body holds no rows of its own."""
    target: str | list[str] | None
    """The column or columns that `y` became, if it was sent."""


def read_json(body: bytes, max_nesting: int) -> JsonBody:
    fields = decode(body, max_nesting)
    data, features, y = fields.pop("data", None), fields.pop("X", None), fields.pop("y", None)
    if data is not None and (features is not None or y is not None):
        raise InputError("Send the rows either as `data` or as `X` and `y`, not both.")
    if y is not None:
        if features is None:
            raise InputError("`y` needs `X`, a list of rows with one for each entry of `y`.")
        return JsonBody(fields, *Table.of_xy(as_matrix(features), y))
    rows = features if data is None else data
    return JsonBody(fields, None if rows is None else Table.of(as_matrix(rows)), None)


def is_json(content_type: str, body: bytes) -> bool:
    """Whether a body is one JSON document, as against a file. curl labels both as a form."""
    if content_type == _JSON or (media_type := content_type.partition(";")[0].strip().lower()) == _JSON:
        return True
    if media_type not in _UNTYPED:
        return False
    return not body or (_OPENING.match(body) is not None and _SECOND_LINE.match(body) is None)
