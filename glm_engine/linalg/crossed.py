"""The block of a Hessian that belongs to several factors, of which even the second is too large to factor.

The largest is eliminated, and the others are solved for by conjugate gradients. That gives no determinant and no
inverse, so it serves only levels that need no standard errors.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from glm_engine.data.columns import Array
from glm_engine.data.shards import on_threads
from glm_engine.errors import FitError
from glm_engine.linalg.compiling import add_four, kernel
from glm_engine.linalg.cross import Cross, parts_of
from glm_engine.machine import thread_count

# Conjugate gradients stop at this share of the squared residual, which leaves about eight digits.
_SOLVED = 1e-16
# A later target is what an earlier solution left over, and needs no more digits than that has: only this much less.
_REDUCED = 1e-2
# Two factors always share a constant, so the matrix is singular. Its diagonal is raised by this share.
_JITTER = 1e-13
# In exact arithmetic one step for each level would do.
_STEPS_PER_LEVEL = 10
# Below this many entries, handing a product to other threads takes longer than doing it.
_THREAD_ENTRIES = 200_000


@dataclass(frozen=True)
class Crossed:
    """[[others, linkᵀ], [link, diag(largest)]]"""

    others: Any
    link: Any
    largest: Array
    factors: Array
    """For each of the other levels, which factor it belongs to."""
    _largest_target: list[float] = field(default_factory=lambda: [0.0], init=False)

    @property
    def size(self) -> int:
        return len(self.factors) + len(self.largest)

    def diagonal(self) -> Array:
        return np.append(self.others.diagonal(), self.largest)

    @property
    def dependent(self) -> Array:
        return self.diagonal() <= 0

    @property
    def positive(self) -> bool:
        return bool((self.diagonal() >= 0).all())

    def __matmul__(self, vectors: Array) -> Array:
        head, tail = np.split(vectors, [len(self.factors)])
        return np.concatenate([self.others @ head + self.link.T @ tail, self.link @ head + (tail.T * self.largest).T])

    def scaled(self, factor: float) -> "Crossed":
        return Crossed(self.others * factor, self.link * factor, self.largest * factor, self.factors)

    def plus(self, diagonal: Array, coupling: Any) -> "Crossed":
        head, tail = np.split(diagonal, [len(self.factors)])
        if not diagonal.any():
            return self
        return replace(self, others=self.others + sparse.diags_array(head), largest=self.largest + tail)

    def subset(self, kept: Array) -> "Crossed":
        head, tail = np.split(kept, [len(self.factors)])
        if kept.all():
            return self
        return Crossed(self.others[head][:, head], self.link[tail][:, head], self.largest[tail], self.factors[head])

    def to_sparse(self) -> Any:
        return sparse.block_array([[self.others, self.link.T], [self.link, sparse.diags_array(self.largest)]])

    def log_determinant(self) -> float:
        return 0.0

    def solve_cross(self, cross: Cross) -> Cross:
        return Cross.of(self.solve(cross.dense))

    def solve(self, targets: Array) -> Array:
        head, tail = np.split(targets.reshape(len(targets), -1), [len(self.factors)])
        tail_alone = tail * self._reciprocal[:, None]
        sizes = np.einsum("ij,ij->j", tail, tail_alone) + _reciprocal(self.others.diagonal()) @ np.square(head)
        enough = _SOLVED * sizes
        if targets.ndim == 1:
            self._largest_target[0] = max(self._largest_target[0], sizes[0])
            enough = np.minimum(_SOLVED * self._largest_target[0], _REDUCED * sizes)
        found = self._conjugate_gradients(head - _by_columns(self.link.T, tail_alone), enough)
        tail_alone -= _by_columns(self.link, found) * self._reciprocal[:, None]
        return np.concatenate([found, tail_alone]).reshape(targets.shape)

    def redundancy(self) -> tuple[int, Array]:
        """How many entries the others determine, and a random vector that the matrix sends to 0.

        Two factors lose one entry for each group of levels that rows connect. With more, each factor loses the most
        that it does against any larger one, which can miss a relation among three.
        """
        random, first_largest = np.random.default_rng(0), len(self.factors)
        own = [np.flatnonzero(self.factors == factor) for factor in np.unique(self.factors)]
        links = [(at, first_largest + np.arange(len(self.largest)), self.link, own[at]) for at in range(len(own))]
        links += [(at, own[to], self.others[own[to]], own[at]) for at, to in combinations(range(len(own)), 2)]
        lost, vector = np.zeros(len(own), int), np.zeros(self.size)
        for at, rows, link, columns in links:
            starts, linked, _ = parts_of(link if len(own) == 1 else link[:, columns])
            groups = _components(starts, linked, len(columns))
            lost[at] = max(lost[at], len(np.unique(groups)))
            shifts = random.uniform(1, 2, len(columns))[groups]
            vector[columns] += shifts
            vector[rows] -= shifts[linked[starts[:-1]]]
        return int(lost.sum()), vector

    @cached_property
    def _reciprocal(self) -> Array:
        return _reciprocal(self.largest)

    @cached_property
    def _link_parts(self) -> tuple[Array, Array, Array]:
        return parts_of(self.link)

    @cached_property
    def _jitter(self) -> Array:
        return np.asarray(_JITTER * self.others.diagonal()[:, None])

    @cached_property
    def _preconditioner(self) -> Array:
        """The reciprocal of the diagonal that is left after the elimination."""
        left = self.others.diagonal()
        _subtract_squares(*self._link_parts, self._reciprocal, left)
        return _reciprocal(np.maximum(left, 0) + self._jitter[:, 0])[:, None]

    def _times_schur(self, vectors: Array) -> Array:
        (levels, count), threads = vectors.shape, thread_count() if self.link.nnz > _THREAD_ENTRIES else 1
        by_four = np.pad(vectors, ((0, 0), (0, -count % 4))).reshape(levels, -1, 4).swapaxes(0, 1).copy()
        loop = partial(_through_largest, *self._link_parts, self._reciprocal, by_four, threads)
        through = np.hstack(list(np.sum(on_threads(loop, range(threads)), axis=0)))[:, :count]
        return np.asarray(self.others @ vectors + self._jitter * vectors - through)

    def _conjugate_gradients(self, residual: Array, enough: Array) -> Array:
        """For all columns at once. One that has reached `enough` stays where it is."""
        found, direction = np.zeros(residual.shape), residual * self._preconditioner
        size = np.einsum("ij,ij->j", residual, direction)
        for _ in range(_STEPS_PER_LEVEL * len(residual) + 1):
            if not (going := size > enough).any():
                return found
            pushed = self._times_schur(direction)
            curvature = np.einsum("ij,ij->j", direction, pushed)
            going &= curvature > 0
            length = np.where(going, size / curvature, 0)
            found += length * direction
            residual -= length * pushed
            scaled, before = residual * self._preconditioner, size
            size = np.einsum("ij,ij->j", residual, scaled) * going
            direction = scaled + np.where(going, size / before, 0) * direction
        raise FitError("The large factors are too weakly connected to be told apart. Leave one of them out.")


def _by_columns(matrix: Any, vectors: Array) -> Array:
    """matrix @ vectors, with the vectors shared among the threads."""
    threads = min(thread_count(), vectors.shape[1]) if matrix.nnz > _THREAD_ENTRIES else 1
    return np.hstack(on_threads(matrix.__matmul__, np.array_split(vectors, max(threads, 1), axis=1)))


def _reciprocal(diagonal: Array) -> Array:
    return np.asarray(np.divide(1, diagonal, out=np.zeros(len(diagonal)), where=diagonal > 1e-300))


@kernel
def _through_largest(
    starts: Array, columns: Array, values: Array, reciprocal: Array, vectors: Array, parts: int, part: int
) -> Array:
    """linkᵀ diag(reciprocal) link vectors, over one of several parts of the link's rows.

    The vectors come as groups × levels × 4, since four cost little more than one.
    """
    totals = np.zeros(vectors.shape)
    for group in range(len(vectors)):
        four, total = vectors[group], totals[group]
        for row in range(len(reciprocal) * part // parts, len(reciprocal) * (part + 1) // parts):
            first, last = np.uint64(starts[row]), np.uint64(starts[row + 1])
            a = b = c = d = 0.0
            for at in range(first, last):
                column, value = columns[at], values[at] * reciprocal[row]
                a, b = a + value * four[column, 0], b + value * four[column, 1]
                c, d = c + value * four[column, 2], d + value * four[column, 3]
            for at in range(first, last):
                add_four(total, columns[at], (values[at] * a, values[at] * b, values[at] * c, values[at] * d))
    return totals


@kernel
def _subtract_squares(starts: Array, columns: Array, values: Array, reciprocal: Array, diagonal: Array) -> None:
    for row in range(len(reciprocal)):
        for at in range(starts[row], starts[row + 1]):
            diagonal[columns[at]] -= values[at] * values[at] * reciprocal[row]


@kernel
def _components(starts: Array, columns: Array, count: int) -> Array:
    """For each column of a sparse matrix, the least column that rows connect it with (union-find)."""
    parent = np.arange(count)
    for row in range(len(starts) - 1):
        root: Any = -1
        for at in range(starts[row], starts[row + 1]):
            node: Any = np.int64(columns[at])
            while parent[node] != node:
                parent[node] = parent[parent[node]]
                node = parent[node]
            root = node if root < 0 else root
            parent[max(root, node)] = min(root, node)
            root = min(root, node)
    for column in range(count):
        parent[column] = parent[parent[column]]
    return parent
