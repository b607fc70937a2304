"""The average effect, for levels and rows that training did not see."""

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding
from glm_engine.model.file import ModelFile


class Averaging:
    """The encoding with a spare level in each factor, and coefficients that give it the average effect."""

    def __init__(self, file: ModelFile) -> None:
        self.file, plain = file, file.encoding
        self.encoding = Encoding(variables=plain.variables, terms=plain.terms, fills=plain.fills, spare=True)
        self.coefficients = self.padded(
            np.add(file.coefficients, file.undetermined.shift if file.undetermined else 0).T
        )

    def padded(self, values: Array) -> Array:
        """Values by design column, extended to the spare levels by their training-weighted means."""
        plain, spare = self.file.encoding, self.encoding
        weights = np.append(np.zeros(1 + plain.dense_width), self.file.cell_weights)
        padded = np.zeros((spare.width, *values.shape[1:]))
        padded[0] = values[0]
        for placed, widened in zip(plain.placed, spare.placed, strict=True):
            grid = plain.grid(placed)
            table = values[grid]
            for axis, variable in enumerate(placed.term.variables):
                if variable in placed.factors:
                    shares = np.moveaxis(weights[grid], axis, 0).reshape(grid.shape[axis], -1).sum(axis=1)
                    average = np.tensordot(shares / shares.sum(), table, (0, axis))
                    table = np.concatenate([table, np.expand_dims(average, axis)], axis)
            padded[spare.grid(widened)] = table
        return padded
