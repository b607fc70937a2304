"""Text in any encoding, as UTF-8."""

import codecs
import io
from collections.abc import Iterator

import chardet

from glm_engine import InputError
from service.formats.readers.file_bytes import CHUNK, FileBytes

BOM = codecs.BOM_UTF8
# A short file cannot tell the one-byte encodings apart, so the others need the option.
_RECOGNISED = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_SAMPLE = 2**16


def as_utf8(source: FileBytes, encoding: str | None) -> tuple[FileBytes, str]:
    """The source in UTF-8, and the name of the encoding that it had."""
    encoding = encoding or chardet.detect(_sample(source), include_encodings=_RECOGNISED)["encoding"]
    if encoding is None:
        raise InputError(
            "The file is not CSV, TSV, xlsx, Parquet, Arrow, JSON Lines or LIBSVM. "
            "Save it as one of these or, if it is text, name its encoding with the option `encoding`."
        )
    name = codecs.lookup(encoding).name
    if name in ("utf-8", "utf-8-sig"):
        return source, "utf-8"
    return source.rewritten(_recoded(source, name)), name


def undecodable(encoding: str | None) -> InputError:
    return InputError(f"The file is not all valid {encoding} text. Name its encoding with the option `encoding`.")


def _sample(source: FileBytes) -> bytes:
    """The first part that is not plain ASCII, since only such a part tells encodings apart."""
    with source.open() as file:
        while part := file.read(_SAMPLE):
            if not part.isascii():
                return part + file.read(256)
    return source.head(1024)


def _recoded(source: FileBytes, encoding: str) -> Iterator[bytes]:
    try:
        with io.TextIOWrapper(source.open(), encoding, newline="") as text:
            while chunk := text.read(CHUNK):
                yield chunk.encode()
    except UnicodeError:
        raise undecodable(encoding) from None
