"""One pass that hashes the training data and draws a random sample of it. Neither depends on the sharding."""

import hashlib
from collections.abc import Container, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glm_engine.data.columns import LONG, Array, Column, Label, Labels, as_labels, frozen, take
from glm_engine.data.hashing import checksums, scrambled
from glm_engine.data.shards import Shards
from glm_engine.data.sparse import SparseRows
from glm_engine.data.table import Table
from glm_engine.data.times import TIME, parse_time, to_days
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

    hasher = _Hasher(names, times)

    def read(table: Table) -> Fingerprint:
        keys, sample = _draw(table, rate)
        return Fingerprint(table.rows, hasher.hashes(table, keys), sample)

    found = tables.sum(read)
    return found._replace(sample=_joined(found.sample))


def sample_of(tables: Shards[Table], rate: float) -> list[Table]:
    return _joined(tables.sum(lambda table: _draw(table, rate)[1]))


def data_hash(rows: int, column_hashes: dict[str, str], earlier: str | None = None) -> str:
    """`earlier` is that of the rows that an update adds to."""
    return hashlib.sha256(ascii((earlier, rows, sorted(column_hashes.items()))).encode()).hexdigest()[:32]


def _draw(table: Table, rate: float) -> tuple[Array, list[Table]]:
    """A random key for each row, and a copy of the rows with the lowest. A source numbers its rows without gaps."""
    first, keys, positions = int(table.row_numbers(np.array(0))), *np.empty((2, table.rows), np.uint64)
    count = _fill_keys(first, np.uint64(min(int(rate * 2**64), 2**64 - 1)), keys, positions)
    if not len(positions := positions[:count].astype(np.intp)):
        return keys, []
    return keys, [Table({name: take(table[name], positions) for name in table.names}, count, positions + first)]


def _joined(parts: list[Table]) -> list[Table]:
    """As one table if they come from one, since short ones are slow to predict."""
    if len(parts) < 2:
        return parts
    columns: dict[str, Column] = {}
    for name in parts[0].names:
        own: list[Any] = [part[name] for part in parts]
        if all(isinstance(column, np.ndarray) and column.dtype == own[0].dtype for column in own):
            columns[name] = np.concatenate(own)
        elif all(isinstance(column, Labels) and column.levels is getattr(own[0], "levels", None) for column in own):
            columns[name] = own[0]._replace(codes=np.concatenate([column.codes for column in own]))
        else:
            return parts
    rows = np.concatenate([part.row_numbers(np.arange(part.rows)) for part in parts])
    return [Table(columns, len(rows), rows)]


class _Hasher:
    """Of the values, whatever their type: 7, 7.0 and the level 7 agree, and so do a date and its text."""

    def __init__(self, names: Sequence[str], times: Container[str]) -> None:
        self._names, self._times = names, times
        self._last_levels: dict[str, tuple[Sequence[Label], Array]] = {}

    def hashes(self, table: Table, keys: Array) -> Array:
        hashes, interleaved = np.zeros(len(self._names), np.uint64), []
        for at, name in enumerate(self._names):
            column: Any = table[name]
            if isinstance(column, np.ndarray) and column.dtype == TIME:
                column = to_days(column)
            if isinstance(column, SparseRows):
                hashes[at] = _hash_sparse(frozen(column.starts), frozen(column.indices), frozen(column.values), keys)
            elif isinstance(column, Labels) or _is_beyond_floats(column):
                labels = as_labels(column)
                hashes[at] = _hash_codes(frozen(labels.codes), self._numbers(name, labels.levels), keys)
            elif column.dtype == np.float64 and not column.flags.c_contiguous:
                interleaved.append(at)
            else:
                hashes[at] = _hash_numbers(frozen(np.ascontiguousarray(column, np.float64)), keys)
        if interleaved:  # Column by column, a matrix that lies by rows would be read many times over.
            matrix = np.ascontiguousarray(table.matrix(tuple(self._names[at] for at in interleaved)))
            hashes[interleaved] = _hash_matrix(frozen(matrix), keys)
        return hashes

    def _numbers(self, name: str, levels: Sequence[Label]) -> Array:
        """The parts of one table share their levels."""
        last = self._last_levels.get(name)
        if last is None or last[0] is not levels:
            last = self._last_levels[name] = levels, _level_numbers(levels, name in self._times)
        return last[1]


def _is_beyond_floats(column: Array) -> bool:
    return column.dtype.kind in "iu" and not -LONG < int(column.min()) <= int(column.max()) < LONG


def _level_numbers(levels: Sequence[Label], are_times: bool) -> Array:
    """With NaN last, where the code of a missing value points."""
    if len(levels) and isinstance(levels[0], str):
        days = to_days(np.array(list(map(parse_time, levels)), TIME)) if are_times else np.nan
        return np.append(np.where(np.isnan(days), checksums(levels), days), np.nan)
    numbers = np.array([*levels, np.nan], np.float64)
    long = np.flatnonzero(np.abs(numbers) >= LONG)
    numbers[long] = checksums([levels[at] for at in long.tolist()])
    return numbers


@_compiled
def _fill_keys(first: int, highest: np.uint64, keys: Array, positions: Array) -> int:
    """Also notes the positions of those up to `highest`, and returns how many they are."""
    count = 0
    for row in range(len(keys)):
        keys[row] = _scrambled(np.uint64(first + row) ^ _SALT)
        if keys[row] <= highest:
            positions[count] = row
            count += 1
    return count


@_compiled
def _bits(value: float) -> np.uint64:
    """One pattern for every NaN, and one for both zeros."""
    return np.float64(value + 0.0).view(np.uint64) if value == value else _NAN


@_compiled
def _term(bits: np.uint64, key: np.uint64) -> np.uint64:
    """As in UMAC's hash NH, the product of the halves. It takes no longer than reading the number does."""
    mixed = bits + key
    return np.uint64((mixed & _LOW) * (mixed >> _HALF))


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
