"""A term while the search is still shaping it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.fitting.auto.features import DraftMargin, SearchFeature
from glm_engine.terms.auto import name_of

# A column whose prior variance is this share of its estimate's would save about 0.002 of deviance, so it is held at 0.
_FAINT = 0.05


@dataclass(eq=False)
class DraftEffect:
    """Its coefficients are independent normals. Their variances, over the dispersion, are a mix of some spectra."""

    margins: tuple[DraftMargin, ...]
    """Factors first, as in the term's columns, where the first runs fastest."""
    mix: Array
    coefficients: Array
    """Predictors × columns"""
    evidence: float = 0.0
    edf: float = 0.0
    importance: float = 0.0

    @property
    def features(self) -> tuple[SearchFeature, ...]:
        return tuple(margin.feature for margin in self.margins)

    @property
    def name(self) -> str:
        return name_of([feature.name for feature in self.features])

    @property
    def size(self) -> int:
        return size_of(self.margins)

    @property
    def is_interaction(self) -> bool:
        return len(self.margins) > 1

    @property
    def is_curve(self) -> bool:
        return self.margins == (self.features[0].curve,)

    @cached_property
    def spectra(self) -> Array:
        return spectra_of(self.margins)

    @property
    def variances(self) -> Array:
        return np.asarray(self.mix @ self.spectra)

    def live(self, information: float) -> Array:
        """Marks the columns that are worth estimating, given the information of a constant."""
        odds = information * self.variances * reduce(np.kron, (margin.squares for margin in reversed(self.margins)))
        live: Array = odds >= min(_FAINT, odds.max())
        live[:2] |= self.is_curve  # Its line, and something to test against that.
        return live

    def on(self, margins: tuple[DraftMargin, ...]) -> "DraftEffect":
        """As nearly the same function, under the same prior, as other margins of its features allow."""
        changes, kinds = [], []
        for old, new in zip(self.margins, margins, strict=True):
            points = new.feature.fine.points
            changes.append(np.linalg.lstsq(new.at(points), old.at(points))[0].T)
            kinds.append(np.eye(len(old.spectra), len(new.spectra)))
        mix, coefficients = along_axes(self.mix[None], kinds)[0], along_axes(self.coefficients, changes)
        return DraftEffect(margins, mix, coefficients, self.evidence, self.edf, self.importance)


def size_of(margins: Iterable[DraftMargin]) -> int:
    return math.prod(margin.size for margin in margins)


def spectra_of(margins: Iterable[DraftMargin]) -> Array:
    """Every product of one spectrum from each margin."""

    def product(faster: Array, slower: Array) -> Array:
        return (slower[:, None, :, None] * faster[:, None]).reshape(len(slower) * len(faster), -1)

    return reduce(product, (margin.spectra for margin in margins))


def along_axes(tables: Array, matrices: Sequence[Array]) -> Array:
    """Each row is a table whose first axis runs fastest. Each axis is multiplied by its matrix."""
    for matrix in matrices:
        tables = (tables.reshape(len(tables), -1, len(matrix)) @ matrix).swapaxes(1, 2)
    return tables.reshape(len(tables), -1)
