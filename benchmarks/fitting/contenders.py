"""How each tool fits a problem with plain columns.

A contender prepares its best form of the input, outside the timer. It returns the fit to time, and a function that
reads the answer off the fitted model: here, the objective. `tightening` multiplies a peer's default tolerance. We
always run with our defaults.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.fitting.r import in_r


def one_hot(problem, X):
    """Sparse where there are factors. Only a penalised fit keeps every level."""
    if isinstance(X, np.ndarray) or not len(X.select_dtypes("category").columns):
        return np.ascontiguousarray(X)
    factors = X.select_dtypes("category")
    dummies = pd.get_dummies(factors, drop_first=not problem.alpha, sparse=True, dtype=float).sparse.to_coo()
    return sparse.hstack([dummies, X.drop(columns=factors.columns).to_numpy()], "csr")


def as_rate(problem):
    """A Poisson model with an exposure, for tools that take only weights; and what that does to alpha."""
    if problem.exposure is None:
        return problem.y, problem.weights, problem.alpha
    return problem.y / problem.exposure, problem.exposure, problem.alpha / problem.exposure.mean()


def _roles(problem):
    return {name: getattr(problem, name) for name in ("weights", "exposure") if getattr(problem, name) is not None}


def _our_rows(problem):
    return problem.X if isinstance(problem.X, np.ndarray) else problem.X.assign(y=problem.y, **_roles(problem))


def ours(problem, tightening=1):
    import glm_engine

    spec = {"family": problem.family}
    if problem.alpha:
        spec["penalty"] = {"alpha": problem.alpha, "l1_ratio": problem.l1_ratio, "standardize": problem.alpha == "cv"}
    if problem.family == "perceptron":
        spec["solver"] = {"learning_rate": 1, "epochs": 5}
    if isinstance(problem.X, np.ndarray):
        fit = partial(glm_engine.fit, problem.X, problem.y, **spec)
    else:
        roles = {name: name for name in _roles(problem)}
        fit = partial(glm_engine.fit, _our_rows(problem), formula=problem.formula or "y ~ .", **roles, **spec)

    def read(model):
        judged = problem.judged
        eta = model.predict(_our_rows(judged), include=["eta"]).eta
        slopes = [row.estimate for row in model.summary.coefficients if row.name != "(intercept)"]
        shape = next(iter(model.summary.parameters.values()), None)
        return judged.objective(eta if judged.exposure is None else eta - judged.offset, slopes, shape)

    return fit, read


def glum(problem, tightening):
    import glum
    import tabmat

    names = {"gaussian": "normal", "bernoulli": "binomial", "tweedie": glum.TweedieDistribution(1.5)}
    options = {"family": names.get(problem.family, problem.family), "l1_ratio": problem.l1_ratio}
    options["gradient_tol"] = 1e-4 * tightening

    def matrix(X):
        if isinstance(X, np.ndarray):
            return X
        return tabmat.from_pandas(X, drop_first=not problem.alpha, sparse_threshold=0, cat_threshold=2)

    if problem.alpha == "cv":
        model = glum.GeneralizedLinearRegressorCV(
            cv=5, n_alphas=30, min_alpha_ratio=1e-4, scale_predictors=True, **options
        )
    else:
        model = glum.GeneralizedLinearRegressor(alpha=problem.alpha, **options)
    fit = partial(model.fit, matrix(problem.X), problem.y, sample_weight=problem.weights, offset=problem.offset)
    judged = problem.judged
    return fit, lambda model: judged.objective(model.linear_predictor(matrix(judged.X)), model.coef_)


def scikit_learn(problem, tightening, solver=None):
    from sklearn import linear_model

    X, (y, weights, alpha) = one_hot(problem, problem.X), as_rate(problem)
    options = {"solver": solver, "tol": 1e-4 * tightening, "max_iter": 1000}
    if problem.family == "perceptron":
        model = linear_model.Perceptron(max_iter=5, tol=None, shuffle=False)
    elif problem.family == "gaussian":
        model = linear_model.Ridge(alpha * len(y), **options)
    elif problem.family in ("bernoulli", "softmax"):
        model = linear_model.LogisticRegression(C=np.inf, **options)
    else:
        power = {"poisson": 1, "tweedie": 1.5, "gamma": 2}[problem.family]
        model = linear_model.TweedieRegressor(power=power, alpha=alpha, link="log", **options)
    fit = partial(model.fit, X, y, sample_weight=weights)
    return fit, lambda model: problem.objective(np.squeeze(X @ model.coef_.T + model.intercept_), model.coef_)


def skglm(problem, tightening):
    from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

    X = one_hot(problem, problem.X)
    X, y = X.tocsc() if sparse.issparse(X) else np.asfortranarray(X), problem.y
    datafit = datafits.Quadratic if problem.family == "gaussian" else datafits.Gamma
    solver = (solvers.AndersonCD if problem.family == "gaussian" else solvers.ProxNewton)(tol=1e-4 * tightening)
    model = GeneralizedLinearEstimator(datafit(), penalties.L1_plus_L2(problem.alpha, 0.0), solver)
    fit = partial(model.fit, X, y)
    return fit, lambda model: problem.objective(X @ model.coef_.ravel() + model.intercept_, model.coef_)


def skglm_logistic(problem, tightening):
    """With no penalty its L-BFGS is far faster than its proximal Newton, but needs a column for the intercept."""
    from skglm import datafits, penalties, solvers

    X, signs = np.column_stack([np.ones(len(problem.y)), problem.X]), 2 * problem.y - 1
    solver = solvers.LBFGS(max_iter=1000, tol=1e-4 * tightening)
    fit = partial(solver.solve, X, signs, datafits.Logistic(), penalties.L2(0.0))
    return fit, lambda solution: problem.objective(X @ solution[0])


def rustystats(problem, tightening):
    import polars
    import rustystats

    X = pd.DataFrame(problem.X).rename(columns="x_{}".format)
    factors = X.select_dtypes("category").columns
    terms = {name: {"type": "categorical" if name in factors else "linear"} for name in X}
    table = X.astype(dict.fromkeys(factors, str)).astype(dict.fromkeys(factors, "category")).assign(y=problem.y)
    family = {"bernoulli": "binomial", "negative_binomial": "negbinomial"}.get(problem.family, problem.family)
    options = {"theta": "estimate"} if family == "negbinomial" else {"exposure": problem.exposure}
    table = polars.from_pandas(table)

    def read(model):
        eta = np.asarray(model.linear_predictor)
        eta = eta if problem.exposure is None else eta - problem.offset
        return problem.objective(eta, shape=getattr(model, "theta", None))

    return lambda: rustystats.glm_dict("y", terms, table, family=family, **options).fit(tol=1e-8 * tightening), read


def statsmodels(problem, tightening, method):
    from statsmodels.discrete.discrete_model import NegativeBinomial
    from statsmodels.miscmodels.ordinal_model import OrderedModel
    from statsmodels.othermod.betareg import BetaModel

    X = problem.X if problem.family == "ordinal" else np.column_stack([np.ones(len(problem.y)), problem.X])
    build = {"beta": BetaModel, "ordinal": partial(OrderedModel, distr="logit"), "negative_binomial": NegativeBinomial}

    def read(result):
        slopes, rest = np.split(result.params, [X.shape[1]])
        shapes = {
            "beta": np.exp(rest),
            "negative_binomial": 1 / rest,
            "ordinal": np.cumsum([rest[0], *np.exp(rest[1:])]),
        }
        return problem.objective(X @ slopes, shape=shapes[problem.family])

    tolerance = {"gtol": 1e-5 * tightening} if method == "bfgs" else {"tol": 1e-8 * tightening}
    return lambda: build[problem.family](problem.y, X).fit(method=method, maxiter=500, disp=False, **tolerance), read


def _as_arrays(X, prefix=""):
    parts = (
        dict(zip(("rows", "columns", "values"), sparse.find(X), strict=True)) if sparse.issparse(X) else {"values": X}
    )
    return {prefix + name: values for name, values in (parts | {"shape": X.shape}).items()}


def r_function(problem, tightening, name):
    arrays = {"y": problem.y, "weights": problem.weights, "offset": problem.offset}
    arrays |= _as_arrays(one_hot(problem, problem.X))
    if problem.alpha == "cv":
        name = f"cv_{name}"
        arrays |= _as_arrays(one_hot(problem, problem.held_out.X), "held_out_")
    options = {"family": problem.family, "alpha": problem.alpha, "l1_ratio": problem.l1_ratio, "tightening": tightening}
    fit, results = in_r(name, arrays, options)

    def read(_):
        found, judged = results(), problem.judged
        eta = np.squeeze(found["eta"].reshape(len(judged.y), -1))
        return judged.objective(eta, found.get("coefficients", ()), found.get("shape"))

    return fit, read


CONTENDERS = {
    "glm-service": ours,
    "glum": glum,
    "scikit-learn": scikit_learn,
    "scikit-learn (lbfgs)": partial(scikit_learn, solver="lbfgs"),
    "scikit-learn (newton-cholesky)": partial(scikit_learn, solver="newton-cholesky"),
    "scikit-learn (cholesky)": partial(scikit_learn, solver="cholesky"),
    "scikit-learn (lsqr)": partial(scikit_learn, solver="lsqr"),
    "scikit-learn (sparse_cg)": partial(scikit_learn, solver="sparse_cg"),
    "skglm": skglm,
    "skglm (lbfgs)": skglm_logistic,
    "rustystats": rustystats,
    "statsmodels (newton)": partial(statsmodels, method="newton"),
    "statsmodels (bfgs)": partial(statsmodels, method="bfgs"),
    "glmnet": partial(r_function, name="glmnet"),
    "polr": partial(r_function, name="polr"),
    "glm.nb": partial(r_function, name="glm_nb"),
}
