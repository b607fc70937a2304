"""Each labelled row's residuals, leverage and Cook's distance, as R's `glm` has them."""

from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.table import Table
from glm_engine.design.sparse_tables import conformed_source
from glm_engine.errors import InputError
from glm_engine.model.file import Curvature
from glm_engine.model.intervals import predictor_covariance
from glm_engine.model.prediction import Predictor
from glm_engine.model.validation.passes import RowOptions, opened
from glm_engine.model.validation.scorer import Scored, Scorer
from glm_engine.spec import PredictOptions

# A row whose leverage is this near to 1 is fitted exactly: without it, some coefficient would have no estimate.
_FITTED_EXACTLY = 1e-8
_WITH_COVARIANCE = PredictOptions(include=["interval"])


def residuals(
    predictor: Predictor, curvature: Curvature | None, data: Any, options: RowOptions, most_rows: int | None = None
) -> dict[str, Array]:
    """Columns with an entry for each row that counts. What the model cannot give is NaN."""
    if not predictor.family.has_likelihood:
        raise InputError("The perceptron has no likelihood, and so no residuals. Use bernoulli.")
    source, root = conformed_source(data, predictor.file.encoding), _model_root(predictor, curvature)
    scorer = Scorer(predictor, source.names, "error")

    def read(part: Table) -> list[dict[str, Array]]:
        step = predictor.costs.of(_WITH_COVARIANCE).block_rows
        blocks = (scorer.counted(part.take(slice(at, at + step))) for at in range(0, part.rows, step))
        return [_of_block(scorer.score(block), root) for block in blocks if block.rows]

    with opened(source, options.added_to(scorer.needs, source.names).columns, options) as tables:
        if most_rows and (rows := sum(tables.collect(lambda table: table.rows))) > most_rows:
            raise InputError(
                f"Residuals are given for {most_rows:,} rows at once, not {rows:,}. Take some with `where`."
            )
        parts = [block for part in tables.collect(read) for block in part]
    if not parts:
        raise InputError("There are no rows to score.")
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _model_root(predictor: Predictor, curvature: Curvature | None) -> Array | None:
    """Columns × predictors × rank, of the inverse information. A shape that R takes as known is left out."""
    file, family = predictor.file, predictor.family
    if file.no_intervals or curvature is None or not file.summary.dispersion:
        return None
    root = curvature.root if file.spec.covariance == "model" else curvature.model_root
    root = root[: family.predictors] if family.holds_shape else root
    return np.ascontiguousarray(root.swapaxes(0, 1)) / np.sqrt(file.summary.dispersion) if root.size else None


def _of_block(scored: Scored, root: Array | None) -> dict[str, Array]:
    table, family, fitted = scored.table, scored.scorer.family, scored.likelihood
    misses = (scored.actual - scored.expected) / scored.weight
    # Classes' Pearson statistic divides by the chances themselves, since one of the chances follows from the others.
    variance = scored.mean
    if family.target != "classes":
        variance = scored.scorer.predictor.unit_variance(table, scored.mean, scored.eta)
    squares = np.where(misses == 0, 0, np.square(misses) / variance.T).sum(axis=0)
    sign = np.sign(misses[0]) if len(misses) == 1 else 1
    deviance = np.maximum(fitted.deviance, 0) if family.has_deviance else np.nan
    leverage, distance = np.full((2, table.rows), np.nan) if root is None else _influence(scored, root)
    return {
        "row": table.row_numbers(np.arange(table.rows)),
        "deviance": sign * np.sqrt(fitted.weight * deviance),
        "pearson": sign * np.sqrt(scored.weight * squares),
        "leverage": leverage,
        "cooks_distance": distance,
    }


def _influence(scored: Scored, root: Array) -> tuple[Array, Array]:
    """With a row's curvature W, score s and the covariance C of its predictors, its leverage is the trace of W C.

    Without the row, its predictors would move by about C u for u = (I − W C)⁻¹ s. Cook's distance is uᵀ C u / (φ edf).
    """
    scorer, fitted, size = scored.scorer, scored.likelihood, root.shape[1]
    found, summary = scorer.family.derive(fitted.y, fitted.eta, "expected"), scorer.file.summary
    assert found.curvature is not None
    covariance = predictor_covariance(scorer.predictor.linear(scored.table, scorer.options).design, root)
    hat = np.moveaxis(found.curvature[:size, :size] * fitted.weight, 2, 0) @ covariance
    left = np.eye(size) - hat
    is_defined = np.linalg.det(left) > _FITTED_EXACTLY
    left[~is_defined] = np.eye(size)
    enlarged = np.linalg.solve(left, (found.slope[:size] * fitted.weight).T[..., None])
    moved = (enlarged * (covariance @ enlarged)).sum(axis=(1, 2))
    distance = moved / ((summary.dispersion or np.nan) * (summary.edf or np.nan))
    return np.trace(hat, axis1=1, axis2=2), np.where(is_defined, distance, np.nan)
