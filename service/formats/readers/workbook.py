"""xlsx: a process of its own writes the sheet as CSV, which is then read like any other.

The workbook library holds a sheet as a full rectangle, so one stray cell in a far corner can take all memory. In a
capped process that is a refusal, and the server goes on answering meanwhile.
"""

import json
import subprocess
import sys
import threading
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from glm_engine import InputError, listing, quote, suggestion
from service.formats.options import Description, ReadOptions
from service.formats.readers import delimited
from service.formats.readers.contents import Contents, Decoding, Purpose
from service.formats.readers.file_bytes import CHUNK, FileBytes
from service.problems import TooLarge

_CONVERTER = Path(__file__).with_name("sheet_to_csv.py")


def read(source: FileBytes, options: ReadOptions, purpose: Purpose) -> Contents:
    with Decoding("xlsx"), source.open() as file, zipfile.ZipFile(file) as archive:
        size = sum(member.file_size for member in archive.infolist())
    source.limits.check_bytes(size)
    description = Description(format="xlsx")
    text = source.rewritten(_as_csv(source, options, size, description))
    return delimited.read(text, options.model_copy(update={"separator": ","}), purpose, description)


def _as_csv(source: FileBytes, options: ReadOptions, size: int, description: Description) -> Iterator[bytes]:
    request = {"sheet": options.sheet, "decimal": options.decimal or ".", "memory": 2**29 + 8 * size}
    command = [sys.executable, "-P", str(_CONVERTER)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        assert child.stdin is not None and child.stdout is not None  # noqa: PT018
        deadline = threading.Timer(60 + size / 2**20, child.kill)
        deadline.start()
        try:
            with Decoding("xlsx"), source.open() as file, child.stdin:
                child.stdin.write(json.dumps(request).encode() + b"\n")
                child.stdin.writelines(iter(lambda: file.read(CHUNK), b""))
            if first_line := child.stdout.readline():
                description.sheet = _accept(json.loads(first_line), source, options)
            while chunk := child.stdout.read(CHUNK):
                yield chunk
            if child.wait():
                raise TooLarge(
                    "The sheet takes too much memory or time to read. "
                    "Delete any stray cell far from the table, or save the sheet as CSV."
                )
        finally:
            deadline.cancel()
            child.kill()


def _accept(found: dict[str, Any], source: FileBytes, options: ReadOptions) -> str:
    """The name of the sheet that follows."""
    if "error" in found:
        raise InputError(f"The file cannot be read as xlsx: {found['error'][:160]}. Save it again, or as CSV.")
    if "sheet" in found:
        source.limits.check_shape(found["rows"] - 1, found["columns"])
        return str(found["sheet"])
    sheets = found["sheets"]
    if options.sheet is not None:
        hint = suggestion(options.sheet, sheets)
        raise InputError(f"There is no sheet {quote(options.sheet)}.{hint} The sheets are {listing(sheets)}.")
    if not sheets:
        raise InputError("The workbook is empty. It needs a row of column names, and data below it.")
    raise InputError(f"The sheets {listing(sheets)} each hold a table. Choose one with the option `sheet`.")
