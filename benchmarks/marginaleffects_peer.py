"""marginaleffects' side of after_the_fit.py. It runs in an environment of its own, and prints JSON."""

import json
import sys
from importlib.metadata import version

import marginaleffects
import numpy as np  # noqa: F401  The formula uses it.
import pandas as pd
import statsmodels.formula.api as smf
from timing import best_time

path, rows, formula = sys.argv[1:]
policies = pd.read_parquet(path, columns=["ClaimNb", "Area", "VehGas", "VehAge", "DrivAge", "BonusMalus", "Density"])
policies = policies[: int(rows)].astype({"Area": "category", "VehGas": "category"})
policies = policies.astype(dict.fromkeys(["VehAge", "DrivAge", "BonusMalus", "Density"], float))
policies["claimed"] = (policies["ClaimNb"] > 0) * 1
model = smf.logit(formula.replace("log(", "np.log("), policies).fit(disp=0)

seconds = {}
for name, with_jax in (("differences", False), ("JAX", True)):
    marginaleffects.autodiff(with_jax)
    seconds[name], found = best_time(lambda: marginaleffects.avg_slopes(model), budget=10)
margins = {
    f"{row['term']} {row['contrast'].replace('dY/dX', 'slope')}": (row["estimate"], row["std_error"])
    for row in found.to_dicts()
}
json.dump({"version": version("marginaleffects"), "seconds": seconds, "margins": margins}, sys.stdout)
