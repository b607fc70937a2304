"""Standard errors, and a Wald test for each term."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding
from glm_engine.families.base import Family
from glm_engine.families.special import chi2_tail, f_tail
from glm_engine.model.file import SHAPE_NAMES
from glm_engine.solvers.cholesky import Cholesky
from glm_engine.stored import finite


@dataclass(frozen=True)
class Coefficients:
    """Predictors × columns, on the columns' own scale."""

    estimates: Array
    listed: tuple[Array, Array]
    """The predictor and the column of each that the summary shows."""
    aliased: Array
    """Columns."""
    root: Array | None
    """With a third axis."""
    infinite: Array
    df: int | None
    """Of the t distribution, where the dispersion is estimated or the errors are clustered."""

    def std_errors(self) -> list[float | None] | None:
        if self.root is None:
            return None
        errors = np.where(self.infinite, np.nan, _lengths(self.root))
        errors[:, self.aliased] = np.nan
        listed: list[float | None] = finite(errors[self.listed])
        return listed

    def terms(self, encoding: Encoding) -> list[dict[str, Any]]:
        """Each term against the model without it: χ², or F where the coefficients' tests are t."""
        if self.root is None:
            return []
        tested = np.zeros(self.estimates.shape, bool)
        tested[self.listed] = True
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
        """Those that `shape` does not hold and, by the delta method, the standard errors of those that it does."""
        shape = self.estimates[family.predictors :, 0]
        found = family.parameters(shape)
        if self.root is not None and family.shapes and not family.holds_shape:
            error = np.where(self.infinite, np.nan, _lengths(self.root))[family.predictors :, 0]
            for name, value in family.parameters(shape + 1e-6 * error).items():
                found[f"{name}_std_error"] = finite(np.subtract(value, found[name]) * 1e6)
        return {name: value for name, value in found.items() if name not in SHAPE_NAMES}


def _lengths(root: Array) -> Array:
    return np.sqrt(np.einsum("kcp,kcp->kc", root, root))  # type: ignore[no-any-return]


def _wald(estimates: Array, root: Array) -> float:
    factor = Cholesky.of(root @ root.T, jitters=(0.0,))
    singular = factor is None or factor.lower.diagonal().min() < 1e-6
    return np.nan if singular or factor is None else float(estimates @ factor.solve(estimates))
