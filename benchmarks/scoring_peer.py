"""Score Parquet files with pandas and glum, and print the seconds. Usage: scoring_peer.py TRAINING FOLDER OUTPUT

It reads only the columns that it needs, with text as categoricals, and has its model loaded already.
"""

import json
import sys
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor

TEXT = ["Area", "VehBrand", "VehGas", "Region"]
NUMBERS = ["VehAge", "DrivAge", "BonusMalus"]


def read(path, *more):
    columns = [*TEXT, *NUMBERS, "VehPower", "Density", "Exposure", *more]
    return pd.read_parquet(path, columns=columns, read_dictionary=TEXT)


def features(rows):
    return rows[TEXT + NUMBERS].assign(VehPower=rows.VehPower.astype("category"), Density=np.log(rows.Density))


training, folder, output = map(Path, sys.argv[1:])
rows = read(training, "ClaimNb")
model = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True, gradient_tol=1e-8)
model.fit(features(rows), rows.ClaimNb, offset=np.log(rows.Exposure))

seconds = []
for _ in range(3):
    began = perf_counter()
    for path in sorted(folder.iterdir()):
        rows = read(path, "policy")
        mean = model.predict(features(rows), offset=np.log(rows.Exposure))
        pd.DataFrame({"policy": rows.policy, "mean": mean}).to_parquet(output / path.name, index=False)
    seconds.append(perf_counter() - began)
print(json.dumps(min(seconds)))
