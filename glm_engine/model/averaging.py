"""The average effect, for levels and rows that training did not see."""

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.model.file import ModelFile


class Averaging:
    """The encoding with a spare level in each factor, and coefficients that give it the average effect."""

    def __init__(self, file: ModelFile) -> None:
        self.file, plain = file, file.encoding
        self.encoding = plain.replaced(spare=True)
        self.coefficients = self.padded(
            np.add(file.coefficients, file.undetermined.shift if file.undetermined else 0).T
        )

    def padded(self, values: Array, independent: Array | None = None) -> Array:
        """Values by design column, extended to the spare levels by their training-weighted means.

        `independent` marks, along the last axis, standard deviations that are unrelated from level to level.
        """
        plain, spare = self.file.encoding, self.encoding
        weights = self.file.column_weights
        padded = np.zeros((spare.width, *values.shape[1:]))
        padded[0] = values[0]
        for placed, widened in zip(plain.placed, spare.placed, strict=True):
            grid = plain.grid(placed)
            table = values[grid]
            for axis, variable in enumerate(placed.term.variables):
                if plain.takes_spare(variable):
                    shares = np.moveaxis(weights[grid], axis, 0).reshape(grid.shape[axis], -1).sum(axis=1)
                    average = np.tensordot(shares / shares.sum(), table, (0, axis))
                    if independent is not None and independent.any():
                        variances = np.square(table[..., independent])
                        average[..., independent] = np.sqrt(
                            np.tensordot(np.square(shares / shares.sum()), variances, (0, axis))
                        )
                    table = np.concatenate([table, np.expand_dims(average, axis)], axis)
            padded[spare.grid(widened)] = table
        return padded
