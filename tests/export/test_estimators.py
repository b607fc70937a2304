import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from glm_engine import InputError, fit
from glm_engine.sklearn import GLMClassifier, GLMRegressor
from tests.export import samples


@pytest.fixture
def frame():
    return pd.DataFrame(samples.training()).astype({"region": "category", "zone": "category"})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        GLMRegressor(),
        GLMRegressor("poisson"),
        GLMRegressor("gamma", alpha=0.01, l1_ratio=0.5, missing="impute"),
        GLMClassifier(),
        GLMClassifier(alpha=0.01),
        GLMClassifier("bernoulli", link="probit", alpha=0.01),
    ],
    ids=repr,
)
def test_scikit_learns_own_checks(estimator):
    results = check_estimator(estimator)
    assert len(results) > 50
    # That one runs only where the variable SCIPY_ARRAY_API was set before SciPy was imported.
    assert {result["check_name"] for result in results if result["status"] != "passed"} <= {"check_array_api_input"}


def test_coefficients_are_scikit_learns(frame):
    X, weight = frame[["x", "shift"]].to_numpy(), frame["years"]
    for ours, theirs, y in [
        (GLMRegressor("poisson", alpha=0.1, standardize=False), PoissonRegressor(alpha=0.1), frame["count"]),
        (GLMClassifier(), LogisticRegression(C=np.inf), frame["left"]),
    ]:
        ours.fit(X, y, weight)
        theirs.set_params(tol=1e-12).fit(X, y, weight)
        np.testing.assert_allclose(ours.coef_, theirs.coef_, rtol=1e-5, strict=True)
        np.testing.assert_allclose(ours.intercept_, theirs.intercept_, rtol=1e-5)


def test_a_frame_keeps_its_categories_and_exposure(frame):
    X = frame[["x", "region", "zone", "town", "years"]]
    estimator = GLMRegressor("poisson", exposure="years").fit(X, frame["count"])
    direct = fit(frame, family="poisson", formula="count ~ x + region + C(zone) + town", exposure="years")
    assert estimator.coef_names_.tolist() == [row.name for row in direct.summary.coefficients[1:]]
    assert estimator.coef_ == pytest.approx([row.estimate for row in direct.summary.coefficients[1:]])
    assert pickle.loads(pickle.dumps(estimator)).predict(X) == pytest.approx(direct.predict(frame).mean)


def test_a_formula_on_polars_with_columns_named_like_ours(frame):
    data = samples.training()
    X = pl.DataFrame({"y": data["x"], "sample_weight": data["age"], "region": data["region"]})
    estimator = GLMRegressor("gamma", formula="log(y) * region + ns(sample_weight, df=2)")
    direct = fit(frame, family="gamma", formula="cost ~ log(x) * region + ns(age, df=2)", weights="years")
    assert estimator.fit(X, data["cost"], data["years"]).predict(X) == pytest.approx(direct.predict(frame).mean)


def test_grid_search_over_a_pipeline(frame):
    scale = make_column_transformer((StandardScaler(), ["x"]), remainder="passthrough").set_output(transform="pandas")
    X, grid = frame[["x", "region", "member"]], {"glmclassifier__alpha": np.array([1e-3, 1e3])}
    search = GridSearchCV(
        make_pipeline(scale, GLMClassifier()), grid, scoring="neg_log_loss", cv=3, error_score="raise"
    )
    search.fit(X, pd.qcut(frame["total"], 4, labels=list("abcd")))
    assert search.best_params_ == {"glmclassifier__alpha": 1e-3}
    assert search.predict_proba(X).shape == (400, 4)


def test_cloning_keeps_the_parameters_and_not_the_fit(frame):
    estimator = GLMRegressor("tweedie", power=1.3, solver={"max_iter": 50}).fit(frame[["x"]], frame["count"])
    assert clone(estimator).get_params() == estimator.get_params()
    assert not hasattr(clone(estimator), "model_")


def test_an_unseen_level_warns_or_is_refused(frame):
    X, new = frame[["region"]], pd.DataFrame({"region": ["west"]})
    estimator = GLMRegressor().fit(X, frame["cost"])
    with pytest.warns(UserWarning, match="west"):
        assert estimator.predict(new) == pytest.approx([frame["cost"].mean()])
    with pytest.raises(InputError, match="west"):
        estimator.set_params(unseen="error").predict(new)


def test_ordinal_probabilities_follow_classes(frame):
    order = ["poor", "fair", "good", "best"]
    y = np.array(order)[frame["grade"]]
    estimator = GLMClassifier("ordinal", order=order).fit(frame[["x"]], y)
    direct = fit(frame, family="ordinal", formula="grade ~ x").predict(frame).mean
    assert estimator.classes_.tolist() == sorted(order)
    assert estimator.predict_proba(frame[["x"]]) == pytest.approx(direct[:, [3, 1, 2, 0]])
    with pytest.raises(InputError, match="`order`"):
        GLMClassifier("ordinal").fit(frame[["x"]], y)


@pytest.mark.parametrize("labels", [[False, True], ["10", "9"], [-1.0, 1.0]])
def test_the_perceptron_gives_distances_and_no_probabilities(labels):
    X, y = np.array([[0.0], [1], [3], [4]]), np.repeat(labels, 2)
    estimator = GLMClassifier("perceptron").fit(X, y)
    assert estimator.predict(X).tolist() == y.tolist()
    assert np.sign(estimator.decision_function(X)).tolist() == [-1, -1, 1, 1]
    assert not hasattr(estimator, "predict_proba")


def test_separation_warns():
    with pytest.warns(ConvergenceWarning, match="x0"):
        GLMClassifier().fit([[0], [1], [3], [4]], [0, 0, 1, 1])


def test_shares_and_trials(frame):
    shares = GLMRegressor("dirichlet").fit(frame[["x", "region"]], frame[["share", "half", "rest"]])
    assert shares.predict(frame[["x", "region"]]) == pytest.approx(samples.model("dirichlet-log").predict(frame).mean)
    scores = cross_val_score(GLMRegressor("binomial", trials="tries"), frame[["x", "tries"]], frame["count"], cv=2)
    assert np.isfinite(scores).all()


def test_a_family_of_the_other_kind_is_refused(frame):
    with pytest.raises(InputError, match="'gaussian'"):
        GLMRegressor("softmax").fit(frame[["x"]], frame["grade"])
    with pytest.raises(InputError, match="'softmax'"):
        GLMClassifier("poisson").fit(frame[["x"]], frame["grade"])


def test_an_estimator_takes_smooths_groups_and_constraints(frame):
    formula, constraints = "s(x) + shift + (1 | shop)", {"shift": {"fixed": 0.25}}
    estimator = clone(GLMRegressor(formula=formula, constraints=constraints)).fit(frame, frame["wavy"])
    model = fit(frame, family="gaussian", formula=f"wavy ~ {formula}", constraints=constraints)
    assert dict(zip(estimator.coef_names_, estimator.coef_, strict=True)) == {"shift": 0.25}
    rows = frame.head().assign(shop="new")
    assert estimator.predict(rows) == pytest.approx(model.predict(rows).mean)
