"""The media types in which a reply can be a table, and the charset in which a body says it is."""

from email.message import Message
from functools import lru_cache
from typing import Any

CSV = "text/csv"
ARROW_STREAM = "application/vnd.apache.arrow.stream"
ARROW_FILE = "application/vnd.apache.arrow.file"
PARQUET = "application/vnd.apache.parquet"
TABLE_TYPES = (CSV, ARROW_STREAM, ARROW_FILE, PARQUET)
TSV = "text/tab-separated-values"
JSON = "application/json"
JSON_LINES = "application/x-ndjson"

_OFFERS: dict[str, str | None] = {
    **{name: name for name in TABLE_TYPES},
    "application/x-parquet": PARQUET,
    "application/parquet": PARQUET,
    "application/json": None,
    "*/*": None,
}
_ROW_OFFERS = _OFFERS | {name: name for name in (TSV, JSON, JSON_LINES)} | {"application/jsonl": JSON_LINES}
_ROW_OFFERS |= dict.fromkeys(["*/*", "text/*", "application/octet-stream"], CSV)


@lru_cache(maxsize=64)
def table_type(accept: str) -> str | None:
    """The table that an Accept header prefers, or None where it prefers JSON or names nothing that we write."""
    return _preferred(accept, _OFFERS)


def rows_type(accept: str) -> str | None:
    """The same for streamed rows, which have more forms and are CSV by default. None if it accepts none of them."""
    return _preferred(accept, _ROW_OFFERS)


def _preferred(accept: str, offers: dict[str, str | None]) -> str | None:
    choices = []
    for entry in accept.lower().replace(" ", "").split(","):
        name, *parameters = entry.split(";")
        if name in offers and (quality := _quality(parameters)) > 0:
            choices.append(((quality, "*" not in name), offers[name]))
    return max(choices, key=lambda choice: choice[0])[1] if choices else None


def with_charset(query: dict[str, Any], content_type: str) -> dict[str, Any]:
    """A file's options, with the charset of its Content-Type as `encoding`, unless they name one."""
    if ";" not in content_type:
        return query
    header = Message()
    header["Content-Type"] = content_type
    charset = header.get_content_charset()
    return query if charset in (None, "", "binary") else {"encoding": charset} | query


def _quality(parameters: list[str]) -> float:
    try:
        return next((float(text[2:]) for text in parameters if text.startswith("q=")), 1.0)
    except ValueError:
        return 0.0
