"""The coefficient table, and a Wald test for each term."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glm_engine.data.columns import Array, Label
from glm_engine.design.encoding import Encoding
from glm_engine.families.base import Family
from glm_engine.families.special import chi2_tail, critical_value, f_tail, two_sided_p
from glm_engine.solvers.cholesky import Cholesky
from glm_engine.stored import finite


@dataclass(frozen=True)
class Coefficients:
    """Predictors × columns, on the columns' own scale."""

    estimates: Array
    listed: Array
    aliased: Array
    """Columns."""
    root: Array | None
    """With a third axis."""
    infinite: Array
    df: int | None
    """Of the t distribution, where the dispersion is estimated."""

    def rows(self, encoding: Encoding, classes: Sequence[Label | None], ratios: bool) -> list[dict[str, Any]]:
        order = np.fromiter(encoding.names, np.intp)
        predictor, position = np.nonzero(self.listed[:, order])
        at = predictor, order[position]
        estimate = np.where(np.isin(at[1], self.aliased), np.nan, self.estimates[at])
        columns = {"estimate": estimate}
        if self.root is not None:
            error = np.where(self.infinite[at] | np.isnan(estimate), np.nan, _lengths(self.root)[at])
            reach = critical_value(0.95, self.df) * error
            statistic = estimate / error
            p_value = np.where(np.isfinite(statistic), two_sided_p(statistic, self.df), np.nan)
            columns |= {"std_error": error, "statistic": statistic, "p_value": p_value}
            columns |= {"lower": estimate - reach, "upper": estimate + reach}
        if ratios:
            named = {"estimate": "ratio", "lower": "ratio_lower", "upper": "ratio_upper"}
            columns |= {new: np.exp(columns[old]) for old, new in named.items() if old in columns}
        names, labels = [encoding.names[c] for c in at[1].tolist()], [classes[k] for k in predictor.tolist()]
        values = zip(names, labels, *map(finite, columns.values()), strict=True)
        return [dict(zip(("name", "class", *columns), row, strict=True)) for row in values]

    def terms(self, encoding: Encoding) -> list[dict[str, Any]]:
        """Each term against the model without it: χ², or F where the dispersion is estimated."""
        if self.root is None:
            return []
        tested = self.listed.copy()
        tested[:, self.aliased] = False
        alone = np.square(self.estimates / _lengths(self.root))
        sizes, values = np.zeros(len(encoding.placed), int), np.full(len(encoding.placed), np.nan)
        for number, placed in enumerate(encoding.placed):
            predictor, column = np.nonzero(tested[:, placed.span])
            at, sizes[number] = (predictor, column + placed.start), len(column)
            if len(column) and not self.infinite[at].any():
                values[number] = alone[at][0] if len(column) == 1 else _wald(self.estimates[at], self.root[at])
        values = np.where(np.isfinite(values), values if self.df is None else values / sizes, np.nan)
        tails = chi2_tail(sizes, values) if self.df is None else f_tail(sizes, self.df, values)
        test = "chi2" if self.df is None else "F"
        return [
            {"name": placed.name, "df": df, "test": test, "statistic": statistic, "p_value": p_value}
            for placed, df, statistic, p_value in zip(
                encoding.placed, sizes.tolist(), finite(values), finite(tails), strict=True
            )
        ]

    def parameters(self, family: Family) -> dict[str, Any]:
        """The family's own parameters and, by the delta method, their standard errors."""
        shape = self.estimates[family.predictors :, 0]
        found = family.parameters(shape)
        if self.root is not None and family.shapes and not family.holds_shape:
            error = np.where(self.infinite, np.nan, _lengths(self.root))[family.predictors :, 0]
            for name, value in family.parameters(shape + 1e-6 * error).items():
                found[f"{name}_std_error"] = finite(np.subtract(value, found[name]) * 1e6)
        return found


def _lengths(root: Array) -> Array:
    return np.sqrt(np.einsum("kcp,kcp->kc", root, root))  # type: ignore[no-any-return]


def _wald(estimates: Array, root: Array) -> float:
    factor = Cholesky.of(root @ root.T, jitters=(0.0,))
    singular = factor is None or factor.lower.diagonal().min() < 1e-6
    return np.nan if singular or factor is None else float(estimates @ factor.solve(estimates))
