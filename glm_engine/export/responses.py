"""From linear predictors to means, in forms that need no infinity and keep the digits of a tiny probability."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise

import numpy as np

from glm_engine.errors import InputError
from glm_engine.export.nodes import LARGEST, Node, Operand, call, cases, largest, polynomial
from glm_engine.families.base import Family


def response(family: Family, eta: list[Node], shape: Sequence[float]) -> list[Node]:
    if family.name in ("softmax", "dirichlet"):
        top = largest(eta)
        odds = [_exp(own - top) for own in eta]
        total = call("+", *odds)
        return [own / total for own in odds]
    link = family.link
    if link.name not in _LINKS:
        raise InputError(f"The {link.name} link cannot be written in this format. Export the model as JSON.")
    if family.name == "ordinal":
        return _ordinal(_LINKS[link.name], [threshold - eta[0] for threshold in shape])
    mean = _LINKS[link.name](eta[0])
    if link.low > -math.inf:
        mean = cases((eta[0] >= link.low, mean))
    return [cases((eta[0] <= link.high, mean)) if link.high < math.inf else mean]


def _ordinal(cdf: Callable[[Node], Node], margins: list[Node]) -> list[Node]:
    """Each class is measured from its nearer tail."""
    edges = [(margin, cdf(margin), cdf(-margin)) for margin in margins]
    between = [
        cases((margin <= 0, below_next - below), (margin <= LARGEST, above - above_next))
        for (margin, below, above), (_, below_next, above_next) in pairwise(edges)
    ]
    return [edges[0][1], *between, edges[-1][2]]


def _exp(x: Operand) -> Node:
    return call("exp", x)


def _logistic(eta: Node) -> Node:
    return cases((eta < -700, 0), (eta <= LARGEST, 1 / (_exp(-eta) + 1)))


def _cloglog(eta: Node) -> Node:
    hazard = _exp(eta)
    return cases((eta < -12, hazard / (hazard / 2 + 1)), (eta < 5, 1 - _exp(-hazard)), (eta <= LARGEST, 1))


def _normal_cdf(eta: Node) -> Node:
    """Neither format has an error function in double precision."""
    z = cases((abs(eta) < 40, abs(eta)), (abs(eta) <= LARGEST, 40))
    tail = polynomial(8 / (z + 4) - 1, _tail_polynomial()) / (z + 4) * _exp(z * z / -2)
    return cases((eta < 0, tail), (eta <= LARGEST, 1 - tail))


@cache
def _tail_polynomial() -> list[float]:
    """Φ(−z) · exp(z² / 2) · (z + 4) in t = 8 / (z + 4) − 1, which takes z ≥ 0 to −1 < t ≤ 1. Good to 13 digits."""
    from scipy.special import erfcx

    series = np.polynomial.chebyshev.chebinterpolate(lambda t: erfcx((8 / (t + 1) - 4) / 2**0.5) * 4 / (t + 1), 20)
    return list(np.polynomial.chebyshev.cheb2poly(series))


_LINKS: dict[str, Callable[[Node], Node]] = {
    "identity": lambda eta: call("finite", eta),
    "log": lambda eta: call("finite", _exp(eta)),
    "inverse": lambda eta: call("finite", 1 / eta),
    "inverse_squared": lambda eta: call("finite", 1 / call("sqrt", eta)),
    "sqrt": lambda eta: call("finite", eta * eta),
    "logit": _logistic,
    "probit": _normal_cdf,
    "cloglog": _cloglog,
    "step": lambda eta: cases((abs(eta) <= LARGEST, cases((eta < 0, 0), (eta >= 0, 1)))),
}
