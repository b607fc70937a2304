"""The few columns of a sparse term that are worth naming: in the summary, and in a prediction's contributions."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.sparse import SparseRows, stacked
from glm_engine.errors import quote
from glm_engine.model.file import ModelFile
from glm_engine.model.summary import Finding
from glm_engine.terms.sparse import SparseVariable

# A summary lists a sparse term whole up to the first number of coefficients, and else about the second.
_LISTED_WHOLE, _LARGEST_LISTED = 5000, 500
_LEADING = 5
MOST_NAMED = 200
"""A reply has an entry for each row and named column, so their number cannot grow with the rows."""


def largest(sizes: Array, count: int) -> Array:
    """The positions of so many, largest first, and of none that is 0. Equal sizes keep their order."""
    found = np.flatnonzero(sizes)
    if len(found) > count:
        found = found[sizes[found] >= np.partition(sizes[found], -count)[-count]]
    return np.asarray(found[np.argsort(-sizes[found], kind="stable")[:count]])


def abridgements(file: ModelFile) -> Iterator[tuple[slice, Array, Finding]]:
    """For each sparse term that is too long to list: its columns, those that are listed, and the finding."""
    for placed in file.encoding.sparse_terms:
        coefficients = np.asarray(file.coefficients)[:, placed.span]
        if coefficients.size <= _LISTED_WHOLE:
            continue
        listed = largest(np.abs(coefficients).max(axis=0), -(-_LARGEST_LISTED // len(coefficients)))
        message = (
            f"{quote(placed.name)} has {coefficients.size:,} coefficients, of which {np.count_nonzero(coefficients):,} "
            f"are not 0. Only its {len(listed):,} largest columns are listed; `coefficients` pages through them all."
        )
        columns = file.encoding.sparse_variable(placed).columns
        yield placed.span, placed.start + listed, Finding(code="largest_listed", message=message, columns=columns)


class SparsePart(NamedTuple):
    """A sparse term on some rows."""

    variable: SparseVariable
    rows: SparseRows
    coefficients: Array
    """Its columns × predictors."""

    def named(self) -> dict[str, Array]:
        """The columns that count most in these rows, largest first, and the rest under the term's own name."""
        rows = self.rows
        used, places = np.unique(rows.indices, return_inverse=True)
        sizes = np.bincount(places, np.abs(rows.values)) * np.abs(self.coefficients[used]).max(axis=1)
        chosen, ranks = largest(sizes, MOST_NAMED), np.full(len(used), -1)
        ranks[chosen] = np.arange(len(chosen))
        is_named = ranks[places] >= 0
        own, effects = rows.only(is_named), np.zeros((len(chosen), len(rows), self.coefficients.shape[1]))
        effects[ranks[places][is_named], own.entry_rows] = own.values[:, None] * self.coefficients[own.indices]
        named = dict(zip(self.variable.names_at(used[chosen]), effects, strict=True))
        return named | {self.variable.name: rows.only(~is_named) @ self.coefficients}

    def leading(self) -> list[str]:
        """For each row, the few columns that count most in it, as one text."""
        rows, owners = self.rows, self.rows.entry_rows
        sizes = np.abs(rows.values) * np.abs(self.coefficients[rows.indices]).max(axis=1)
        order = np.lexsort((-sizes, owners))
        order = order[(np.arange(len(order)) - rows.starts[owners] < _LEADING) & (sizes[order] > 0)]
        names, ends = self.variable.names_at(rows.indices[order]), owners[order].searchsorted(np.arange(len(rows) + 1))
        if self.variable.is_text:
            names = [name[len(self.variable.name) + 1 : -1] for name in names]
        return [", ".join(names[start:stop]) for start, stop in pairwise(ends.tolist())]


class NamedContributions(dict[str, Array]):
    """Contributions in which each sparse term gives way to its columns that count most. They still sum to η."""

    def __init__(self, by_term: dict[str, Array], parts: dict[str, SparsePart]) -> None:
        self.by_term, self.parts = by_term, parts
        for term, total in by_term.items():
            for name, own in (parts[term].named() if term in parts else {term: total}).items():
                self[name] = self.get(name, 0) + own.reshape(total.shape)

    @staticmethod
    def joined(blocks: Sequence["NamedContributions"]) -> "NamedContributions":
        """Each block has named its own columns, so they are chosen again for all the rows."""
        by_term = {term: np.concatenate([block.by_term[term] for block in blocks]) for term in blocks[0].by_term}
        parts = {
            term: part._replace(rows=stacked([block.parts[term].rows for block in blocks]))
            for term, part in blocks[0].parts.items()
        }
        return NamedContributions(by_term, parts)
