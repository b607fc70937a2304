"""What a user may say about a file, the limits on it, and what we say back."""

import codecs
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field, field_validator

from glm_engine import Strict, quote
from glm_engine.data.table import Kind
from glm_engine.data.text.spelling import DateOrder, DecimalMark
from service.problems import TooLarge

Format = Literal["csv", "tsv", "xlsx", "parquet", "arrow", "jsonl", "libsvm"]
ColumnType = Literal["number", "label", "boolean", "time", "sparse", "other"]

# Python counts these as text encodings, but no file is saved in them, and some take quadratic time.
_NOT_FOR_FILES = {"idna", "punycode", "raw-unicode-escape", "unicode-escape"}
_SPELLED_OUT = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " ", "pipe": "|", "point": "."}


class ReadOptions(Strict):
    """Each one overrides what would be recognised from the file."""

    format: Format | None = Field(None, description="Default: recognised from the first bytes.")
    encoding: str | None = Field(None, max_length=40, description="Default: UTF-8, UTF-16 or Windows-1252, as found.")
    separator: str | None = Field(None, description="One character, or comma, semicolon, tab, space or pipe.")
    decimal: DecimalMark | None = Field(None, description="The decimal mark: . or , (or point or comma).")
    date_order: DateOrder | None = Field(None, description="Whether 01/02/2024 has the day or the month first.")
    header: bool | None = Field(None, description="Whether there are column names. Without, they are x0, x1, …")
    header_row: int | None = Field(None, ge=0, description="The number of rows above the column names.")
    footer_rows: int | None = Field(None, ge=0, le=100, description="Rows to leave out at the end, such as totals.")
    sheet: str | None = Field(None, description="A workbook's sheet. Default: the only one that holds a table.")
    missing_values: str | None = Field(None, description="Further cells that mean missing, such as -999,?")
    types: str | None = Field(None, description="Columns' types, such as zip:label,age:number")
    first_index: int | None = Field(None, ge=0, le=1, description="Whether a LIBSVM file's columns count from 0 or 1.")

    @field_validator("separator", "decimal", mode="before")
    @classmethod
    def _spelled_out(cls, value: object) -> object:
        return _SPELLED_OUT.get(value, value) if isinstance(value, str) else value

    @field_validator("separator")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        if value is not None and (len(value) != 1 or not value.isascii() or value.isalnum() or value in '"\r\n\0'):
            raise ValueError("Give one punctuation character, or comma, semicolon, tab, space or pipe")
        return value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            if name is not None and ("".encode(name) is None or codecs.lookup(name).name in _NOT_FOR_FILES):
                raise LookupError
        except (LookupError, ValueError):
            raise ValueError(f"{quote(name)} is not a text encoding such as utf-8, utf-16 or cp1250") from None
        return name

    @field_validator("types")
    @classmethod
    def _known_types(cls, value: str | None) -> str | None:
        if value and not all(entry.endswith((":number", ":label")) for entry in value.split(",")):
            raise ValueError("Write each as NAME:number or NAME:label, with commas between")
        return value

    def column_types(self) -> dict[str, Kind]:
        entries = [entry.rpartition(":") for entry in self.types.split(",")] if self.types else []
        return {name.strip(): "number" if kind == "number" else "label" for name, _, kind in entries}

    def missing_cells(self) -> list[str]:
        return self.missing_values.split(",") if self.missing_values else []


@dataclass(frozen=True)
class FileLimits:
    decompressed_bytes: int = 16 * 2**30
    rows: int = 10**9
    columns: int = 100_000

    def check_bytes(self, size: int) -> None:
        if size > self.decompressed_bytes:
            raise _too_large(f"{self.decompressed_bytes:,} bytes once decompressed")

    def check_shape(self, rows: int, columns: int) -> None:
        if columns > self.columns:
            raise _too_large(f"{self.columns:,} columns")
        if rows > self.rows:
            raise _too_large(f"{self.rows:,} rows")
        # A constant or empty column takes almost no room in a file, but at least a byte a row in memory.
        self.check_bytes(rows * columns)


def _too_large(limit: str) -> TooLarge:
    return TooLarge(f"The file is over the limit of {limit}. Send less at a time, or raise the server's limit.")


class Description(BaseModel):
    """How a file was read."""

    format_version: int = Field(1, description="Of the stored data set. In 1, dates and categoricals are plain labels.")
    rows: int = 0
    columns: list[str] = Field(default_factory=list)
    types: dict[str, ColumnType] = Field(default_factory=dict)
    format: Format
    compression: Literal["gzip"] | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: DecimalMark | None = None
    header_row: int | None = None
    sheet: str | None = None
    empty_rows: int = Field(0, description="Rows within the table that hold nothing, and were skipped.")
    warnings: list[str] = Field(default_factory=list)
