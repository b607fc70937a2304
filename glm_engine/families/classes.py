"""Families for more than two classes. The target is each row's class number."""

from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.families import links
from glm_engine.families.base import (
    ESCAPE,
    Derivatives,
    Family,
    Information,
    NaturalForm,
    Predictors,
    Response,
    SettledBy,
    Support,
)
from glm_engine.families.elementary import exp, log1p, where
from glm_engine.families.rowwise import rowwise


class _Classes(Family):
    target = "classes"
    options = ("classes",)
    variance_text = "μₖ(1 − μₖ)"

    def guess(self, y: Response, mean: Array) -> Array | None:
        return None

    def variance(self, mean: Array, shape: Array, eta: Predictors) -> Any:
        return mean * (1 - mean)


class Softmax(_Classes):
    name = "softmax"
    suits = "one of several classes with no order"
    support = Support("a label, or a one-hot row", np.isfinite)
    links = links.by_name(links.LOGIT._replace(response="μₖ = exp(ηₖ) / Σⱼ exp(ηⱼ)"))
    canonical = "logit"
    takes_offset = False
    form = NaturalForm(b="1", T="the one-hot vector of y", eta="log(μₖ / μ₁)", a="log Σ exp(ηₖ)")

    @property
    def predictors(self) -> int:
        return self.classes

    def on_own_scale(self, y: Response, t: Predictors, information: Information) -> Derivatives:
        shifted = t - np.max(t, axis=0)
        slope = np.exp(shifted)
        total = slope.sum(axis=0)
        slope /= total
        weight = _multinomial(slope) if information else None
        own = y[0] * len(total) + np.arange(len(total))
        np.put(slope, own, slope.take(own) - 1)
        return Derivatives(np.log(total) - shifted.take(own), slope, weight)

    def start(self, mean: Array, variance: Array) -> Array:
        return np.asarray(np.log(np.maximum(mean, 1e-10) / max(mean[0], 1e-10)))

    def restrict(self, free: Array, settled_by: SettledBy) -> None:
        """The first class is the reference. A penalty leaves only its intercept open; the rule moves every class."""
        free[0, : {None: None, "penalty": 1, "rule": 0}[settled_by]] = False

    def present(self, theta: Array, penalised: bool) -> Array:
        if not penalised:
            return np.asarray(theta - theta[0])
        centred = theta.copy()
        centred[:, 0] -= theta[:, 0].mean(axis=0)
        return centred

    def anchors(self, y: Response, eta: Predictors, step: Predictors) -> Array:
        own = y[0], np.arange(len(y[0]))
        held = (step[own] - step < ESCAPE) & (eta[own] - eta < 21)
        return _multinomial(held / held.sum(axis=0))

    def mean(self, eta: Predictors) -> Any:
        odds = np.exp(eta - np.maximum.reduce(eta))
        return (odds / np.add.reduce(odds)).T


def _multinomial(chance: Array) -> Array:
    weight: Array = -chance[:, None] * chance
    # Summed from the other classes, because p − p² has no digits left where p is nearly 1.
    diagonal = np.einsum("kkn->kn", weight)
    diagonal[:] = 0
    diagonal -= weight.sum(axis=1)
    return weight


def _between(high: Any, low: Any, gap: Any) -> tuple[Any, ...]:
    """For a logistic variable: −log of the chance to lie between two margins, and the chances above and below."""
    upper, lower = exp(-abs(high)), exp(-abs(low))
    loss = where(high < 0, -high, 0.0) + where(low > 0, low, 0.0) + log1p(upper + lower + upper * lower) + log1p(gap)
    above, below = where(high < 0, 1.0, upper) / (1 + upper), where(low > 0, 1.0, lower) / (1 + lower)
    return where(high > low, loss, np.inf), above, below


class Ordinal(_Classes):
    """P(y ≤ k) = F(ζₖ − η). While fitting, the intercept stands in for the first threshold."""

    name = "ordinal"
    suits = "one of several ordered classes, such as a rating"
    support = Support("an ordered label", np.isfinite)
    links = links.by_name(
        links.LOGIT._replace(response="P(y ≤ k) = 1 / (1 + exp(η − ζₖ))"),
        links.PROBIT._replace(response="P(y ≤ k) = Φ(ζₖ − η)"),
    )
    form = NaturalForm(b="1", T="the one-hot vector of y", eta="log(μₖ / μ₁)", a="log Σ exp(ηₖ)")
    note = "The distribution is the multinomial; its natural parameter is a curve in the one linear predictor."

    @property
    def shapes(self) -> int:
        return self.classes - 1

    def derive(self, y: Response, eta: Predictors, information: Information = None) -> Derivatives:
        """The curvature is always the observed one, which is positive here, and is what R's polr reports."""
        (high, high_slope, high_bend), (low, low_slope, low_bend) = (
            self._on_logit_scale(margin) for margin in self._margins(y[0], eta, np.inf)
        )
        gap = 1 / np.expm1(high - low)
        loss, above, below = rowwise(_between, high, low, gap)
        by_high, by_low = -above - gap, below + gap
        slope = self._spread(y[0], by_high * high_slope, by_low * low_slope)
        if not information:
            return Derivatives(loss, slope, None)
        shared = gap * (1 + gap)
        twice_high = (above * (1 - above) + shared) * high_slope**2 + by_high * high_bend
        twice_low = (below * (1 - below) + shared) * low_slope**2 + by_low * low_bend
        return Derivatives(loss, slope, self._pairs(y[0], twice_high, twice_low, -shared * high_slope * low_slope))

    def start(self, mean: Array, variance: Array) -> Array:
        shares = np.maximum(mean, 1e-10)
        thresholds = self.link.eta(np.cumsum(shares)[:-1] / shares.sum())
        return np.append(0, thresholds) - thresholds[0]  # type: ignore[no-any-return]

    def restrict(self, free: Array, settled_by: SettledBy) -> None:
        free[1] = False

    def present(self, theta: Array, penalised: bool) -> Array:
        moved = theta.copy()
        moved[:, 0] -= theta[0, 0]
        return moved

    def anchors(self, y: Response, eta: Predictors, step: Predictors) -> Array:
        (high, low), (high_step, low_step) = self._margins(y[0], eta, np.inf), self._margins(y[0], step, np.inf)
        high_held = (high_step < ESCAPE) & (self.link.mean(-high) > 1e-9)
        low_held = (low_step > -ESCAPE) & (self.link.mean(low) > 1e-9)
        return self._pairs(y[0], high_held * 1.0, low_held * 1.0, np.zeros(len(high)))

    def parameters(self, shape: Array) -> dict[str, Any]:
        return {"thresholds": shape.tolist()}

    def mean(self, eta: Predictors) -> Any:
        margins = np.array([threshold - eta[0] for threshold in eta[1:]])
        below = np.diff(self.link.mean(margins), axis=0, prepend=0, append=1)
        above = -np.diff(self.link.mean(-margins), axis=0, prepend=1, append=0)
        # Each class is measured from its nearer tail, so that a tiny probability keeps its digits.
        return np.where(np.insert(margins, 0, -1, axis=0) > 0, above, below).T

    def quantiles(self, levels: Array, mean: Array, variance: Array, eta: Predictors) -> Any:
        return (mean.cumsum(axis=1)[:, :-1] < levels).sum(axis=1)

    def _margins(self, y: Array, eta: Predictors, edge: float) -> tuple[Array, Array]:
        """ζ − η at the thresholds above and below each row's class."""
        ends = np.full((1, len(eta[1])), edge)
        thresholds = np.concatenate([-ends, np.array(eta[1:]), ends])
        column = np.arange(len(eta[1]))
        return thresholds[y + 1, column] - eta[0], thresholds[y, column] - eta[0]

    def _on_logit_scale(self, margin: Array) -> tuple[Array, Any, Any]:
        if self.link.bend is None:
            return margin, 1.0, 0.0
        finite = np.isfinite(margin)
        t, slope, bend = self.link.bend(np.where(finite, margin, 0))
        return np.where(finite, t, margin), slope, bend

    def _spread(self, y: Array, high: Array, low: Array) -> Array:
        """From the two margins to η and the thresholds. The open ends land on η's entry, which is written last."""
        slope, rows = np.zeros((self.classes, len(y))), np.arange(len(y))
        slope[(y + 1) % self.classes, rows], slope[y, rows] = high, low
        slope[0] = -high - low
        return slope

    def _pairs(self, y: Array, twice_high: Array, twice_low: Array, both: Array) -> Array:
        weight, rows = np.zeros((self.classes, self.classes, len(y))), np.arange(len(y))
        up = (y + 1) % self.classes
        weight[up, up, rows], weight[y, y, rows] = twice_high, twice_low
        weight[up, y, rows] = weight[y, up, rows] = both
        weight[0] = weight[:, 0] = self._spread(y, -twice_high - both, -twice_low - both)
        return weight
