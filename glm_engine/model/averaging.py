"""The average effect, for levels and rows that training did not see."""

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding
from glm_engine.model.file import ModelFile


class Averaging:
    """The encoding with a spare level in each factor, and coefficients that give it the average effect."""

    def __init__(self, file: ModelFile) -> None:
        self.file, self.encoding = file, file.encoding.replaced(spare=True)
        self._weights = file.column_weights
        shift = file.undetermined.shift if file.undetermined else 0
        self.coefficients = self.padded(np.add(file.coefficients, shift).T)

    def padded(self, values: Array, independent: Array | None = None) -> Array:
        """Values by design column, extended to the spare levels by their training-weighted means.

        For a covariance's root, `independent` marks the columns that are unrelated from level to level.
        """
        plain, spare = self.file.encoding, self.encoding
        padded = np.zeros((spare.width, *values.shape[1:]))
        padded[0] = values[0]
        for placed, widened in zip(plain.placed, spare.placed, strict=True):
            grid = plain.grid(placed)
            table = values[grid]
            for axis, variable in enumerate(placed.term.variables):
                if plain.takes_spare(variable):
                    average = np.tensordot(self._shares(grid, axis), table, (0, axis))
                    table = np.concatenate([table, np.expand_dims(average, axis)], axis)
            padded[spare.grid(widened)] = table
        if independent is not None and independent.any():
            padded[..., independent] = self._padded_independent(values[..., independent], padded[..., independent])
        return padded

    def _padded_independent(self, root: Array, padded: Array) -> Array:
        """Their covariances add up, not their roots. The terms of one factor are taken together, as they covary."""
        plain = self.file.encoding
        for factors in {tuple(placed.factors) for placed in plain.coded_terms}:
            grid = _columns_by_level(plain, factors)
            table = root[grid]
            for axis, variable in enumerate(factors):
                if plain.takes_spare(variable):
                    average = self._average_root(np.moveaxis(table, axis, 0), self._shares(grid, axis))
                    table = np.concatenate([table, np.expand_dims(average, axis)], axis)
            padded[_columns_by_level(self.encoding, factors)] = table
        return padded

    def _average_root(self, roots: Array, shares: Array) -> Array:
        """Under a sandwich the levels do covary, by more than is stored. Their average then has no interval."""
        if self.file.spec.covariance != "model" and roots.any():
            return np.full(roots.shape[1:], np.nan)
        return _root_of_mean(roots, shares)

    def _shares(self, grid: Array, axis: int) -> Array:
        weights = np.moveaxis(self._weights[grid], axis, 0).reshape(grid.shape[axis], -1).sum(axis=1)
        return np.asarray(weights / weights.sum())


def _columns_by_level(encoding: Encoding, factors: tuple[int, ...]) -> Array:
    """Those of all the terms that have just these factors: an axis for each factor, and one for the rest."""
    columns = np.hstack([placed.by_cell for placed in encoding.coded_terms if tuple(placed.factors) == factors])
    return columns.reshape([*map(encoding.size_of, factors), -1], order="F")


def _root_of_mean(roots: Array, shares: Array) -> Array:
    """`roots` is levels × … × columns × predictors × rank. The result has the shape of one level's."""
    *others, columns, predictors, rank = roots.shape[1:]
    stacked = roots.reshape(len(roots), *others, columns * predictors, rank)
    values, vectors = np.linalg.eigh(np.einsum("l,l...ir,l...jr->...ij", np.square(shares), stacked, stacked))
    largest = (vectors * np.sqrt(np.maximum(values, 0))[..., None, :])[..., -rank:]
    root = np.zeros(stacked.shape[1:])
    root[..., : largest.shape[-1]] = largest
    return root.reshape(roots.shape[1:])
