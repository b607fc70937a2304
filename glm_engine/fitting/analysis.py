"""What follows from a fit: its degrees of freedom, dispersion, covariance and standard errors."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glm_engine.data.columns import Array, Label
from glm_engine.design.constraints import Constraints
from glm_engine.design.encoder import Encoder
from glm_engine.design.listing import listed_coefficients
from glm_engine.families.base import Family
from glm_engine.fitting.diagnosis import why_no_errors
from glm_engine.fitting.estimate import Estimate
from glm_engine.fitting.totals import Totals
from glm_engine.inference.binding import Binding
from glm_engine.inference.covariance import Covariance, Sandwich
from glm_engine.inference.degrees_of_freedom import Freedom, degrees_of_freedom
from glm_engine.inference.groups import RandomEffects, random_effects
from glm_engine.inference.likelihood import Likelihood
from glm_engine.inference.term_tests import Estimates
from glm_engine.solvers.fit import Fit
from glm_engine.solvers.problem import Problem
from glm_engine.solvers.rank import Rank
from glm_engine.solvers.stopping import Control
from glm_engine.spec import Limits, SmoothingOptions


@dataclass(frozen=True)
class Analysis:
    encoder: Encoder
    totals: Totals
    estimate: Estimate
    binding: Binding
    freedom: Freedom
    rank: Rank | None
    """None where no column can be aliased, and in an update."""

    @staticmethod
    def of(
        encoder: Encoder,
        totals: Totals,
        estimate: Estimate,
        constraints: Constraints,
        limits: Limits,
        rank: Rank | None,
    ) -> "Analysis":
        fit, problem = estimate.fit, estimate.fit.problem
        if encoder.spec.solver.learning_rate is None:
            freedom = degrees_of_freedom(fit, limits.curvature)
        else:
            # The textbook rule also moves a softmax's first class, which adds nothing to what the model can fit.
            freedom = Freedom(Problem.of(problem.rows, problem.family, problem.layout.free[0]).size, None)
        return Analysis(encoder, totals, estimate, Binding.of(constraints, fit), freedom, rank)

    @property
    def fit(self) -> Fit:
        return self.estimate.fit

    @property
    def family(self) -> Family:
        return self.fit.problem.family

    @property
    def is_penalised(self) -> bool:
        """By the request's `penalty`."""
        return self.encoder.spec.penalty is not None

    @property
    def classes(self) -> list[Label] | None:
        return self.encoder.classes or ([*self.encoder.target] if self.family.target == "shares" else None)

    @cached_property
    def table(self) -> Array:
        """The coefficients as the user sees them: predictors and shapes × the model's columns."""
        table = self.family.present(self.fit.coefficients, self.is_penalised)
        self.binding.meet_exactly(table[0])
        return table

    @property
    def edf(self) -> float:
        """As in R, a negative binomial's θ costs the residuals no degree of freedom."""
        return self.freedom.total - self.family.holds_shape * self.fit.problem.layout.shapes

    @property
    def df_residual(self) -> float:
        return self.totals.rows - self.edf

    @property
    def dispersion(self) -> float:
        if not self.family.estimates_dispersion:
            return 1.0
        if self._is_mixed_model_by_ml:
            assert self.estimate.smoothing is not None
            return self.estimate.smoothing.dispersion
        return self.fit.residuals.pearson / self.df_residual if self.df_residual > 0 else math.nan

    @property
    def _is_mixed_model_by_ml(self) -> bool:
        """Its dispersion is then the likelihood's own, as lmer's is, and allows nothing for the fixed effects."""
        asked, placed = self.encoder.spec.smoothing, self.encoder.encoding.placed
        is_mixed_model = self.family.name == "gaussian" and not any(own.term.is_curve for own in placed)
        return is_mixed_model and asked == SmoothingOptions(method="ML")

    @property
    def df_test(self) -> int | None:
        """Of the t distribution, where it takes the normal's place."""
        if self.covariance is None:
            return None
        if self.sandwich and self.sandwich.clusters:
            return min(self.sandwich.clusters) - 1
        return max(int(self.df_residual), 1) if self.family.estimates_dispersion else None

    @cached_property
    def reported(self) -> Array:
        """Marks the columns whose covariance is wanted: all but those of absorbed factors."""
        encoding = self.encoder.encoding
        return ~encoding.marks(placed for placed in encoding.placed if not placed.term.needs_errors)

    @property
    def sandwich(self) -> Sandwich | None:
        match self.encoder.spec.covariance:
            case "model":
                return None
            case "HC1":
                return Sandwich(factor=self.totals.rows / self.df_residual)
            case "HC3":
                return Sandwich(by_leverage=True)
        return Sandwich(tuple(len(grouping.levels) for grouping in self.encoder.groupings.clusters))

    def likelihood(self, control: Control) -> Likelihood | None:
        """For the tests and intervals, if they are asked for. A fit that has no standard errors has none either."""
        if self.encoder.spec.tests != "likelihood" or self.covariance is None or not self.dispersion > 0:
            return None
        return Likelihood(self.fit, self.dispersion, control)

    @property
    def covariance(self) -> Covariance | None:
        return self._covariance if isinstance(self._covariance, Covariance) else None

    @property
    def no_errors(self) -> str | None:
        """Why there is no covariance."""
        return self._covariance if isinstance(self._covariance, str) else None

    @cached_property
    def estimates(self) -> Estimates:
        fit, encoding, estimated = self.fit, self.encoder.encoding, self._estimated()
        infinite = fit.separation.concerned if fit.separation else np.zeros(self.table.shape, bool)
        level_variances = self._level_variances()
        rooted = encoding.marks([*encoding.dense_terms, *(encoding.listed_terms if level_variances is None else ())])
        rooted[0] = True
        if self.covariance is None:
            return Estimates(self.table, estimated, infinite, None)

        root, _ = self.covariance.root(rooted, self.is_penalised)
        errors = np.full(self.table.shape, np.nan) if level_variances is None else np.sqrt(level_variances)
        errors[:, rooted] = np.sqrt(np.einsum("kcp,kcp->kc", root, root))
        unknown = infinite | self.binding.pinned(fit, rooted)
        unknown[: self.family.predictors] |= ~estimated[: self.family.predictors]
        return Estimates(self.table, estimated, infinite, np.where(unknown, np.nan, errors))

    @cached_property
    def random_effects(self) -> RandomEffects:
        if (smoothing := self.estimate.smoothing) is None:
            return RandomEffects([], [])
        labels = self.classes if self.classes and self.family.predictors > 1 else [None]
        variances = None if self.freedom.variances is None else self.freedom.variances * self.dispersion
        return random_effects(self.fit, self.encoder.encoding, smoothing, variances, labels)

    @cached_property
    def _covariance(self) -> Covariance | str:
        if reason := why_no_errors(self.encoder, self.fit, self.dispersion, self.df_residual):
            return reason
        covariance = Covariance.of(self.fit, self.dispersion, self.sandwich, self.reported)
        return covariance if np.isfinite(covariance.head).all() else "its covariance overflows"

    def _estimated(self) -> Array:
        """Marks the listed coefficients that are neither fixed nor aliased."""
        spec, estimated = self.encoder.spec, np.zeros(self.table.shape, bool)
        estimated[listed_coefficients(self.encoder.encoding, spec, self.family)] = True
        estimated[:, ~self.fit.problem.layout.free.any(axis=0)] = False
        if spec.solver.learning_rate is not None:
            estimated[:, self.totals.aliased] = False
        return estimated

    def _level_variances(self) -> Array | None:
        """A ridge has no tests, so its levels need no root: their variances came with its degrees of freedom."""
        layout, variances = self.fit.problem.layout, self.freedom.variances
        is_as_solved = self.family.predictors == 1 and not (layout.coding.remainders or self.binding.rules)
        if variances is None or self.sandwich or not (self.is_penalised and is_as_solved):
            return None
        return layout.scattered(variances * self.dispersion)
