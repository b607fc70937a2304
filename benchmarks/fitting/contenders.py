"""How each tool fits a problem.

A contender prepares its best form of the input, outside the timer. It returns the fit to time, and a function that
reads the arguments of `Problem.objective` off the fitted model. It returns None if it cannot solve the problem.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

PLAIN_GLMS = ("gaussian", "poisson", "tweedie", "gamma", "bernoulli")


def one_hot(problem):
    """Sparse where there are factors. Only a penalised fit keeps every level."""
    if isinstance(problem.X, np.ndarray) or not len(problem.X.select_dtypes("category").columns):
        return np.ascontiguousarray(problem.X)
    factors = problem.X.select_dtypes("category")
    dummies = pd.get_dummies(factors, drop_first=not problem.alpha, sparse=True, dtype=float).sparse.to_coo()
    return sparse.hstack([dummies, problem.X.drop(columns=factors.columns).to_numpy()], "csr")


def as_rate(problem):
    """A Poisson model with an exposure, for tools that take only weights; and what that does to alpha."""
    if problem.exposure is None:
        return problem.y, problem.weights, problem.alpha
    return problem.y / problem.exposure, problem.exposure, problem.alpha / problem.exposure.mean()


def ours(problem):
    import glm_engine

    spec = {"family": problem.family}
    if problem.alpha:
        spec["penalty"] = {"alpha": problem.alpha, "l1_ratio": problem.l1_ratio, "standardize": problem.alpha == "cv"}
    if problem.family == "perceptron":
        spec["solver"] = {"learning_rate": 1, "epochs": 5}
    if isinstance(problem.X, np.ndarray):
        data, fit = problem.X, partial(glm_engine.fit, problem.X, problem.y, **spec)
    else:
        roles = {name: getattr(problem, name) for name in ("weights", "exposure") if getattr(problem, name) is not None}
        data = problem.X.assign(y=problem.y, **roles)
        fit = partial(
            glm_engine.fit, data, formula=problem.formula or "y ~ .", **{name: name for name in roles}, **spec
        )

    def read(model):
        eta = model.predict(data, include=["eta"]).eta
        slopes = [row.estimate for row in model.summary.coefficients if row.name != "(intercept)"]
        shape = next(iter(model.summary.parameters.values()), None)
        return eta if problem.exposure is None else eta - problem.offset, slopes, shape

    return fit, read


def glum(problem):
    if problem.family not in PLAIN_GLMS:
        return None
    import glum
    import tabmat

    names = {"gaussian": "normal", "bernoulli": "binomial", "tweedie": glum.TweedieDistribution(1.5)}
    options = {"family": names.get(problem.family, problem.family), "l1_ratio": problem.l1_ratio}
    X = problem.X
    if isinstance(X, pd.DataFrame):
        X = tabmat.from_pandas(X, drop_first=not problem.alpha, sparse_threshold=0, cat_threshold=2)
    if problem.alpha == "cv":
        model = glum.GeneralizedLinearRegressorCV(
            cv=5, n_alphas=30, min_alpha_ratio=1e-4, scale_predictors=True, **options
        )
    else:
        model = glum.GeneralizedLinearRegressor(alpha=problem.alpha, **options)
    fit = partial(model.fit, X, problem.y, sample_weight=problem.weights, offset=problem.offset)
    return fit, lambda model: (model.linear_predictor(X), model.coef_)


def scikit_learn(problem, solver, tol=1e-4):
    from sklearn import linear_model

    if problem.l1_ratio or problem.family not in (*PLAIN_GLMS, "softmax", "perceptron"):
        return None
    X, (y, weights, alpha) = one_hot(problem), as_rate(problem)
    options = {"solver": solver, "tol": tol, "max_iter": 1000}
    if problem.family == "perceptron":
        model = linear_model.Perceptron(max_iter=5, tol=None, shuffle=False)
    elif problem.family == "gaussian":
        model = linear_model.Ridge(alpha * len(y), solver="lsqr" if solver == "lbfgs" else "sparse_cg", tol=tol)
    elif problem.family in ("bernoulli", "softmax"):
        model = linear_model.LogisticRegression(C=np.inf, **options)
    else:
        power = {"poisson": 1, "tweedie": 1.5, "gamma": 2}[problem.family]
        model = linear_model.TweedieRegressor(power=power, alpha=alpha, link="log", **options)
    fit = partial(model.fit, X, y, sample_weight=weights)
    return fit, lambda model: (np.squeeze(X @ model.coef_.T + model.intercept_), model.coef_)


def skglm(problem):
    """Its Poisson loss takes neither weights nor an offset, which rules out the motor problems."""
    if problem.family not in ("gaussian", "bernoulli", "gamma"):
        return None
    from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

    X = one_hot(problem)
    X, y = X.tocsc() if sparse.issparse(X) else np.asfortranarray(X), problem.y
    datafit = {"gaussian": datafits.Quadratic, "bernoulli": datafits.Logistic, "gamma": datafits.Gamma}[problem.family]
    solver = (solvers.AndersonCD if problem.family == "gaussian" else solvers.ProxNewton)(fit_intercept=True)
    model = GeneralizedLinearEstimator(datafit(), penalties.L1_plus_L2(problem.alpha, 0.0), solver)
    return partial(model.fit, X, y), lambda model: (X @ model.coef_.ravel() + model.intercept_, model.coef_)


def rustystats(problem):
    """It always drops a factor's first level, so its penalised problems are not the same ones."""
    if problem.alpha or problem.family not in (*PLAIN_GLMS, "negative_binomial"):
        return None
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
        return eta if problem.exposure is None else eta - problem.offset, (), getattr(model, "theta", None)

    return lambda: rustystats.glm_dict("y", terms, table, family=family, **options).fit(), read


def statsmodels(problem, method):
    if problem.family not in ("beta", "ordinal", "negative_binomial"):
        return None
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
        return X @ slopes, (), shapes[problem.family]

    return lambda: build[problem.family](problem.y, X).fit(method=method, maxiter=500, disp=False), read


CONTENDERS = {
    "glm-service": ours,
    "glum": glum,
    "scikit-learn (lbfgs)": partial(scikit_learn, solver="lbfgs"),
    "scikit-learn (lbfgs, tol 1e-6)": partial(scikit_learn, solver="lbfgs", tol=1e-6),
    "scikit-learn (newton-cholesky)": partial(scikit_learn, solver="newton-cholesky"),
    "skglm": skglm,
    "rustystats": rustystats,
    "statsmodels (newton)": partial(statsmodels, method="newton"),
    "statsmodels (bfgs)": partial(statsmodels, method="bfgs"),
}
