"""Estimators for scikit-learn, over `fit`. Importing this module needs the extra `sklearn`."""

import warnings
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data

from glm_engine.api import fit
from glm_engine.data.columns import Array
from glm_engine.data.sparse import FEW_COLUMNS, MATRIX
from glm_engine.data.table import Table, default_names
from glm_engine.errors import InputError, listing, quote
from glm_engine.families import FAMILIES
from glm_engine.model.model import Model
from glm_engine.model.predicted import Prediction
from glm_engine.model.voiding import VOIDING, FitWarning
from glm_engine.spec import Spec


@dataclass(eq=False, repr=False, kw_only=True)
class _Estimator(BaseEstimator):  # type: ignore[misc]
    """The fields become the keywords of `__init__`, from which scikit-learn reads an estimator's parameters."""

    link: str | None = None
    formula: str | None = None
    categorical: list[str] | None = None
    fit_intercept: bool = True
    offset: str | None = None
    exposure: str | None = None
    alpha: float | str = 0.0
    l1_ratio: float = 0.0
    standardize: bool = True
    constraints: dict[str, dict[str, Any]] | None = None
    firth: bool = False
    covariance: str | dict[str, str] = "model"
    missing: str = "error"
    solver: dict[str, Any] | None = None
    unseen: str = "warn"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = self.missing == "impute", True
        return tags

    def _fit(self, table: Table, targets: list[Array], weights: Array | None, **spec: Any) -> None:
        if self.unseen not in ("warn", "average", "error"):
            raise InputError(f'`unseen` must be "warn", "average" or "error", not {quote(self.unseen)}.')
        clusters = Spec.parse({"family": spec["family"], "covariance": self.covariance}).cluster_columns
        roles = {self.offset, self.exposure, spec.get("trials"), *clusters}
        names = ["y"] if len(targets) == 1 else [f"y{at}" for at in range(len(targets))]
        added = {_unused(name, table): values for name, values in zip(names, targets, strict=True)}
        if self.formula is None:
            spec["target"] = list(added) if len(added) > 1 else next(iter(added))
            spec["features"] = [name for name in table.names if name not in roles]
        else:
            target = f"cbind({', '.join(added)})" if len(added) > 1 else next(iter(added))
            spec["formula"] = f"{target} ~ {self.formula.strip().removeprefix('~')}"
        if weights is not None:
            spec["weights"] = _unused("sample_weight", table)
            added[spec["weights"]] = weights
        self.model_ = model = _quiet_fit(
            table.with_columns(added),
            link=self.link,
            categorical=[] if self.categorical is None else self.categorical,
            intercept=self.fit_intercept,
            offset=self.offset,
            exposure=self.exposure,
            penalty={"alpha": self.alpha, "l1_ratio": self.l1_ratio, "standardize": self.standardize},
            constraints=self.constraints,
            firth=self.firth,
            covariance=self.covariance,
            missing=self.missing,
            solver=self.solver or {},
            **spec,
        )
        coefficients = np.asarray(model.file.coefficients)
        self.coef_, self.intercept_ = coefficients[:, model.file.encoding.listed_columns], coefficients[:, 0]
        self.n_iter_ = model.file.summary.iterations
        for finding in model.file.summary.findings:
            if finding.code in (*VOIDING, "not_separable"):
                warnings.warn(finding.message, ConvergenceWarning, stacklevel=3)

    @property
    def coef_names_(self) -> Array:
        """Made on demand, since they may be a million."""
        return np.array(list(self.model_.file.encoding.names.values())[1:], object)

    def _predict(self, X: Any) -> Prediction:
        check_is_fitted(self, "model_")
        table = self._table(X, reset=False)
        try:
            return self.model_.predict(table, unseen="average" if self.unseen == "average" else "error")
        except InputError as error:
            if self.unseen != "warn":
                raise
            reason = error.detail
        prediction = self.model_.predict(table, unseen="average")
        warnings.warn(f"Some rows were given the average effect. {reason}", stacklevel=3)
        return prediction

    def _table(self, X: Any, reset: bool) -> Table:
        """A data frame keeps its columns' types. Anything else is numbers."""
        if hasattr(X, "columns"):
            validate_data(self, X, reset=reset, skip_check_array=True)
            table = Table.of(X)
        elif issparse(X) and X.ndim == 2 and X.shape[1] > FEW_COLUMNS:
            validate_data(self, X, reset=reset, skip_check_array=True)
            return Table.of(X)
        else:
            X = Table.of(X).sparse(MATRIX).to_dense() if issparse(X) else X
            finite = True if self.missing == "error" else "allow-nan"
            numbers = validate_data(
                self, X, reset=reset, dtype=np.float64, ensure_all_finite=finite, ensure_min_samples=1 + reset
            )
            table = Table.of(numbers)
        names = tuple(getattr(self, "feature_names_in_", default_names(self.n_features_in_)))
        return (
            table
            if names == table.names
            else Table.of(dict(zip(names, map(table.__getitem__, table.names), strict=True)))
        )

    def _training_rows(
        self, X: Any, y: Any, sample_weight: Any, wide: bool = False
    ) -> tuple[Table, Array, Array | None]:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        table = self._table(X, reset=True)
        y = check_array(y, ensure_2d=wide, dtype=None, input_name="y")
        y = y if wide else column_or_1d(y, warn=True)
        weights = None
        if sample_weight is not None:
            weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
            if weights.ndim > 1 or not weights.any():
                raise InputError("`sample_weight` must hold one weight for each row, and not all may be zero.")
        check_consistent_length(range(table.rows), y, weights)
        return table, y, weights


@dataclass(eq=False, repr=False, kw_only=True)
class GLMRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A generalized linear model of a number, or with the Dirichlet family of several shares.

    The parameters are the fields of `glm_engine.fit`, with the penalty's spelled out, and with `formula` its right-hand
    side only. `offset`, `exposure` and `trials` name columns of X. The fitted `glm_engine.Model` is `model_`.
    """

    family: str = field(default="gaussian", kw_only=False)
    trials: str | None = None
    power: float | str | None = None
    theta: float | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        _require_family(self.family, classifies=False)
        shares = FAMILIES[self.family].target == "shares"
        table, y, weights = self._training_rows(X, y, sample_weight, wide=shares)
        targets = list(np.atleast_2d(y.astype(np.float64).T))
        self._fit(table, targets, weights, family=self.family, trials=self.trials, power=self.power, theta=self.theta)
        if not shares:
            self.coef_, self.intercept_ = self.coef_[0], self.intercept_[0]
        return self

    def predict(self, X: Any) -> Array:
        return self._predict(X).mean

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family != "gaussian"
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class GLMClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Logistic, softmax or ordinal regression, or the perceptron. "auto" is bernoulli for two classes, else softmax.

    `order` lists an ordinal target's classes, lowest first. The other parameters are those of `GLMRegressor`.
    """

    family: str = field(default="auto", kw_only=False)
    order: list[Any] | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        table, y, weights = self._training_rows(X, y, sample_weight)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        seen = np.unique(y if weights is None else y[weights != 0]).tolist()
        family = ("softmax" if len(seen) > 2 else "bernoulli") if self.family == "auto" else self.family
        _require_family(family, classifies=True)
        if len(seen) > 2 and FAMILIES[family].target == "two classes":
            raise InputError(f"Only binary classification is supported. For more classes, replace {family} by softmax.")
        classes = seen
        if family == "ordinal" and self.order is not None:
            classes = [label for label in np.array(self.order).tolist() if label in seen]  # A fold may lack one.
        elif family == "ordinal" and isinstance(seen[0], str):
            raise InputError(f"The classes are text ({listing(seen)}), so list them, lowest first, in `order`.")
        self._fit(table, [y], weights, family=family, classes=classes)
        return self

    def predict(self, X: Any) -> Array:
        best = self._shares(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    @available_if(lambda self: self.family != "perceptron")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        return self._shares(X)

    @available_if(lambda self: self.family == "perceptron")  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Array | None:
        """The signed distance from the hyperplane."""
        return self._predict(X).signed_distance

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.family not in ("bernoulli", "perceptron")
        return tags

    def _shares(self, X: Any) -> Array:
        """In the order of `classes_`. A class that had no weight gets 0."""
        found = self._predict(X)
        position = {label: at for at, label in enumerate(self.classes_.tolist())}
        shares = np.zeros((len(found.mean), len(position)))
        columns = [position[label] for label in found.classes or ()]
        shares[:, columns] = found.mean if found.mean.ndim == 2 else np.c_[1 - found.mean, found.mean]
        return shares


def _require_family(name: str, classifies: bool) -> None:
    suited = [family.name for family in FAMILIES.values() if ("classes" in family.target) == classifies]
    if name not in suited:
        raise InputError(f"This estimator's `family` is one of {listing(suited, len(suited))}, not {quote(name)}.")


def _unused(name: str, table: Table) -> str:
    while name in table:
        name += "_"
    return name


def _quiet_fit(table: Table, **spec: Any) -> Model:
    """scikit-learn's users filter `ConvergenceWarning`, which the estimators give in place of the library's."""
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        return fit(table, **spec)
