"""How each tool fits a problem with terms. A contender is a function of the kind that contenders.py describes.

The answer is the held-out deviance where there are smooths; otherwise the random effects' standard deviations, or the
coefficients followed by their standard errors.
"""

import os
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.fitting.r import in_r


def ours(problem, tightening=1):
    import glm_engine

    spec = {"family": problem.family, "formula": problem.formula}
    if "exposure" in problem.table:
        spec["exposure"] = "exposure"
    if problem.cluster:
        spec["covariance"] = {"cluster": problem.cluster}

    def read(model):
        if problem.smooths:
            return problem.held_out_deviance(model.predict(problem.held_out).mean)
        if problem.random:
            std_devs = {effect.group: effect.std_dev for effect in model.summary.random_effects}
            return [std_devs[group] for group in problem.random]
        rows = [row for row in model.summary.coefficients if row.name in problem.fixed]
        return [row.estimate for row in rows] + [row.std_error for row in rows]

    return partial(glm_engine.fit, problem.table, **spec), read


def _coded(table):
    """Each factor as its integer codes."""
    return table.assign(**{name: table[name].cat.codes.astype(np.int64) for name in table.select_dtypes("category")})


def _in_r(peer, problem, table, formula, rscript="Rscript", **options):
    if "exposure" in table:
        formula += " + offset(log(exposure))"
    options |= {"formula": formula, "family": problem.family, "factors": list(table.select_dtypes("category"))}
    return in_r(peer, dict(_coded(table).items()), options, rscript)


def bam(problem, tightening, threads):
    random = [f's({group}, bs="re")' for group in problem.random]
    formula = "y ~ " + " + ".join([*problem.fixed, *problem.smooths, *random])
    table = pd.concat([problem.table.assign(held_out=0), problem.held_out.assign(held_out=1)], ignore_index=True)
    fit, results = _in_r("bam", problem, table, formula, threads=threads, tightening=tightening)
    return fit, lambda _: problem.held_out_deviance(results()["mean"])


def lme4(problem, tightening):
    fit, results = _in_r("lme4", problem, problem.table, problem.formula, groups=problem.random, tightening=tightening)
    return fit, lambda _: results()["answer"].tolist()


def fixest(problem, tightening):
    rscript = os.environ.get("FIXEST_RSCRIPT", "Rscript")
    options = {"cluster": problem.cluster, "tightening": tightening}
    fit, results = _in_r("fixest", problem, problem.table, problem.formula, rscript, **options)
    return fit, lambda _: results()["answer"].tolist()


def gpboost(problem, tightening, method="default"):
    import gpboost

    table = problem.table
    columns = pd.get_dummies(table[list(problem.fixed)], drop_first=True, dtype=float)
    X = np.column_stack([np.ones(len(table)), columns])
    groups, y = _coded(table)[list(problem.random)].to_numpy(), table.y.to_numpy()
    offset = np.log(table.exposure.to_numpy()) if "exposure" in table else None

    def fit():
        model = gpboost.GPModel(group_data=groups, likelihood=problem.family, matrix_inversion_method=method)
        model.fit(y, X, params={"delta_rel_conv": 1e-6 * tightening}, offset=offset)
        return model

    def read(model):
        """For the Gaussian, the residual variance comes first."""
        variances = np.asarray(model.get_cov_pars()).ravel()
        return np.sqrt(variances[-len(problem.random) :]).tolist()

    return fit, read


def pyfixest(problem, tightening):
    import pyfixest

    estimate = pyfixest.feols if problem.family == "gaussian" else pyfixest.fepois
    options = {"vcov": {"CRV1": problem.cluster}, "copy_data": False, "store_data": False, "lean": True}
    options["demeaner"] = pyfixest.MapDemeaner(fixef_tol=1e-6 * tightening)
    options["ssc"] = pyfixest.ssc(k_adj=False)
    fit = partial(estimate, problem.formula, _coded(problem.table), **options)
    return fit, lambda model: [*model.coef(), *model.se()]


CONTENDERS = {
    "glm-service": ours,
    "bam (1 thread)": partial(bam, threads=1),
    "bam (2 threads)": partial(bam, threads=2),
    "lmer": lme4,
    "glmer": lme4,
    "GPBoost": gpboost,
    "GPBoost (iterative)": partial(gpboost, method="iterative"),
    "GPBoost (cholesky)": partial(gpboost, method="cholesky"),
    "fixest": fixest,
    "pyfixest": pyfixest,
}
