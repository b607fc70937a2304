"""One pass that hashes the training data and draws a random sample of it. Neither depends on the sharding."""

import hashlib
from collections.abc import Container, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import LONG, Array, Column, Labels, as_labels, frozen, take
from glm_engine.data.hashing import checksums, scrambled
from glm_engine.data.shards import Shards
from glm_engine.data.sparse import SparseRows
from glm_engine.data.table import Table
from glm_engine.jit import jit

_compiled = partial(jit, fastmath=set())
_scrambled = _compiled(scrambled)
_LOW, _HALF, _NAN = np.array([2**32 - 1, 32, 0x7FF8 << 48], np.uint64)
# Other rows than a holdout's draw, which also follows from their numbers.
_SALT = np.uint64(2**63)


class Fingerprint(NamedTuple):
    rows: int
    columns: Array
    """A 64-bit hash of each."""
    sample: list[Table]

    def __add__(self, other: "Fingerprint") -> "Fingerprint":  # type: ignore[override]
        return Fingerprint(self.rows + other.rows, self.columns + other.columns, self.sample + other.sample)


def fingerprint(tables: Shards[Table], names: Sequence[str], times: Container[str], rate: float) -> Fingerprint:
    """The sample has about this share of the rows."""

    def read(table: Table) -> Fingerprint:
        keys = _row_keys(table)
        return Fingerprint(table.rows, _column_hashes(table, names, times, keys), _drawn(table, keys, rate))

    return tables.sum(read)


def sample_of(tables: Shards[Table], rate: float) -> list[Table]:
    return tables.sum(lambda table: _drawn(table, _row_keys(table), rate))


def data_hash(rows: int, column_hashes: dict[str, str], earlier: str | None = None) -> str:
    """`earlier` is that of the rows that an update adds to."""
    return hashlib.sha256(ascii((earlier, rows, sorted(column_hashes.items()))).encode()).hexdigest()[:32]


def _row_keys(table: Table) -> Array:
    """The rows of a source's parts are numbered without gaps."""
    _fill_keys(int(table.row_numbers(np.array(0))), keys := np.empty(table.rows, np.uint64))
    return keys


def _drawn(table: Table, keys: Array, rate: float) -> list[Table]:
    """As a copy, which neither keeps the data in memory nor changes with it."""
    positions = np.flatnonzero(keys <= np.uint64(min(int(rate * 2**64), 2**64 - 1)))
    if not len(positions):
        return []
    columns = {name: take(table[name], positions) for name in table.names}
    return [Table(columns, len(positions), table.row_numbers(positions))]


def _column_hashes(table: Table, names: Sequence[str], times: Container[str], keys: Array) -> Array:
    """Of the values, whatever their type: 7, 7.0 and the level 7 agree, and so do a date and its text."""
    hashes, interleaved = np.zeros(len(names), np.uint64), []
    for at, name in enumerate(names):
        column = table.days(name) if name in times else table[name]
        if isinstance(column, SparseRows):
            hashes[at] = _hash_sparse(frozen(column.starts), frozen(column.indices), frozen(column.values), keys)
        elif _is_labels(column):
            labels = as_labels(column)
            hashes[at] = _hash_codes(frozen(labels.codes), _level_numbers(labels), keys)
        elif not isinstance(column, Labels) and column.dtype == np.float64 and not column.flags.c_contiguous:
            interleaved.append(at)
        else:
            hashes[at] = _hash_numbers(frozen(np.ascontiguousarray(column, np.float64)), keys)
    if interleaved:  # Column by column, a matrix that lies by rows would be read many times over.
        matrix = np.ascontiguousarray(table.matrix(tuple(names[at] for at in interleaved)))
        hashes[interleaved] = _hash_matrix(frozen(matrix), keys)
    return hashes


def _is_labels(column: Column) -> bool:
    """Or must be taken so, because a float would lose some of it."""
    if isinstance(column, Labels) or column.dtype.kind == "M":
        return True
    return column.dtype.kind in "iu" and not -LONG < int(column.min()) <= int(column.max()) < LONG


def _level_numbers(labels: Labels) -> Array:
    """With NaN last, where the code of a missing value points."""
    levels = labels.levels
    if len(levels) and isinstance(levels[0], str):
        return np.append(checksums(levels), np.nan)
    numbers = np.array([*levels, np.nan], np.float64)
    long = np.flatnonzero(np.abs(numbers) >= LONG)
    numbers[long] = checksums([levels[at] for at in long])
    return numbers


@_compiled
def _fill_keys(first: int, keys: Array) -> None:
    for row in range(len(keys)):
        keys[row] = _scrambled(np.uint64(first + row) ^ _SALT)


@_compiled
def _bits(value: float) -> np.uint64:
    """One pattern for every NaN, and one for both zeros."""
    return np.float64(value + 0.0).view(np.uint64) if value == value else _NAN


@_compiled
def _term(bits: np.uint64, key: np.uint64) -> np.uint64:
    """As in UMAC's hash NH, the product of the halves. It takes no longer than reading the number does."""
    mixed = bits + key
    return (mixed & _LOW) * (mixed >> _HALF)


@_compiled
def _hash_numbers(values: Array, keys: Array) -> np.uint64:
    total = np.uint64(0)
    for row in range(len(keys)):
        total += _term(_bits(values[row]), keys[row])
    return total


@_compiled
def _hash_codes(codes: Array, numbers: Array, keys: Array) -> np.uint64:
    total, bits = np.uint64(0), np.empty(len(numbers), np.uint64)
    for level in range(len(numbers)):
        bits[level] = _bits(numbers[level])
    for row in range(len(keys)):
        total += _term(bits[codes[row]], keys[row])
    return total


@_compiled
def _hash_sparse(starts: Array, indices: Array, values: Array, keys: Array) -> np.uint64:
    total = np.uint64(0)
    for row in range(len(keys)):
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total += _term(_bits(values[entry]), _scrambled(keys[row] + np.uint64(indices[entry])))
    return total


@_compiled
def _hash_matrix(values: Array, keys: Array) -> Array:
    totals = np.zeros(values.shape[1], np.uint64)
    for row in range(len(keys)):
        for at in range(len(totals)):
            totals[at] += _term(_bits(values[row, at]), keys[row])
    return totals
