"""Bytes to tables and back. A name's module is imported on first use, so that the server starts without pyarrow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from service.formats.media import table_type
from service.formats.options import Description, FileLimits, ReadOptions

if TYPE_CHECKING:
    from service.formats.datasets import column_names, ingest, load, stream
    from service.formats.file_body import read
    from service.formats.replies import write_prediction

__all__ = [
    "Description",
    "FileLimits",
    "ReadOptions",
    "column_names",
    "ingest",
    "load",
    "read",
    "stream",
    "table_type",
    "write_prediction",
]

_MODULES = {
    **dict.fromkeys(["column_names", "ingest", "load", "stream"], "datasets"),
    "read": "file_body",
    "write_prediction": "replies",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(name)
    value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value
