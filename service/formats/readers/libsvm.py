"""LIBSVM, or SVMlight: on each line a target, then `index:value` for each entry that is not 0."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glm_engine import Fault, InputError, quote
from glm_engine.data import sparse_input
from glm_engine.data.sparse import MATRIX
from service.formats.options import Description, ReadOptions
from service.formats.readers.contents import Contents
from service.formats.readers.encoding import BOM, undecodable
from service.formats.readers.file_bytes import FileBytes

_BLOCK, _HEAD = 2**22, 2**16
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_ENTRY = rf"\d{{1,10}}:{_NUMBER}"
_QUERY = r"qid:\d+"
_LINE = rf"^(?:{_NUMBER}|nan)(?:\s+{_QUERY})?(?:\s+{_ENTRY})*$"
# After any comments, and rows with no entry: a number and an entry, or else two entries.
_OPENING = re.compile(
    rf"(?:\s*+(?:#[^\r\n]*+|(?>{_NUMBER})[ \t]*+(?=[\r\n#])))*+\s*+"
    rf"(?:(?>{_NUMBER})[ \t]+(?:{_QUERY}|{_ENTRY})(?:\s|$)|(?:\S++[ \t]+)?{_ENTRY}[ \t]+\d+:)".encode()
)
_COMMENT, _INDEX_ZERO = re.compile(rb"#[^\r\n]*"), re.compile(rb"\s0+:")


def is_libsvm(source: FileBytes) -> bool:
    return _OPENING.match(source.head(_HEAD).removeprefix(BOM)) is not None


def read(source: FileBytes, options: ReadOptions, description: Description) -> Contents:
    """The indices stay as they are written, since a model knows from where its training file counted."""
    first_index = options.first_index
    if first_index is None and any(_INDEX_ZERO.search(b" " + _COMMENT.sub(b"", block)) for block in _blocks(source)):
        first_index = 0
    batches = _batches(source, first_index, description)
    return Contents(description, _batch(pa.array(["0"]), 0, first_index).schema, batches)


def _blocks(source: FileBytes) -> Iterator[bytes]:
    with source.open() as file:
        while block := file.read(_BLOCK) + file.readline():
            yield block.removeprefix(BOM)


def _batches(source: FileBytes, first_index: int | None, description: Description) -> Iterator[pa.RecordBatch]:
    rows, has_targets, has_queries = 0, None, False
    for block in _blocks(source):
        lines = [line.partition(b"#")[0].strip() for line in block.splitlines() if not line.lstrip().startswith(b"#")]
        if has_targets is None and any(lines):
            has_targets = b":" not in next(filter(None, lines)).split(maxsplit=1)[0]
        # Among rows that have no target, an empty line is one whose entries are all 0.
        lines = [line or b"nan" for line in lines if line or has_targets is False]
        if not lines:
            continue
        source.limits.check_shape(rows + len(lines), 2)
        try:
            text = pa.array(lines, pa.large_binary()).cast(pa.large_string())
        except pa.ArrowInvalid:
            raise undecodable(description.encoding) from None
        has_queries |= b"qid:" in block
        yield _batch(pc.replace_substring_regex(text, r"^(\d+:|qid:)", r"nan \1"), rows, first_index)
        rows += len(lines)
    if has_queries:
        description.warnings.append("'qid' groups rows for ranking, and was left out.")


def _batch(lines: pa.Array, first_row: int, first_index: int | None) -> pa.RecordBatch:
    if (at := pc.index(pc.match_substring_regex(lines, _LINE), False).as_py()) >= 0:
        raise _malformed(lines[at].as_py(), first_row + at)
    lines = pc.replace_substring_regex(lines, rf"^(\S+)\s+{_QUERY}", r"\1")
    tokens = pc.ascii_split_whitespace(pc.replace_substring(lines, ":", " "))
    numbers, firsts = tokens.flatten().cast(pa.float64()).to_numpy(), tokens.offsets.to_numpy()
    indices, values = np.delete(numbers, firsts[:-1]).reshape(-1, 2).T
    starts, width = (firsts - np.arange(len(firsts))) // 2, sparse_input.MOST_COLUMNS
    rows = sparse_input.checked(MATRIX, starts, indices, values, width, first_row=first_row)
    matrix = sparse_input.to_arrow(replace(rows, is_open=True, first_index=first_index))
    return pa.RecordBatch.from_arrays([pa.array(numbers[firsts[:-1]], from_pandas=True), matrix], ["y", MATRIX])


def _malformed(line: str, row: int) -> InputError:
    target, *entries = line.split() or [line]
    if not re.fullmatch(f"{_NUMBER}|nan", target):
        problem, remedy = f"starts with {quote(target)}", "In a LIBSVM file a row starts with one number, its target."
    else:
        odd = next((entry for entry in entries if not re.fullmatch(f"{_ENTRY}|{_QUERY}", entry, re.ASCII)), line)
        problem, remedy = f"holds {quote(odd)}", "In a LIBSVM file an entry is index:value, such as 3:0.5."
    return InputError(f"Row {row} {problem}. {remedy}", [Fault(None, row, f"The row {problem}.")])
