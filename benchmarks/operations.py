"""Time each family, option and input form through the library, small and large: python -m benchmarks.operations

There are no peers here. The table shows whether anything is out of line with its neighbours.
"""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pyarrow as pa

import glm_engine
from benchmarks.timing import best_time

RESULTS = Path(__file__).resolve().parent / "results" / "operations.json"
SIZES = (1000, 300_000)
NUMBERS = [f"x{at}" for at in range(8)]
FEATURES = [*NUMBERS, "region", "brand"]
TARGETS = {
    **dict.fromkeys(["gaussian", "gamma", "exponential", "inverse_gaussian"], "amount"),
    **dict.fromkeys(["bernoulli", "perceptron"], "churned"),
    **dict.fromkeys(["poisson", "negative_binomial"], "claims"),
    **dict.fromkeys(["binomial", "softmax", "ordinal"], "grade"),
    "tweedie": "paid",
    "beta": "share",
    "dirichlet": ["share", "rest"],
}
OPTIONS = {
    "bernoulli, probit": ("bernoulli", {"link": "probit"}),
    "bernoulli, firth": ("bernoulli", {"firth": True}),
    "bernoulli, sgd": ("bernoulli", {"solver": {"method": "sgd"}}),
    "bernoulli, gd": ("bernoulli", {"solver": {"method": "gd"}}),
    "bernoulli, textbook sgd, 5 epochs": (
        "bernoulli",
        {"solver": {"method": "sgd", "learning_rate": 0.01, "epochs": 5}},
    ),
    "poisson, identity link": ("poisson", {"link": "identity"}),
    "poisson, robust": ("poisson", {"covariance": "robust"}),
    "poisson, clustered": ("poisson", {"covariance": {"cluster": "customer"}}),
    "poisson, ridge by cv": ("poisson", {"penalty": {"alpha": "cv"}}),
    "poisson, separated level": ("poisson", {"features": [*FEATURES, "dormant"]}),
    "poisson, aliased column": ("poisson", {"features": [*FEATURES, "total"]}),
    "poisson, 2,000 levels": ("poisson", {"features": [*FEATURES, "postcode"], "penalty": {"alpha": 0.01}}),
    "softmax, lasso": ("softmax", {"penalty": {"alpha": 0.001, "l1_ratio": 1}}),
    "tweedie, power estimated": ("tweedie", {"power": "estimate"}),
}


def policies(rows):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, len(NUMBERS))), columns=NUMBERS)
    eta = table.sum(axis=1).to_numpy() / 6
    claims, share = random.negative_binomial(3, 3 / (3 + np.exp(eta))), random.beta(5 * np.exp(eta), 5)
    amount = random.gamma(3, np.exp(eta))
    return table.assign(
        region=random.choice([f"R{at}" for at in range(20)], rows),
        brand=random.choice(list("ABCDE"), rows),
        postcode=random.integers(2000, size=rows).astype(str),
        customer=random.integers(rows // 5, size=rows),
        dormant=np.where((claims == 0) & (random.random(rows) < 0.05), "yes", "no"),
        total=table.x0 + table.x1,
        churned=eta > random.logistic(size=rows),
        grade=np.digitize(eta + random.logistic(size=rows), [-1, 0, 1]),
        trials=3,
        claims=claims,
        amount=amount,
        paid=random.gamma(2 * claims + 1e-300) * (claims > 0),
        share=share,
        rest=1 - share,
    )


def fitting(data, family, **more):
    trials = {"trials": "trials"} if family == "binomial" else {}
    return partial(
        glm_engine.fit, data, **{"family": family, "target": TARGETS[family], "features": FEATURES} | trials | more
    )


def operations(table):
    for family in TARGETS:
        yield f"fit {family}", fitting(table, family)
    for name, (family, more) in OPTIONS.items():
        yield f"fit {name}", fitting(table, family, **more)
    splines = "claims ~ bs(x0, df=6) + ns(x1, df=4) + poly(x2, 3) + region * brand + x3:brand"
    yield "fit poisson, splines and interactions", partial(glm_engine.fit, table, family="poisson", formula=splines)
    used = table[[*FEATURES, "claims"]]
    forms = {"Arrow": pa.table(used), "polars": polars.from_pandas(used), "lists": used.to_dict("list")}
    for name, data in (forms | {"row objects": used.to_dict("records")}).items():
        yield f"fit poisson from {name}", fitting(data, "poisson")
    for family in ("poisson", "tweedie", "softmax"):
        model = fitting(table, family)()
        yield f"predict {family}", partial(model.predict, table)
        yield f"predict {family}, interval", partial(model.predict, table, include=["interval"])
        yield f"predict {family}, contributions", partial(model.predict, table, include=["contributions"])
        if family != "softmax":
            yield f"predict {family}, 2 quantiles", partial(model.predict, table, quantiles=[0.5, 0.95])
        yield f"evaluate {family}", partial(model.evaluate, table)
        yield f"update {family}", partial(glm_engine.update, model, table)


def main(*wanted):
    results = {}
    for rows in SIZES:
        for name, operation in operations(policies(rows)):
            if all(word in name for word in wanted):
                milliseconds = 1000 * best_time(operation, budget=0.5)[0]
                results.setdefault(name, {})[rows] = milliseconds
                print(f"{name:45}{rows:9,} rows{milliseconds:10.1f} ms", flush=True)
    if not wanted:
        RESULTS.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
