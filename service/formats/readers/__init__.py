"""One reader for each file format. Each gives the file's rows as Arrow batches, and leaves text cells as typed."""

import re

from glm_engine import InputError
from service.formats.options import Description, Format, ReadOptions
from service.formats.readers import arrow, parquet
from service.formats.readers.contents import Contents, Purpose
from service.formats.readers.file_bytes import FileBytes

_SIGNATURES: dict[bytes, Format] = {
    b"\xff\xff\xff\xff": "arrow",
    b"ARROW1": "arrow",
    b"PAR1\x15": "parquet",
    b"PK\x03\x04": "xlsx",
}
_JSON_OBJECT = re.compile(rb'\s*\{\s*["}]')
_JSON_ARRAY = re.compile(rb"\s*\[\s*[\[{]")


def open_file(source: FileBytes, options: ReadOptions, purpose: Purpose) -> Contents:
    if source.head(2) != b"\x1f\x8b":
        return _read(source, options, purpose)
    contents = _read(source.gunzipped(), options, purpose)
    contents.description.compression = "gzip"
    return contents


def _signed_format(source: FileBytes) -> Format | None:
    head = source.head(8)
    if not head:
        raise InputError("The file is empty. Send the file itself as the body, as `curl --data-binary @FILE` does.")
    for signature, name in _SIGNATURES.items():
        if head.startswith(signature):
            return name
    return "parquet" if head.startswith(b"PAR1") and source.tail(4) == b"PAR1" else None


def _read(source: FileBytes, options: ReadOptions, purpose: Purpose) -> Contents:
    name = options.format or _signed_format(source)
    if name == "arrow":
        return arrow.read(source)
    if name == "parquet":
        return parquet.read(source, purpose)
    # The libraries behind the text readers take a quarter of a second to import.
    from service.formats.readers import delimited, encoding, json_lines, libsvm, workbook

    if name == "xlsx":
        return workbook.read(source, options, purpose)
    source, found = encoding.as_utf8(source, options.encoding)
    head = source.head(1024).removeprefix(encoding.BOM)
    if name == "jsonl" or (name is None and _JSON_OBJECT.match(head)):
        return json_lines.read(source, Description(format="jsonl", encoding=found))
    if name == "libsvm" or (name is None and libsvm.is_libsvm(source)):
        return libsvm.read(source, options, Description(format="libsvm", encoding=found))
    if name is None and _JSON_ARRAY.match(head):
        raise InputError("The file is a JSON array. Send it as `data` in a JSON request, or write one object a line.")
    if name is None and head.startswith(b"--") and b"content-disposition: form-data" in head.lower():
        raise InputError("The body is a form. Send the file itself as the body, as `curl --data-binary @FILE` does.")
    return delimited.read(source, options, purpose, Description(format=name or "csv", encoding=found))
