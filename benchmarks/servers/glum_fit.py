"""Print glum's warm fit times and deviance for the freMTPL2 model. Usage: glum_fit.py PARQUET_FILE"""

import json
import sys
from time import perf_counter

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor

policies = pd.read_parquet(sys.argv[1])
X = policies[["Area", "VehPower", "VehBrand", "VehGas", "Region"]].astype("category")
X = X.join(policies[["VehAge", "DrivAge", "BonusMalus"]].astype(float)).assign(Density=np.log(policies["Density"]))
y, offset = policies["ClaimNb"].to_numpy(float), np.log(policies["Exposure"].to_numpy())

seconds = []
for _ in range(6):
    began = perf_counter()
    model = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True).fit(X, y, offset=offset)
    seconds.append(perf_counter() - began)
deviance = model.family_instance.deviance(y, model.predict(X, offset=offset))
print(json.dumps({"seconds": seconds[1:], "deviance": float(deviance)}))
