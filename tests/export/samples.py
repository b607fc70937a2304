"""Small seeded models of every kind, and rows to try them on."""

from functools import cache

import numpy as np

from glm_engine import describe_families, fit

_TARGETS = {
    **dict.fromkeys(["gaussian", "gamma", "exponential", "inverse_gaussian"], "cost"),
    **dict.fromkeys(["poisson", "negative_binomial", "tweedie", "binomial", "quasipoisson"], "count"),
    "quasibinomial": "left",
    "bernoulli": "left",
    "perceptron": "left",
    "beta": "share",
    "dirichlet": "cbind(share, half, rest)",
    "softmax": "grade",
    "ordinal": "grade",
}
FAMILIES = {
    f"{family.name}-{link}".removesuffix("-None"): {
        "family": family.name,
        "link": link,
        "formula": f"{_TARGETS[family.name]} ~ x + region",
    }
    | ({"trials": "tries"} if family.name == "binomial" else {})
    for family in describe_families()
    for link in family.links or [None]
}


def _poisson(terms, **more):
    return {"family": "poisson", "formula": f"count ~ {terms}"} | more


DESIGNS = {
    "tariff": _poisson("ns(age, df=4) + region * C(zone) + log(x)", exposure="years"),
    "offset and exposure": _poisson("x", offset="shift", exposure="years"),
    "splines": _poisson("bs(age, df=6) + poly(x, 3) + bs(shift, degree=1, knots=[0]) + poly(years, 2, raw=TRUE)"),
    "steps in a spline": _poisson("bs(age, knots=[30, 50]):region + x:ns(log(age), df=2)", penalty={"alpha": 0.1}),
    "tensor": _poisson("ns(age, df=3):poly(x, 2):C(member) + x:shift:region", penalty={"alpha": 0.1}),
    "cut": _poisson("cut(age, [5, 10, 30, 45.5, 200]) * member + cut(x * 10, [7, 12.3]):shift"),
    "expressions": _poisson(
        "I(age / zone) + I(age * age * age * age * age * age) + sqrt(x) + exp(-abs(shift)) + I(1 / 2 * x)"
    ),
    "conditions": _poisson(
        "I(x > 1 & !member | zone == 2) + ifelse(age >= 40, log(x), 0) + I(zone %in% c(1, 3)):shift + pmin(age, 50)"
    ),
    "text in calculations": _poisson(
        'I(region == "east"):x + I(town %in% c("large")) + ifelse(region != "north", "rest", region):shift'
    ),
    "learned values": _poisson("scale(x) + I((age - mean(age))^2) + cut(shift, 3) + ns(years, knots=median(years))"),
    "calculated factors": _poisson(
        'interaction(region, member) + factor(age %/% 30) + factor(zone, labels=c("a", "b", "c"))'
        " + cut(age, c(18, 40, 80), right=FALSE, include.lowest=TRUE):x"
    ),
    "gaps": _poisson('is.na(gappy) + ifelse(is.na(gappy), 0, gappy) + I(kind %in% "a") + ifelse(is.na(kind), x, 0)'),
    "filled gaps": _poisson('gappy + is.na(gappy):x + I(kind == "a")', missing="impute"),
    "calculated roles": _poisson("x + offset(log(age))", exposure="pmin(years, 1)", offset='(town == "large") / 2'),
    "powers": _poisson("I(x^2) + I(shift^3) + I(x^-1.5) + I(x^zone) + I(2^shift) + I(years * 2^-1) + I(exp(-x)^2)"),
    "number and factor": _poisson("C(zone) + zone:x + C(member):shift + member"),
    "no intercept": _poisson("region + C(rate) + x - 1"),
    "only an intercept": _poisson("1", exposure="years"),
    "imputed": _poisson("gappy + ns(gappy * x, df=2) + kind + C(floor) + cut(gappy, [0])", missing="impute"),
    "empty cell": _poisson("region * town"),
    "aliased number": _poisson("x + shift + total"),
    "all zero": _poisson("x + region", penalty={"alpha": 100, "l1_ratio": 1}),
    "softmax": {"family": "softmax", "formula": "grade ~ ns(age, df=3) * member + region", "penalty": {"alpha": 0.01}},
    "ordinal": {"family": "ordinal", "link": "probit", "formula": "grade ~ bs(age, df=5) + region", "offset": "shift"},
    "two classes": {"family": "softmax", "formula": "left ~ x"},
    "risk": {"family": "bernoulli", "link": "log", "formula": "left ~ x", "exposure": "years"},
    "textbook": _poisson("x + region", solver={"method": "sgd", "learning_rate": 0.001, "epochs": 2}),
    "robust": _poisson("x + region", weights="tries", covariance={"cluster": "zone"}),
}


def _wavy(terms, **more):
    return {"family": "gaussian", "formula": f"wavy ~ {terms}"} | more


TERMS = {
    "smooths": _wavy('s(x) + s(log(age), bs="cr", k=5) + s(shift, bs="cc", k=5) + region'),
    "smooth by": _wavy("region + s(x, by=region, k=5) + s(age, by=shift, k=4)"),
    "thin plate": _wavy("s(rate, zone, k=6)"),
    "thin plate by": _wavy("s(age, zone, k=6, by=town) + town"),
    "tensor smooths": _wavy('te(x, shift, k=c(4, 3)) + ti(age, years, k=4, bs=c("cc", "cr"), by=town)'),
    "tensor of three": _wavy("te(x, shift, age, k=3, by=years)"),
    "thin plate margin": _wavy("te(rate, zone, x, d=c(2, 1), k=c(5, 3)) + s(region, age, bs='sz', k=4)"),
    "random intercepts": _poisson("x + (1 | shop) + (1 | zone)", exposure="years"),
    "nested": _wavy(
        "x + (1 | region/shop) + (1 | member:zone:town) + (1 | cut(age, [10, 30, 50]):kind)", missing="impute"
    ),
    "random slopes": _wavy("x + (x + town | shop) + (0 + region:shift + poly(age, 2) || zone)"),
    "absorbed": _poisson("x | shop + zone"),
    "absorbed cells": _wavy("s(x, k=5) | region:town + cut(age, [40]):zone"),
    "constrained": _wavy(
        "s(age, k=5) + x + shift + region + C(zone)",
        constraints={"age": {"monotone": "increasing"}, "zone": {"monotone": "decreasing"}}
        | {"x": {"max": 0}, "region[north]": {"fixed": 0.1}},
    ),
    "softmax with groups": {"family": "softmax", "formula": "grade ~ s(x, k=4) + (1 | shop)"},
    "ordinal with groups": {"family": "ordinal", "formula": "grade ~ s(x, k=4) + (1 | shop)"},
    "ridge": _wavy("x + region + (1 | shop)", penalty={"alpha": 0.1}),
}
SPECS = FAMILIES | DESIGNS | TERMS


@cache
def training(rows=400, seed=0):
    random = np.random.default_rng(seed)
    x, shift = random.uniform(0.5, 2, rows), random.normal(0, 0.3, rows)
    region, share = random.choice(["north", "south", "east"], rows), random.beta(2 * x, 3)
    gap = random.random(rows) < 0.1
    columns = {
        "x": x,
        "shift": shift,
        "total": x + shift,
        "age": random.integers(18, 80, rows),
        "region": region,
        "town": np.where(region == "east", "small", random.choice(["small", "large"], rows)),
        "zone": random.integers(1, 4, rows),
        "rate": random.choice([0.1, 0.0, -2.5], rows),
        "member": random.random(rows) < 0.5,
        "gappy": np.where(gap, None, random.normal(size=rows)),
        "kind": np.where(gap, None, random.choice(["a", "b"], rows)),
        "floor": np.where(np.roll(gap, 1), None, random.integers(0, 3, rows)),
        "years": random.uniform(0.2, 1, rows),
        "tries": random.integers(15, 30, rows),
        "cost": random.gamma(9, 1 + x),
        "count": random.poisson(random.gamma(5, (1 + x) / 5)),
        "left": np.where(random.random(rows) < 0.15 * x, "yes", "no"),
        "grade": np.digitize(x + random.logistic(size=rows), [0, 1, 2]),
        "share": share,
        "half": (half := (1 - share) * random.beta(3, 3, rows)),
        "rest": 1 - share - half,
    }
    shop = random.integers(0, 12, rows)
    columns["shop"] = np.char.add("shop ", shop.astype(str))
    bumps = (
        np.sin(4 * x) * (1 + np.cos(columns["age"] / 10)) + np.sin(shop) * x + np.cos(6 * shift) + columns["zone"] / 3
    )
    columns["wavy"] = random.normal(20 + bumps, 0.3)
    return {name: values.tolist() for name, values in columns.items()}


@cache
def model(name):
    return fit(training(), **SPECS[name])


_ODD_NUMBERS = [
    None,
    0.0,
    -0.0,
    -1.0,
    0.7,
    1.23,
    2.5,
    -7.0,
    30.0,
    -45.0,
    400.0,
    -3000.0,
    1e6,
    -1e6,
    1e-9,
    np.inf,
    np.nan,
]
_ODD = {float: _ODD_NUMBERS, int: [None, 0, -1, 7, 10, 30, 50, 201, 2_000_000], bool: [None], str: [None, "North", "0"]}


def trial_rows(columns):
    """Ordinary rows; then each odd value of each column in turn; then rows mixed from different ones."""
    data = training(40, 1)
    rows = [{name: data[name][at] for name in columns} for at in range(40)]
    rows.sort(key=lambda row: None in row.values())
    odd = [rows[at] | {name: value} for name in columns for at, value in enumerate(_ODD[type(rows[0][name])])]
    mixed = [row | {name: rows[at + 1][name]} for at, row in enumerate(rows[:20]) for name in columns[:1]]
    return {name: [row[name] for row in rows + odd + mixed] for name in columns}
