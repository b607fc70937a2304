"""What validation costs: python -m benchmarks.validation DATA

First the share of a fit that goes to the hash, the sample and the threshold's finding. Then the time and the peak
memory of evaluating 6 million rows from a file. Last, how often drift raises an alarm, rightly and wrongly.
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import glm_engine
from benchmarks.fitting.problems import motor
from benchmarks.memory import peak_bytes
from glm_engine.fitting import validating

RUNS = 15
COPIES = 9
SAMPLES = {40: 1000, 400: 200, 10_000: 20, 1_000_000: 1}


def fits(folder, scratch, policies):
    yield "freMTPL2, Poisson", partial(glm_engine.fit, policies, family="poisson", target="y", exposure="e")
    policies.to_parquet(path := scratch / "policies.parquet", row_group_size=2**17)
    yield (
        "The same from a file",
        partial(glm_engine.fit, glm_engine.Files([path]), family="poisson", target="y", exposure="e"),
    )
    claimed = policies.assign(y=policies.y > 0).drop(columns="e")
    yield "freMTPL2, logistic, 5% positive", partial(glm_engine.fit, claimed, family="bernoulli", target="y")
    random = np.random.default_rng(0)
    X = random.normal(size=(1_000_000, 50))
    y = X.sum(axis=1) / 7 > random.logistic(size=len(X))
    yield "Logistic, 1,000,000 × 50", partial(glm_engine.fit, X, y, family="bernoulli")
    houses = (
        pd.read_parquet(folder / "housing.parquet")
        .select_dtypes("number")
        .drop(columns="above_median_price", errors="ignore")
    )
    yield "Housing, gamma", partial(glm_engine.fit, houses, family="gamma", target="price")


def timed(clock, work, seconds):
    def run(*arguments):
        started = clock()
        result = work(*arguments)
        seconds.append(clock() - started)
        return result

    return run


def share_of_fit(name, fit, clock):
    whole, added, stored = [], [], []
    with mock.patch.object(validating, "validated", timed(clock, validating.validated, added)):
        for _ in range(RUNS):
            model = timed(clock, fit, whole)()
            timed(clock, getattr, stored)(model, "histograms")
    whole, added, stored = (1000 * median(seconds) for seconds in (whole, added, stored))
    share = added / (whole - added)
    print(f"{name:34}{whole:7.1f} ms, of which {added:5.2f} ms add {share:5.1%}; histograms {stored:.1f} ms")


def streamed(model, path):
    started = time.perf_counter()
    scores = model.evaluate(glm_engine.Files([path]), by=["Region", "cut(DrivAge, c(25, 45, 65))"])
    return scores, time.perf_counter() - started, peak_bytes()


def alarms(policies):
    """A model of one random half of the policies, and samples of the other half."""
    random = np.random.default_rng(0)
    is_fitted = random.random(len(policies)) < 0.5
    model = glm_engine.fit(policies[is_fitted], family="poisson", target="y", exposure="e")
    others = policies[~is_fitted]
    for rows, count in SAMPLES.items():
        found = np.zeros(3, int)
        for _ in range(count):
            sample = others.take(random.integers(len(others), size=rows))
            found += [model.drift(sample.assign(DrivAge=sample.DrivAge + years))["drifted"] for years in (0, 7, 21)]
        print(f"{count:5,} samples of {rows:9,} rows: alarms as they are, 7 and 21 years older: {found}")


def main(folder, clock="perf_counter"):
    problem = motor(Path(folder))
    policies = problem.X.assign(y=problem.y, e=problem.exposure)
    with tempfile.TemporaryDirectory() as scratch:
        for name, fit in fits(Path(folder), Path(scratch), policies):
            share_of_fit(name, fit, getattr(time, clock))

    model = glm_engine.fit(policies, family="poisson", target="y", exposure="e")
    with tempfile.TemporaryDirectory() as scratch:
        copies = [policies.assign(LogDensity=policies.LogDensity + copy / 100) for copy in range(COPIES)]
        rows = pa.Table.from_pandas(pd.concat(copies), preserve_index=False)
        pq.write_table(rows, path := Path(scratch) / "rows.parquet", row_group_size=2**18)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            scores, seconds, peak = fresh.submit(streamed, model, path).result()
    error = abs(scores["gini"] - model.evaluate(rows)["gini"])
    print(f"Evaluating {scores['rows']:,} rows: {seconds:.1f} s, {peak / 2**20:.0f} MiB; Gini is off by {error:.1e}")
    alarms(policies)


if __name__ == "__main__":
    main(*sys.argv[1:])
