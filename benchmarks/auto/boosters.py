"""One booster on one split. This runs as a script in the boosters' own environment."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

TREE_SIZES = (7, 31, 127)


def lightgbm(family, X, y, exposure, threads):
    """The best of three tree sizes, each stopped early on a fifth of the rows, and then fitted to all of them."""
    import lightgbm as lgb

    objective = {"gaussian": "l2", "bernoulli": "binary", "softmax": "multiclass"}.get(family, family)
    fixed = {"objective": objective, "learning_rate": 0.05, "num_threads": threads, "verbose": -1, "seed": 0}
    fixed |= {"num_class": int(y.max()) + 1} if family == "softmax" else {}
    whole = lgb.Dataset(X, y if exposure is None else y / exposure, weight=exposure, params=fixed, free_raw_data=False)
    is_checked = np.random.default_rng(0).random(len(y)) < 0.2
    fitted, checked = (whole.subset(np.flatnonzero(rows).tolist()) for rows in (~is_checked, is_checked))

    def trial(leaves):
        stop = lgb.early_stopping(50, verbose=False)
        model = lgb.train(fixed | {"num_leaves": leaves}, fitted, 5000, [checked], callbacks=[stop])
        return *model.best_score["valid_0"].values(), leaves, model.best_iteration

    _, leaves, trees = min(map(trial, TREE_SIZES))
    return lgb.train(fixed | {"num_leaves": leaves}, whole, trees).predict


def ebm(family, X, y, exposure, threads):
    """With two outer bags in place of fourteen."""
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    if family in ("bernoulli", "softmax"):
        return ExplainableBoostingClassifier(outer_bags=2, n_jobs=threads).fit(X, y).predict_proba
    objective = "rmse" if family == "gaussian" else f"{family}_deviance"
    model = ExplainableBoostingRegressor(objective=objective, outer_bags=2, n_jobs=threads)
    return model.fit(X, y if exposure is None else y / exposure, sample_weight=exposure).predict


def t_boost(family, X, y, exposure, threads):
    """With its defaults."""
    import polars as pl
    from t_boost import TBoostClassifier, TBoostRegressor

    if family in ("bernoulli", "softmax"):
        predict = TBoostClassifier(n_jobs=threads).fit(pl.from_pandas(X), y).predict_proba
    else:
        model = TBoostRegressor(objective="squared_error" if family == "gaussian" else family, n_jobs=threads)
        predict = model.fit(pl.from_pandas(X), y, exposure=exposure).predict
    return lambda rows: predict(pl.from_pandas(rows))


BOOSTERS = {"LightGBM": (lightgbm, "lightgbm"), "EBM": (ebm, "interpret.glassbox"), "t-boost": (t_boost, "t_boost")}


def main(folder):
    job = json.loads((folder / "job.json").read_text())
    fit, module = BOOSTERS[job["contender"]]
    __import__(module)  # Outside the timing.
    for at in range(job["splits"]):
        train, test = (pd.read_parquet(folder / f"{part}{at}.parquet") for part in ("train", "test"))
        for name in train.select_dtypes(exclude=["number", "bool"]):
            train[name] = train[name].astype("category")
            test[name] = test[name].where(test[name].isin(train[name].cat.categories)).astype(train[name].dtype)
        y, exposure = train.pop(job["target"]).to_numpy(), job["exposure"] and train.pop(job["exposure"]).to_numpy()
        start = time.perf_counter()
        predict = fit(job["family"], train, y, exposure, job["threads"])
        seconds = time.perf_counter() - start
        mean = np.asarray(predict(test[train.columns]), float)
        mean = mean if exposure is None else mean * test[job["exposure"]].to_numpy()
        np.savez(folder / f"found{at}.npz", mean=mean, seconds=seconds)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
