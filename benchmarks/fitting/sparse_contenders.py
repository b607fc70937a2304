"""How each tool fits sparse columns or raw text, on the terms of `contenders`."""

from functools import partial

import numpy as np

from benchmarks.fitting.sparse_problems import WORD

# LIBLINEAR penalises its intercept, as the coefficient of a column that holds this. At 1 it may miss the objective.
INTERCEPT_SCALING = 10


def ours(problem, tightening=1):
    import glm_engine

    spec = {"family": problem.family}
    if problem.family == "perceptron":
        spec["solver"] = {"learning_rate": 1, "epochs": 5}
    else:
        spec["penalty"] = {"alpha": problem.alpha, "l1_ratio": problem.l1_ratio, "standardize": False}
    rows = {"text" if problem.formula else "X": problem.X, "y": problem.y}

    def read(model):
        return problem.objective(model.predict(rows, include=["eta"]).eta, model.file.coefficients[:, 1:])

    return partial(glm_engine.fit, rows, formula=problem.formula or "y ~ X", **spec), read


def scikit_learn(problem, tightening, **options):
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression, Perceptron
    from sklearn.pipeline import make_pipeline

    if problem.family == "perceptron":
        model = Perceptron(max_iter=5, tol=None, shuffle=False)
    else:
        strength = 1 / (problem.alpha * len(problem.y))
        model = LogisticRegression(
            C=strength, l1_ratio=problem.l1_ratio, tol=1e-4 * tightening, max_iter=10_000, **options
        )
    whole = make_pipeline(CountVectorizer(token_pattern=WORD, dtype=float), model) if problem.formula else model
    return (
        partial(whole.fit, problem.X, problem.y),
        lambda _: problem.objective(whole.decision_function(problem.X), model.coef_),
    )


def skglm(problem, tightening):
    from skglm import SparseLogisticRegression

    model = SparseLogisticRegression(alpha=problem.alpha, tol=1e-4 * tightening, max_iter=200)
    return (
        partial(model.fit, problem.X.tocsc(), problem.y),
        lambda _: problem.objective(problem.X @ np.ravel(model.coef_) + model.intercept_, model.coef_),
    )


_liblinear = partial(scikit_learn, solver="liblinear", intercept_scaling=INTERCEPT_SCALING, random_state=0)

CONTENDERS = {
    "glm-service": ours,
    "LIBLINEAR": _liblinear,
    "LIBLINEAR (plain intercept)": partial(_liblinear, intercept_scaling=1),
    "LIBLINEAR (dual, plain intercept)": partial(_liblinear, dual=True, intercept_scaling=1),
    "scikit-learn": scikit_learn,
    "scikit-learn (lbfgs)": partial(scikit_learn, solver="lbfgs"),
    "scikit-learn (newton-cg)": partial(scikit_learn, solver="newton-cg"),
    "skglm": skglm,
}
