"""Training requests whose reports must all be sound, each with the charts that it calls for."""

import numpy as np

ROWS = 600
MARKUP = "<script>document.title='x'</script>"
HOSTILE = [
    MARKUP,
    "</text></svg><img src=x>",
    r"$\frac{1}{$ & {{7*7}}",
    "東京都千代田区",
    "مرحبا",
    "_a\x00\nb",
    "w" * 5000,
]

_random = np.random.default_rng(0)
_x, _z = _random.uniform(0, 10, ROWS), _random.normal(size=ROWS)
_group = _random.integers(3, size=ROWS)
_eta = 0.25 * _x - 1 + 0.6 * _z + 0.4 * _group
_mean, _chance = np.exp(0.2 * _x), 1 / (1 + np.exp(-_eta))
_years, _trials = _random.uniform(0.2, 2, ROWS), _random.integers(5, 30, ROWS)
_shares = _random.gamma(np.array([_mean, 4 + 0 * _x, np.exp(1 + 0.5 * _z)]))
_line = _x - 5 + 2 * _z
COLUMNS = {
    "x": _x,
    "z": _z,
    "group": np.array(["north", "south", "west"])[_group],
    "kind": _random.choice(["a", "b"], ROWS),
    "years": _years,
    "trials": _trials,
    "real": np.sin(_x) + _z + _group + _random.normal(size=ROWS),
    "count": _random.poisson(_mean * _years),
    "spread": _random.negative_binomial(2, 2 / (2 + _mean)),
    "amount": _random.gamma(4, 250 * _mean),
    "cost": _random.gamma(2 * _random.poisson(_mean / 2), 100),
    "successes": _random.binomial(_trials, _chance),
    "share": _random.beta(10 * _chance + 1, 11 - 10 * _chance),
    "event": np.where(_random.random(ROWS) < _chance, "yes", "no"),
    "side": np.where(_line > 0, 1, -1),
    "apart": _z + 0.3 * np.sign(_line),
    "grade": np.digitize(_eta + _random.logistic(size=ROWS), [-0.5, 1, 2]),
    "species": np.array(["cat", "dog", "fox"])[
        np.argmax(_random.gumbel(size=(3, ROWS)) + np.array([_x - 5, 0 * _x + 1, 3 * _z]), 0)
    ],
    "many": _random.integers(12, size=ROWS),
    "none_in_west": _random.poisson(2 * (_group < 2)),
    "sparse": np.where((_group == 2) | (_z > 0), "p", "q"),
    "twice": 2 * _x,
    "gappy": np.where(_z > 1, None, _x),
    "gappy_group": np.where(_x > 9, None, np.array(["north", "south", "west"])[_group]),
    "huge": 1e100 * _x,
    "stamp": 1.7e9 + _x,
    "constant": np.ones(ROWS),
    "review": np.array([f"w{int(x * 150)} w{int(z * 99)} {'good' * int(z > 0)}" for x, z in zip(_x, _z, strict=True)]),
    "when": np.datetime_as_string(np.datetime64("2022-01-01T00") + (_x * 2000).astype(int), "s"),
    **{f"part{at}": part for at, part in enumerate(_shares / _shares.sum(axis=0))},
}
COLUMNS["by_branch"] = COLUMNS["real"] + np.sin(COLUMNS["many"]) * (1 + _x / 5) + np.cos(3 * COLUMNS["many"])
DATA = {name: values.tolist() for name, values in COLUMNS.items()}

DISTRIBUTION, SHARES, REGIONS = "The fitted distribution", "The fitted shares", "Decision regions"
NUMBERS = ["Actual against expected", "Binned residuals", "Forest plot"]
CLASSES = ["Calibration", "Binned residuals", "ROC curve", "Confusion matrix", "Forest plot"]


def case(family, formula, titles, data=DATA, **fields):
    return {"family": family, "data": data, **({"formula": formula} if formula else {}), **fields}, titles


def _wide():
    x = _random.normal(size=(300, 60))
    return {f"x{at}": column.tolist() for at, column in enumerate(x.T)} | {"y": (3 * x[:, 41] + _z[:300]).tolist()}


def _levels():
    codes = (3000 * _random.random(20_000) ** 3).astype(int)
    return {"zip": [f"{code:05}" for code in codes], "n": _random.poisson(1 + codes % 3).tolist()}


def _hostile():
    labels = np.array(HOSTILE, object)
    return {
        HOSTILE[0]: labels[COLUMNS["grade"] + 3].tolist(),
        HOSTILE[1]: labels[COLUMNS["many"] % 7].tolist(),
        HOSTILE[2] + "w" * 300: DATA["x"],
    }


CASES = {
    "gaussian spline": case("gaussian", "real ~ bs(x, df=6)", [DISTRIBUTION, *NUMBERS, "Loss by iteration"]),
    "gaussian plane": case("gaussian", "real ~ ns(x, df=4) + z", ["The fitted mean of real", *NUMBERS]),
    "gaussian levels": case("gaussian", "real ~ group", [DISTRIBUTION, *NUMBERS]),
    "interactions": case("gaussian", "real ~ x * z + group * kind * x", ["x × z", "x × group × kind"]),
    "poisson": case("poisson", "count ~ x", [DISTRIBUTION, *NUMBERS, "Gains curve"], exposure="years"),
    "offset": case("poisson", "count ~ cut(x, [2, 2.00001, 5])", [DISTRIBUTION], offset="years", weights="trials"),
    "negative binomial": case("negative_binomial", "spread ~ x + I(x^2)", [DISTRIBUTION, *NUMBERS]),
    "gamma": case("gamma", "amount ~ log(x) * group", ["at each level of group", "x × group"], link="inverse"),
    "exponential": case("exponential", "amount ~ x", [DISTRIBUTION, *NUMBERS]),
    "inverse gaussian": case("inverse_gaussian", "amount ~ poly(x, 2)", [DISTRIBUTION, *NUMBERS]),
    "tweedie": case("tweedie", "cost ~ x", [DISTRIBUTION, *NUMBERS]),
    "binomial": case("binomial", "successes ~ x", [DISTRIBUTION, *NUMBERS], trials="trials"),
    "beta": case("beta", "share ~ x", [DISTRIBUTION, *NUMBERS]),
    "bernoulli curve": case("bernoulli", "event ~ x", [SHARES, *CLASSES], link="probit"),
    "bernoulli plane": case("bernoulli", "event ~ x + z", [REGIONS, *CLASSES]),
    "softmax": case("softmax", "species ~ x * z", [REGIONS, *CLASSES, "x × z, for dog"]),
    "many classes": case("softmax", "many ~ x + group", [REGIONS, *CLASSES], penalty={"alpha": 0.01}),
    "ordinal": case("ordinal", "grade ~ x", [SHARES, *CLASSES]),
    "dirichlet": case("dirichlet", None, [SHARES, "Calibration"], target=["part0", "part1", "part2"], features=["x"]),
    "perceptron": case("perceptron", "side ~ x + apart", [REGIONS, "Confusion matrix", "Corrections by epoch"]),
    "perceptron on a line": case("perceptron", "event ~ x", [SHARES, "ROC curve"]),
    "xor": case("perceptron", "y ~ a * b", [REGIONS], {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0, 1, 1, 0]}),
    "lasso": case("gaussian", "y ~ .", ["Cross-validation", "x41"], _wide(), penalty={"alpha": "cv", "l1_ratio": 1}),
    "sgd": case(
        "gaussian", "real ~ z", ["Loss by epoch"], solver={"method": "sgd", "learning_rate": 1e-5, "epochs": 300}
    ),
    "separation": case("bernoulli", "side ~ x + z", [REGIONS, "Separation"]),
    "separated level": case("poisson", "none_in_west ~ group + x + z", ["Separation", *NUMBERS]),
    "aliased": case("gaussian", "real ~ x + twice + constant + group * sparse", ["Redundant columns", *NUMBERS]),
    "imputed": case("gaussian", "real ~ gappy + gappy_group", NUMBERS, missing="impute"),
    "dropped": case("gaussian", "real ~ gappy + C(many)", ["Rows were dropped", *NUMBERS], missing="drop"),
    "odd scales": case("gaussian", "real ~ huge + z:stamp", NUMBERS),
    "intercept only": case("poisson", "count ~ 1", []),
    "saturated": case("gaussian", "y ~ x", ["The fitted mean"], {"x": [1, 2], "y": [3, 5]}),
    "thousands of levels": case("poisson", "n ~ zip", [DISTRIBUTION, *NUMBERS], _levels(), penalty={"alpha": 1e-4}),
    "smooths": case("gaussian", "real ~ s(x, by=group) + group + te(z, years)", ["x × group", "surface of z × years"]),
    "smooth plane": case("poisson", "count ~ s(x, z)", ["The fitted mean of count", "The surface of x × z"]),
    "groups": case(
        "gaussian",
        "by_branch ~ s(x) + (x | many) + (1 | trials) | group:sparse",
        ["Variance components", "Random effect of many", "Random slope of x by many", "Absorbed factor group:sparse"],
    ),
    "only groups": case("poisson", "count ~ 1 | group^sparse", ["Absorbed factor group:sparse"]),
    "groups by class": case("softmax", "species ~ s(x, k=4) + (1 | group)", [REGIONS, "Variance components"]),
    "constrained": case(
        "gaussian", "real ~ s(x) + z", ["Constraints"], constraints={"x": {"monotone": "increasing"}, "z": {"max": 0.5}}
    ),
    "times": case("poisson", "count ~ when + s(hour(when), k=5) + factor(weekday(when))", ["hour(when)", "by when"]),
    "calculated": case(
        "gaussian",
        "log(amount) ~ I(x / years) + I(group == 'west') * pmin(z, 1)",
        ["surface of x × years", "group × z"],
        where="trials > 9",
        weights="sqrt(trials)",
        tests="likelihood",
    ),
    "quasi": case("quasibinomial", "successes / trials ~ x", ["The fitted mean", *NUMBERS], weights="trials"),
    "counted": case("binomial", "cbind(successes, trials - successes) ~ x", [DISTRIBUTION, *NUMBERS]),
    "calculated offset": case("quasipoisson", "count ~ x + offset(log(years))", ["The fitted mean", *NUMBERS]),
    "auto": case("gaussian", "real ~ auto(x, z, group, kind)", ["What auto chose", "Actual and expected by group"]),
    "held out": case("poisson", "count ~ x + z", ["Held out: actual against expected"], holdout={"fraction": 0.3}),
    "words": case("bernoulli", "event ~ words(review) + x", [*CLASSES, "by x"], penalty={"alpha": 0.01}),
    "hostile": case("softmax", None, [REGIONS, *CLASSES], _hostile(), target=HOSTILE[0]),
}
