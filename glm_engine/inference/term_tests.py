"""A test for each term, against the model without it: χ², or F where the coefficients' tests are t."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding, Placed
from glm_engine.design.layout import ABSENT
from glm_engine.families.special import chi2_tail, f_tail
from glm_engine.inference.covariance import Covariance
from glm_engine.inference.smooths import Curve, curves_of, smooth_statistics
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
        names, sizes, edfs, statistics = zip(*found, strict=True)
        # A smooth has two statistics, whose tails are averaged.
        ranks, values = np.array(sizes, float)[:, None], np.array(statistics, float)
        values = np.where(np.isfinite(values), values if self.df is None else values / ranks, np.nan)
        tails = chi2_tail(ranks, values) if self.df is None else f_tail(ranks, self.df, values)
        test, fields = "chi2" if self.df is None else "F", ("name", "df", "edf", "statistic", "p_value")
        columns = names, sizes, edfs, finite(values.mean(axis=1)), finite(tails.mean(axis=1))
        return [dict(zip(fields, row, strict=True), test=test) for row in zip(*columns, strict=True)]

    def _rows(self, placed: Placed) -> Iterator[tuple[str, float, float | None, tuple[float, float]]]:
        if isinstance(placed.term, Smooth):
            for curve in curves_of(placed, self.encoding, self.fit.problem.layout):
                yield self._of_smooth(curve)
            return
        positions = self.fit.problem.layout.positions[:, placed.span]
        positions = positions[positions != ABSENT]
        if not placed.term.is_listed:
            yield placed.name, len(positions), self._edf(positions), (np.nan, np.nan)
            return
        predictor, column = np.nonzero(self.estimates.tested[:, placed.span])
        statistic = self._wald((predictor, column + placed.start), positions)
        yield placed.name, len(column), self._edf(positions), (statistic, statistic)

    def _edf(self, positions: Array) -> float | None:
        return None if self.freedom is None else max(float(self.freedom[positions].sum()), 0.0)

    def _of_smooth(self, curve: Curve) -> tuple[str, float, float | None, tuple[float, float]]:
        edf = self._edf(curve.positions)
        if self.covariance is None or self.estimates.infinite[:, curve.columns].any():
            return curve.name, len(curve.positions), edf, (np.nan, np.nan)
        rank, statistics = smooth_statistics(self.fit, curve, self.covariance.head[curve.positions])
        return curve.name, rank, edf, statistics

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
        return (
            np.nan if not cholesky or cholesky.least_pivot < _SINGULAR else float(table[at] @ cholesky.solve(table[at]))
        )
