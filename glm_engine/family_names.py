"""The names of the families, and what to write in place of R's."""

from typing import Literal

FamilyName = Literal[
    "gaussian",
    "bernoulli",
    "binomial",
    "poisson",
    "negative_binomial",
    "gamma",
    "exponential",
    "inverse_gaussian",
    "tweedie",
    "quasipoisson",
    "quasibinomial",
    "beta",
    "dirichlet",
    "softmax",
    "ordinal",
    "perceptron",
]

_LOG_BY_DEFAULT = '{}. Its default link is log here; for R\'s fit, set `link` to "{}"'
# By R's names, without case, dots or arguments.
FAMILY_FOR = {
    name: ours
    for names, ours in {
        "gamma": _LOG_BY_DEFAULT.format('"gamma"', "inverse"),
        "inversegaussian": _LOG_BY_DEFAULT.format('"inverse_gaussian"', "inverse_squared"),
        "multinomial multinom": '"softmax"',
        "nb negbin negativebinomial glmnb nbinom2": '"negative_binomial", with `theta` if that is known',
        "tw tweedie": '"tweedie", with `power` as a number or "estimate"',
        "betar betareg": '"beta"',
        "polr ocat cumulative": '"ordinal"',
        "logistic logit": '"bernoulli"',
        "probit": '"bernoulli", with `link` "probit"',
        "normal lm": '"gaussian"',
        "quasi": '"gaussian", "quasipoisson", "quasibinomial", "gamma" or "inverse_gaussian", as its variance says',
        **{name: f'"{name}"' for name in ("gaussian", "binomial", "poisson", "quasipoisson", "quasibinomial")},
    }.items()
    for name in names.split()
}
