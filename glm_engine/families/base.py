"""What a solver may know of a family."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.errors import InputError
from glm_engine.families.links import Link

Information = Literal["observed", "expected"] | None
SettledBy = Literal["penalty", "rule"] | None
"""What chooses among values of θ that give the same predictions."""
Response = tuple[Array, ...]
"""The target, then whatever the loss derives from it alone. The last axis of each array runs over rows."""
Predictors = Any
"""One array for each linear predictor, then one for each shape parameter, which may have length 1."""

ESCAPE = 1e-3
"""A row whose predictor would still move this far, in a fit whose loss has settled, is running off to infinity."""


class Derivatives(NamedTuple):
    """Of each row's loss, at unit weight, with respect to its J predictors."""

    loss: Array  # rows
    slope: Array  # J × rows
    curvature: Array | None  # J × J × rows

    @property
    def diagonal(self) -> Array:
        """Of the curvature: J × rows."""
        assert self.curvature is not None
        return np.diagonal(self.curvature).T


class Support(NamedTuple):
    text: str
    holds: Callable[[Array], Any]
    remedy: str = "Correct the value, or choose another `family`."


class NaturalForm(NamedTuple):
    """p(y; η) = b(y) exp((ηᵀT(y) − a(η)) / φ)"""

    b: str
    T: str
    eta: str
    a: str


class Trial(Protocol):
    """A fit that a family may look at while it chooses a parameter of its own."""

    def total(self, read: Callable[[Response, Predictors, Array], Any]) -> Any:
        """The sum over all blocks of read(y, eta, weight)."""


@dataclass(frozen=True)
class Family:
    link: Link
    classes: int = 0
    """How many classes or shares the target has."""

    name: ClassVar[str]
    suits: ClassVar[str]
    support: ClassVar[Support]
    links: ClassVar[dict[str, Link]]
    canonical: ClassVar[str | None] = None
    variance_text: ClassVar[str | None]
    form: ClassVar[NaturalForm | None] = None
    note: ClassVar[str | None] = None

    target: ClassVar[Literal["number", "two classes", "classes", "shares"]] = "number"
    options: ClassVar[tuple[str, ...]] = ()
    """The request fields that only some families take."""
    takes_offset: ClassVar[bool] = True
    estimates_dispersion: ClassVar[bool] = False
    has_likelihood: ClassVar[bool] = True
    has_deviance: ClassVar[bool] = True
    holds_shape: ClassVar[bool] = False
    """Whether standard errors and the null model treat the shape parameters as known."""
    fixed_variance: ClassVar[bool] = False
    """Whether the mean fixes the variance, so that the data can belie it."""
    fits_rate: ClassVar[bool] = False
    """Whether the target is divided by `exposure` and weighted by it. For the Poisson, an offset does the same."""
    edges: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    """The targets that a mean can approach but never reach."""
    ratios: ClassVar[dict[str, str]] = {"log": "relativity", "logit": "odds_ratio"}
    """What exp(coefficient) is called under each link."""

    @property
    def predictors(self) -> int:
        return 1

    @property
    def unbounded(self) -> bool:
        """Whether the target is a number with no upper limit."""
        return self.target == "number" and self.edges[1] == math.inf and bool(self.support.holds(np.array(2.0)))

    @property
    def quadratic(self) -> bool:
        """Whether the loss is so in θ, and one Newton step from anywhere ends at the optimum."""
        return False

    @property
    def shapes(self) -> int:
        return 0

    # Fitting.

    def response(self, y: Array, trials: Array | None = None) -> Response:
        return (y,)

    def on_own_scale(self, y: Response, t: Predictors, information: Information) -> Derivatives:
        """The loss on the family's own scale: half the deviance where there is one, else −log p."""
        raise NotImplementedError

    def derive(self, y: Response, eta: Predictors, information: Information = None) -> Derivatives:
        if self.link.bend is None:
            return self.on_own_scale(y, eta, information)
        t, slope, bend = self.link.bend(eta[0])
        found = self.on_own_scale(y, [t, *eta[1:]], information)
        if found.curvature is not None:
            found.curvature[0] *= slope
            found.curvature[:, 0] *= slope
            if information == "observed":
                found.curvature[0, 0] += found.slope[0] * bend
        found.slope[0] *= slope
        return found

    def start(self, mean: Array, variance: Array) -> Array:
        """Constant predictors that suit a target with these moments."""
        return np.array([self.link.eta(self.inside(mean[0], 1e-10))])

    def guess(self, y: Response, mean: Array) -> Array | None:
        """A rough linear predictor for each row, from its own target."""
        return self.link.eta(0.9 * y[0] + 0.1 * self.inside(mean[0], 1e-10))[None]

    def inside(self, y: Any, margin: float) -> Any:
        """The target, moved off the edges."""
        low, high = self.edges
        return np.where(y <= low, low + margin, np.where(y >= high, high - margin, y))

    def restrict(self, free: Array, settled_by: SettledBy) -> None:
        """Clear the entries of θ that stay put."""

    def present(self, theta: Array, penalised: bool) -> Array:
        """θ as it is reported. The map is linear, and a third axis passes through."""
        return theta

    def tuned(self, fit: Callable[..., Trial]) -> Self:
        """The family with any parameter settled that Newton's method cannot find beside θ.

        `fit(family, rough=False)` fits a candidate.
        """
        return self

    def anchors(self, y: Response, eta: Predictors, step: Predictors) -> Array:
        """A unit curvature for what each row still pins down, once those that run off to infinity are left out."""
        mean, moved = self.link.mean(eta[0]), self.link.mean(eta[0] + step[0])
        loose = np.zeros(len(mean), bool)
        for limit in self.link.mean(np.array([-np.inf, np.inf])):
            if np.isfinite(limit):
                gap = np.abs(mean - limit)
                arrived = (y[0] == limit) & ((np.abs(moved - limit) < gap * (1 - ESCAPE)) | (gap < 1e-9))
                loose |= arrived | (gap < 1e-6 * np.abs(y[0] - limit)) & (self.edges[0] < limit < self.edges[1])
        size = self.predictors + self.shapes
        return np.eye(size)[:, :, None] * np.where(np.arange(size)[:, None] == 0, ~loose, True)

    def expected(self, y: Response, eta: Predictors) -> Response:
        """Targets whose loss has the slopes that rows with these predictors have on average; else `y` as it is."""
        return self.response(self.mean(eta)) if self.predictors == 1 and not self.shapes else y

    def skew(self, eta: Array) -> Any:
        """a‴(η) / a″(η), for the families that take Firth's correction."""
        raise NotImplementedError

    # Statistics.

    def deviance(self, y: Response, eta: Predictors, loss: Array) -> Array:
        return 2 * loss

    def pearson(self, y: Response, eta: Predictors, found: Derivatives) -> Any:
        """Squared Pearson residuals, from the expected curvature."""
        return np.square(found.slope[0]) / np.maximum(found.diagonal[0], 1e-300)

    def saturated(self, y: Response, weight: Array, dispersion: float) -> float:
        """The log-likelihood is this, less Σ w · loss / φ."""
        return 0.0

    def dispersion_count(self, y: Response, weight: Array, dispersion: float) -> float:
        """−2 ∂/∂ log φ of a perfect fit's log-likelihood, if a row's own dispersion is φ / w: the n of REML."""
        return len(weight)

    def observations(self, rows: int, weight: float) -> float:
        """What the deviance is divided by, to give the φ at which R takes the likelihood."""
        return weight

    def parameters(self, shape: Array) -> dict[str, Any]:
        return {}

    # Prediction.

    def mean(self, eta: Predictors) -> Array:
        return self.link.mean(eta[0])

    def variance(self, mean: Array, shape: Array, eta: Predictors) -> Array:
        """At dispersion 1, for one trial."""
        raise NotImplementedError

    def quantiles(self, levels: Array, mean: Array, variance: Array, eta: Predictors) -> Array | None:
        """Rows × levels, from each row's mean and variance as columns. None if the target has no order."""
        return None


class Quasi(Family):
    """Another family's mean and variance, times a dispersion that is estimated. No distribution goes with that."""

    note = "It gives only a mean and a variance, so it has no log-likelihood, AIC or quantiles."
    form: ClassVar[NaturalForm | None] = None
    estimates_dispersion = True
    fixed_variance = False

    def saturated(self, y: Response, weight: Array, dispersion: float) -> float:
        return math.nan

    def quantiles(self, levels: Array, mean: Array, variance: Array, eta: Predictors) -> Array | None:
        raise InputError(
            f"The {self.name} family has a mean and a variance but no distribution, so it has no quantiles. "
            "Ask for `variance`, or train with a family that has one, such as negative_binomial or beta."
        )


def scalar(rows: Array, information: Information) -> Derivatives:
    """For one predictor, from the three rows of a formula's results: loss, slope and curvature."""
    return Derivatives(rows[0], rows[1:2], rows[None, 2:] if information else None)


def stats() -> Any:
    """scipy.stats takes half a second to import, so only quantiles do it."""
    import scipy.stats

    return scipy.stats
