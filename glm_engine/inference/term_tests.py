"""A test for each term, against the model without it: χ², or F where the coefficients' tests are t."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding, Placed
from glm_engine.design.layout import ABSENT
from glm_engine.families.special import chi2_tail, f_tail
from glm_engine.inference.covariance import Covariance
from glm_engine.inference.smooths import Component, components_of, smooth_statistics
from glm_engine.linalg.cholesky import Cholesky
from glm_engine.solvers.fit import Fit
from glm_engine.stored import finite
from glm_engine.terms.smooth import Smooth

# Of a standard error: a coefficient that the term's others predict more closely makes its covariance singular.
_SINGULAR = 1e-6


@dataclass(frozen=True)
class Estimates:
    """Predictors × the model's columns, on the columns' own scale."""

    table: Array
    tested: Array
    """Marks the listed coefficients that were estimated."""
    infinite: Array
    errors: Array | None
    root: Array | None
    """With a third axis, and only for the columns at which `places` rises."""
    places: Array


class _Row(NamedTuple):
    name: str
    df: float
    edf: float | None
    statistics: tuple[float, float] = (np.nan, np.nan)
    """On the χ² scale. A smooth's two differ, and their tails are averaged."""


@dataclass(frozen=True)
class TermTests:
    fit: Fit
    encoding: Encoding
    estimates: Estimates
    covariance: Covariance | None
    """None if there are no tests."""
    freedom: Array | None
    df: int | None
    """Of the t distribution, where the dispersion is estimated or the errors are clustered."""

    def rows(self) -> list[dict[str, Any]]:
        found = [row for placed in self.encoding.placed if placed.term.needs_errors for row in self._rows(placed)]
        if not found or (self.covariance is None and self.freedom is None):
            return []
        ranks, values = np.array([[row.df] for row in found], float), np.array([row.statistics for row in found])
        values[~np.isfinite(values)] = np.nan
        if self.df is None:
            test, tails = "chi2", chi2_tail(ranks, values)
        else:
            values /= ranks
            test, tails = "F", f_tail(ranks, self.df, values)
        statistics, p_values = finite(values.mean(axis=1)), finite(tails.mean(axis=1))
        return [
            {"name": row.name, "df": row.df, "edf": row.edf, "test": test, "statistic": statistic, "p_value": p_value}
            for row, statistic, p_value in zip(found, statistics, p_values, strict=True)
        ]

    def _rows(self, placed: Placed) -> Iterator[_Row]:
        layout = self.fit.problem.layout
        if isinstance(placed.term, Smooth):
            yield from map(self._of_smooth, components_of(placed, self.encoding, layout))
            return
        positions = layout.positions[:, placed.span]
        positions = positions[positions != ABSENT]
        if placed.term.is_listed:
            predictor, column = np.nonzero(self.estimates.tested[:, placed.span])
            statistic = self._wald((predictor, column + placed.start), positions)
            yield _Row(placed.name, len(column), self._edf(positions), (statistic, statistic))
        else:
            groups = placed.cells - 1  # The last cell stands for unseen groups.
            yield _Row(placed.name, len(positions) // placed.cells * groups, self._edf(positions))

    def _edf(self, positions: Array) -> float | None:
        return None if self.freedom is None else max(float(self.freedom[positions].sum()), 0.0)

    def _of_smooth(self, component: Component) -> _Row:
        edf = self._edf(component.positions)
        if self.covariance is None or self.estimates.infinite[:, component.columns].any():
            return _Row(component.name, len(component.positions), edf)
        rank, statistics = smooth_statistics(self.fit, component, self.covariance.head[component.positions])
        return _Row(component.name, rank, edf, statistics)

    def _wald(self, at: tuple[Array, Array], positions: Array) -> float:
        table, errors, root = self.estimates.table, self.estimates.errors, self.estimates.root
        if self.covariance is None or errors is None or root is None or not len(at[0]):
            return np.nan
        if not (errors[at] > 0).all():
            return np.nan
        if len(at[0]) == 1:
            return float(np.square(table[at] / errors[at])[0])
        if positions.max() >= len(self.covariance.head):
            return self.covariance.wald_of_levels(np.bincount(positions, minlength=len(self.fit.theta)) > 0)
        own = root[at[0], self.estimates.places[at[1]]]
        cholesky = Cholesky.of(own @ own.T, jitters=(0.0,))
        if not cholesky or cholesky.least_pivot < _SINGULAR:
            return np.nan
        return float(table[at] @ cholesky.solve(table[at]))
