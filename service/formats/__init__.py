"""Bytes to tables and back. A name's module is imported on first use, so that the server starts without pyarrow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from service.formats.media import table_type, with_charset
from service.formats.options import Description, FileLimits, ReadOptions

if TYPE_CHECKING:
    from service.formats.datasets import ingest, load, stream
    from service.formats.file_body import read, read_labelled
    from service.formats.replies import write_prediction

__all__ = [
    "Description",
    "FileLimits",
    "ReadOptions",
    "ingest",
    "load",
    "read",
    "read_labelled",
    "stream",
    "table_type",
    "with_charset",
    "write_prediction",
]

_MODULES = {
    **dict.fromkeys(["ingest", "load", "stream"], "datasets"),
    **dict.fromkeys(["read", "read_labelled"], "file_body"),
    "write_prediction": "replies",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(name)
    value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value
