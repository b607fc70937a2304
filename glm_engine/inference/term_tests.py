"""A test for each term, against the model without it: χ², or F where there are degrees of freedom to divide by."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding, Placed
from glm_engine.design.layout import ABSENT
from glm_engine.families.special import chi2_tail, f_tail
from glm_engine.inference.covariance import Covariance
from glm_engine.inference.hypotheses import Hypotheses, Hypothesis
from glm_engine.inference.likelihood import Likelihood
from glm_engine.inference.smooths import Component, components_of, smooth_statistics
from glm_engine.solvers.fit import Fit
from glm_engine.stored import finite
from glm_engine.terms.smooth import Smooth


@dataclass(frozen=True)
class Estimates:
    """Predictors × the model's columns, on the columns' own scale."""

    table: Array
    tested: Array
    """Marks the listed coefficients that were estimated."""
    infinite: Array
    errors: Array | None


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
    """The denominator's, where the tests are F."""
    hypotheses: Hypotheses
    likelihood: Likelihood | None
    """None for Wald's tests."""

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
            smaller, larger = self.hypotheses.of(placed)
            df, test = smaller.df - (larger.df if larger else 0), self._wald
            if self.likelihood:
                test = self.likelihood.statistic
            statistic = float(np.maximum(test(smaller) - (test(larger) if larger else 0), 0)) if df else np.nan
            yield _Row(placed.name, df, self._edf(positions), (statistic, statistic))
        else:
            # Each factor's last level stands for unseen groups.
            groups = int(np.prod([self.encoding.size_of(at) - 1 for at in placed.factors]))
            yield _Row(placed.name, len(positions) // placed.cells * groups, self._edf(positions))

    def _edf(self, positions: Array) -> float | None:
        return None if self.freedom is None else max(float(self.freedom[positions].sum()), 0.0)

    def _of_smooth(self, component: Component) -> _Row:
        edf = self._edf(component.positions)
        if self.covariance is None or self.estimates.infinite[:, component.columns].any():
            return _Row(component.name, len(component.positions), edf)
        rank, statistics = smooth_statistics(self.fit, component, self.covariance.head[component.positions])
        return _Row(component.name, rank, edf, statistics)

    def _wald(self, hypothesis: Hypothesis) -> float:
        (at, slack), errors = hypothesis, self.estimates.errors
        if self.covariance is None or errors is None or not (errors[at] > 0).all():
            return np.nan
        estimates = self.estimates.table[at]
        if not hypothesis.df:
            return 0.0
        if len(estimates) == 1:
            return float(np.square(estimates / errors[at])[0])
        form = self.covariance.inverse_form(self.fit.problem.layout.positions[at], np.column_stack([estimates, slack]))
        if form is None:
            return np.nan
        # What is left once the slack has taken up all that it can.
        return float(form[0, 0] - form[0, 1:] @ np.linalg.solve(form[1:, 1:], form[1:, 0]))
