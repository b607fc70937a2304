"""The media types in which a reply can be a table, and the charset in which a body says it is."""

from email.message import Message
from functools import lru_cache
from typing import Any

CSV = "text/csv"
ARROW_STREAM = "application/vnd.apache.arrow.stream"
ARROW_FILE = "application/vnd.apache.arrow.file"
PARQUET = "application/vnd.apache.parquet"
TABLE_TYPES = (CSV, ARROW_STREAM, ARROW_FILE, PARQUET)

_OFFERS: dict[str, str | None] = {
    **{name: name for name in TABLE_TYPES},
    "application/x-parquet": PARQUET,
    "application/parquet": PARQUET,
    "application/json": None,
    "*/*": None,
}


@lru_cache(maxsize=64)
def table_type(accept: str) -> str | None:
    """The table that an Accept header prefers, or None where it prefers JSON or names nothing that we write."""
    choices = []
    for entry in accept.lower().replace(" ", "").split(","):
        name, *parameters = entry.split(";")
        if name in _OFFERS and (quality := _quality(parameters)) > 0:
            choices.append(((quality, name != "*/*"), _OFFERS[name]))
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
