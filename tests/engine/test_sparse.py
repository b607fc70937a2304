"""The sparse and the dense form of the same rows give the same model."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from glm_engine import Files, InputError, Limits, Model, Spec, Table, fit, to_onnx, to_sql, train, update
from glm_engine.solvers import dual, hessian_free
from glm_engine.solvers.newton import newton
from glm_engine.solvers.stopping import Control
from tests.engine.samples import FAMILIES, column, findings, simulate

pytestmark = pytest.mark.filterwarnings("ignore::glm_engine.FitWarning")
RIDGE, LASSO, NET = {"alpha": 0.05}, {"alpha": 0.02, "l1_ratio": 1}, {"alpha": 0.03, "l1_ratio": 0.5}


def both_forms(family="bernoulli", columns=12, rows=150, seed=0, others=("a", "g")):
    """Each is the data and the request. The first sparse column matters, and the last is empty."""
    data, spec, _ = simulate("bernoulli" if family == "perceptron" else family, rows=rows, seed=seed)
    random = np.random.default_rng(seed)
    X = random.normal(1, 1, (rows, columns)) * (random.random((rows, columns)) < 0.3) * random.uniform(0.3, 3, columns)
    X[:, 0], X[:, -1] = np.maximum(data["b"], 0), 0
    data["w"] = random.uniform(0.5, 2, rows)
    spec |= {"family": family, "weights": "w", "link": None}
    named = {f"x{at}": X[:, at] for at in range(columns)}
    return (
        (data | {"X": sparse.csr_array(X)}, spec | {"features": [*others, "X"]}),
        (data | named, spec | {"features": [*others, *named]}),
    )


def assert_alike(forms, tolerance=1e-6, **more):
    (ours, data), (theirs, dense) = ((fit(data, **spec | more), data) for data, spec in forms)
    assert_same_model(ours, theirs, tolerance)
    np.testing.assert_allclose(ours.predict(data).mean, theirs.predict(dense).mean, 10 * tolerance, tolerance)
    return ours, theirs


def assert_same_model(ours, theirs, tolerance):
    assert [row.name for row in ours.summary.coefficients] == [row.name for row in theirs.summary.coefficients]
    for field in ("estimate", "std_error"):
        np.testing.assert_allclose(column(ours, field), column(theirs, field), 10 * tolerance, tolerance)
    fields = ("deviance", "null_deviance", "edf", "log_likelihood")
    statistics = (np.array([model.summary[field] for field in fields], float) for model in (ours, theirs))
    np.testing.assert_allclose(*statistics, 10 * tolerance)
    assert findings(ours).keys() == findings(theirs).keys()


@pytest.fixture
def steps(monkeypatch):
    """Even a few columns do without the Hessian. Counts the steps that did."""
    taken, step = [], hessian_free.HessianFree.step
    monkeypatch.setattr("glm_engine.solvers.solve._HESSIAN_FREE_ABOVE", 0)
    monkeypatch.setattr(hessian_free.HessianFree, "step", lambda *given: taken.append(1) or step(*given))
    return taken


@pytest.mark.parametrize("penalty", [RIDGE, LASSO, NET | {"standardize": False}], ids=["ridge", "lasso", "net"])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_and_penalty_without_the_hessian(family, penalty, steps):
    # A lasso on all the levels of a factor has many optima.
    others = ("a",) if penalty is LASSO else ("a", "g")
    assert_alike(both_forms(family, seed=len(family), others=others), 1e-5, penalty=penalty)
    assert steps


@pytest.mark.parametrize("penalty", [RIDGE, LASSO, NET])
@pytest.mark.parametrize("more", [{}, {"intercept": False, "offset": "b"}, {"link": "cloglog"}])
def test_more_columns_than_rows(penalty, more, monkeypatch):
    monkeypatch.setattr("glm_engine.blocks.sparse_rows._THREAD_ENTRIES", 0)
    assert_alike(both_forms(columns=700, rows=60, others=()), 1e-5, penalty=penalty, **more)


@pytest.fixture
def starts(monkeypatch):
    """A ridge of any strength starts from its dual. Holds how many Newton steps each start then saved."""
    saved = []

    def counted(problem, point, control):
        start, iterations = dual.dual_start(problem, point, control), []
        for first in point, start:
            newton(problem, first, own := Control(), hessian_free.HessianFree(problem, own))
            iterations.append(len(own.losses))
        saved.append(iterations[0] - iterations[1])
        return start

    monkeypatch.setattr(dual, "_LEAST_PULL", 0)
    monkeypatch.setattr(dual, "_MOST_PULL", np.inf)
    monkeypatch.setattr(dual, "_CURVATURES_AT_ONCE", 50)
    monkeypatch.setattr("glm_engine.solvers.solve.dual_start", counted)
    return saved


@pytest.mark.parametrize("more", [{}, {"intercept": False}], ids=["intercept", "none"])
@pytest.mark.parametrize("family", ["gaussian", "bernoulli", "binomial", "poisson", "gamma", "tweedie", "softmax"])
def test_a_start_from_the_dual_saves_steps_and_changes_nothing(family, more, starts, monkeypatch):
    monkeypatch.setattr("glm_engine.blocks.sparse_rows._THREAD_ENTRIES", 0)
    assert_alike(both_forms(family, columns=300, rows=40), 1e-5, penalty={"alpha": 5}, **more)
    assert min(starts) > 0


@pytest.mark.parametrize("more", [{"offset": "b"}, {"link": "identity"}, {"link": "sqrt"}])
@pytest.mark.parametrize("alpha", [0.05, 5])
def test_a_start_from_the_dual_may_fail_and_change_nothing(alpha, more, starts):
    forms = both_forms("poisson", columns=300, rows=40)
    for data, spec in forms:
        data[spec["target"]] = data[spec["target"]] + 1
    assert_alike(forms, 1e-5, penalty={"alpha": alpha}, **more)
    assert starts


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_a_weak_penalty_among_nearly_equal_columns(l1_ratio):
    random = np.random.default_rng(0)
    X = (random.random((300, 210)) < 0.1) * random.lognormal(size=(300, 210))
    X[:, 1::7] = X[:, ::7] * random.normal(1, 0.001, (300, 1))
    y, penalty = X[:, :20].sum(axis=1) + random.normal(size=300), {"alpha": 1e-6, "l1_ratio": l1_ratio}
    ours, theirs = (fit(form, y, family="gaussian", penalty=penalty) for form in (sparse.csr_array(X), X))
    np.testing.assert_allclose(ours.predict(X).mean, theirs.predict(X).mean, atol=1e-4)


def test_a_large_fit_stops_sooner_near_the_same_optimum(monkeypatch):
    (data, spec), _ = both_forms(columns=700, others=())
    exact = fit(data, **spec, penalty=RIDGE)
    monkeypatch.setattr(hessian_free, "_MANY_ENTRIES", 0)
    quick = fit(data, **spec, penalty=RIDGE)
    assert quick.summary.iterations < exact.summary.iterations
    assert quick.summary.deviance == pytest.approx(exact.summary.deviance, rel=1e-4)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_cross_validation(l1_ratio, steps):
    forms = both_forms("poisson", others=("a",))
    ours, theirs = assert_alike(forms, 1e-5, penalty={"alpha": "cv", "l1_ratio": l1_ratio, "n_alphas": 6, "folds": 3})
    assert ours.summary.parameters["alpha"] == pytest.approx(theirs.summary.parameters["alpha"])


@pytest.mark.parametrize(
    ("family", "more"),
    [
        ("gaussian", {}),
        ("softmax", {}),
        ("ordinal", {}),
        ("poisson", {"covariance": "robust"}),
        ("poisson", {"covariance": {"cluster": "g"}}),
        ("bernoulli", {"firth": True}),
        ("gamma", {"constraints": {"x1": {"min": 0.2}}}),
        ("poisson", {"penalty": RIDGE, "solver": {"method": "sgd"}}),
        ("poisson", {"penalty": RIDGE, "solver": {"method": "gd"}}),
    ],
)
def test_few_columns_have_all_that_dense_ones_do(family, more):
    assert_alike(both_forms(family), 1e-5, **more)


def test_beside_a_smooth_and_a_random_effect():
    (data, _), (dense, _) = both_forms("poisson", columns=3)
    ours = fit(data, family="poisson", formula="y ~ X + s(a, k=5) + (1 | g)")
    assert_same_model(ours, fit(dense, family="poisson", formula="y ~ x0 + x1 + x2 + s(a, k=5) + (1 | g)"), 1e-5)


@pytest.mark.parametrize("more", [{}, {"penalty": RIDGE}, {"penalty": LASSO}])
def test_a_column_far_from_zero(more, steps):
    forms = both_forms(others=("a",))
    for data, _ in forms:
        data["a"] = 1.7e9 + 100 * data["a"]
    ours, theirs = (fit(data, **spec | more) for data, spec in forms)
    np.testing.assert_allclose(column(ours), column(theirs), 1e-5, 1e-7)


@pytest.mark.parametrize("columns", [12, 510])
@pytest.mark.parametrize(
    ("family", "method"), [("perceptron", "sgd"), ("perceptron", "gd"), ("softmax", "sgd"), ("poisson", "gd")]
)
def test_the_textbook_rules_and_their_updates(family, method, columns):
    solver = {"method": method, "learning_rate": 0.001, "epochs": 2, "shuffle": method == "sgd"}
    found = []
    for (data, spec), (more, _) in zip(*(both_forms(family, columns, 700, seed) for seed in (0, 1)), strict=True):
        model = Model.from_json(fit(data, **spec, solver=solver).to_json())
        found.append(update(update(model, more), data).file.coefficients)
    np.testing.assert_allclose(*found, 1e-7, 1e-10)


def test_a_ridge_is_updated_alike():
    pairs = zip(*(both_forms("gaussian", seed=seed) for seed in (0, 1)), strict=True)
    models = [update(fit(data, **spec, penalty=RIDGE), more) for (data, spec), (more, _) in pairs]
    assert_same_model(*models, 1e-6)


@pytest.mark.parametrize("columns", [40, 3000])
def test_the_perceptron_separates_what_can_be(columns):
    X = sparse.random_array((80, columns), density=0.2, rng=0, format="csr")
    y = X @ np.random.default_rng(0).normal(size=columns) > 0
    assert fit(X, y, family="perceptron").predict(X).mean.tolist() == y.tolist()


def test_either_form_predicts_with_a_model_of_the_other():
    (data, spec), (dense, dense_spec) = both_forms("softmax")
    for model in (fit(data, **spec, penalty=RIDGE), fit(dense, **dense_spec, penalty=RIDGE)):
        ours, theirs = (model.predict(rows, include=["interval"]) for rows in (data, dense))
        np.testing.assert_allclose([ours.mean, ours.upper], [theirs.mean, theirs.upper], 1e-12)
        assert model.evaluate(data)["deviance"] == pytest.approx(model.evaluate(dense)["deviance"])


@pytest.mark.parametrize("columns", [5, 80])
def test_a_data_frame_keeps_the_names_of_its_sparse_columns(columns):
    _, (data, _) = both_forms(columns=columns)
    dense = pd.DataFrame({f"c {name}": values for name, values in data.items() if name[0] in "ax"}).assign(y=data["y"])
    frame = dense.astype(dict.fromkeys(dense.columns[1:], pd.SparseDtype(float, 0)))
    ours, theirs = (fit(rows, family="bernoulli", target="y", penalty=RIDGE) for rows in (frame, dense))
    assert_same_model(ours, theirs, 1e-6)
    assert len(ours.file.encoding.sparse_terms) == (columns > 32)
    for rows in (frame, dense, dense.head(2).to_dict("records")):
        np.testing.assert_allclose(ours.predict(rows).mean, theirs.predict(rows).mean, 1e-6)


@pytest.mark.parametrize("form", ["csc", "coo", "lil", "dok", "bsr"])
def test_any_of_scipys_formats(form):
    (data, _), _ = both_forms()
    X = sparse.csr_matrix(data["X"].astype(np.float32)).asformat(form)
    assert (Table.of(X).sparse("X").to_dense() == X.toarray()).all()


def test_scipy_sums_repeats_and_keeps_its_own_matrix():
    X = sparse.csr_array(([1.0, 2, 4], [2, 0, 2], [0, 3]), (1, 3))
    assert Table.of(X).sparse("X").to_dense().tolist() == [[2, 0, 5]]
    assert X.indices.tolist() == [2, 0, 2]


def test_streamed_rows_give_the_same_model(tmp_path):
    (data, spec), _ = both_forms(columns=300)
    pq.write_table(Table.of(data).to_arrow(), tmp_path / "rows.parquet", row_group_size=40)
    assert_same_model(*(fit(rows, **spec, penalty=NET) for rows in (Files(str(tmp_path)), data)), 1e-6)


GOOD = {"shape": [3, 4], "indptr": [0, 1, 3, 4], "indices": [0, 1, 3, 2], "values": [1, 2, 3, 4]}


@pytest.mark.parametrize(
    ("change", "message", "row"),
    [
        ({"indices": [0, 1, 4, 2]}, "out of range", 1),
        ({"indices": [0, 1, 3, -1]}, "out of range", 2),
        ({"indices": [0, 1, 3, 2**32]}, "out of range", 2),
        ({"indices": [0, 3, 3, 2]}, "an index twice", 1),
        ({"indptr": [0, 3, 1, 4]}, "ends before it starts", 1),
        ({"values": [1, 2, 3, np.inf]}, "infinite", 2),
        ({"values": [np.nan, 2, 3, 4]}, "missing", 0),
        ({"indptr": [0, 1, 3, 9]}, "runs from 0", None),
        ({"indptr": [0, 1, 4]}, "needs 4 entries", None),
        ({"indices": [0, 1.5, 3, 2]}, "whole numbers", None),
        ({"values": [1, 2, 3]}, "4 `indices` but 3", None),
        ({"values": [1, "2", 3, None]}, "list of numbers", None),
        ({"shape": [3]}, "two counts", None),
        ({"shape": [3, 2**31]}, "can have only", None),
        ({"data": []}, "its fields must be", None),
    ],
)
def test_a_malformed_matrix_is_refused(change, message, row):
    with pytest.raises(InputError, match=message) as refusal:
        fit(GOOD | change, [1, 2, 3], family="gaussian", penalty=RIDGE)
    assert refusal.value.faults[0].row == row


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_a_scipy_matrix_that_was_damaged_is_refused(form):
    X = sparse.eye_array(3).asformat(form)
    (X.col if form == "coo" else X.indices)[1] = 10**6
    with pytest.raises(InputError, match=r"out of range|malformed"):
        Table.of(X)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"formula": "y ~ X"}, "600 sparse columns for 150 rows.*`penalty`"),
        ({"formula": "y ~ X:g", "penalty": RIDGE}, "a term of its own"),
        ({"formula": "y ~ log(X)", "penalty": RIDGE}, "a term of its own"),
        ({"formula": "y ~ C(X)", "penalty": RIDGE}, "a term of its own"),
        ({"formula": "y ~ s(X)"}, "a term of its own"),
        ({"formula": "y ~ X + s(a)", "penalty": RIDGE}, r"'s\(a\)' needs their Hessian"),
    ],
)
def test_what_cannot_be_fitted_is_refused(request_, message):
    (data, _), _ = both_forms(columns=600)
    with pytest.raises(InputError, match=message):
        train(data, Spec(family="bernoulli", **request_), Limits(curvature=500))


@pytest.fixture(scope="module")
def million():
    X = sparse.random_array((100, 1_000_000), density=2e-5, rng=0, format="csr")
    return X, fit(X, np.arange(100) % 2, family="bernoulli", penalty={"alpha": 1e-3, "standardize": False})


def test_a_million_coefficients_are_stored_without_their_zeros(million):
    X, model = million
    document = model.to_json()
    assert len(document) < 50_000
    assert Model.from_json(document).predict(X).mean.tolist() == model.predict(X).mean.tolist()
    assert model.predict(X[[7]]).mean[0] == model.predict(X).mean[7]
    with pytest.raises(InputError, match="in sparse terms; the limit is 1000"):
        Model.from_json(document, limits=Limits(sparse_coefficients=1000))
    with pytest.raises(InputError, match="has 5 columns, but the model takes 1000000"):
        model.predict(X[:, :5])


@pytest.mark.parametrize(
    "change",
    [{"shape": [1, 5]}, {"shape": [1_000_001]}, {"shape": [2**27, 2**27]}, {"values": "AAAA"}, {"values": "?"}],
)
def test_damaged_binary_coefficients_are_refused(million, change):
    document = json.loads(million[1].to_json())
    document["coefficients"] |= change
    with pytest.raises(InputError, match="not a valid model file"):
        Model.from_json(json.dumps(document))


def test_the_summary_lists_the_largest(million):
    _, model = million
    sizes = np.sort(np.abs(model.file.coefficients[0, 1:]))
    assert np.sort(np.abs(column(model)[1:])).tolist() == sizes[-500:].tolist()
    assert "1,000,000 coefficients" in findings(model)["largest_listed"].message


def test_pages_reach_every_coefficient_once(million):
    _, model = million
    rows = [row for start in range(0, 2800, 700) for row in model.coefficients(start, 700)]
    sizes = np.abs(model.file.coefficients[0])
    assert [abs(row.estimate) for row in rows] == sorted(sizes[sizes > 0], reverse=True)
    assert len({row.name for row in rows}) == len(rows)


@pytest.mark.parametrize("export", [to_sql, to_onnx])
def test_exports_refuse_by_name(million, export):
    with pytest.raises(InputError, match="'X' is sparse"):
        export(million[1])


@pytest.mark.parametrize("columns", [12, 510])
def test_an_updated_textbook_model_is_stored_whole(columns):
    (data, spec), _ = both_forms(columns=columns)
    model = update(fit(data, **spec, solver={"method": "gd", "learning_rate": 0.01, "epochs": 1}), data)
    loaded = Model.from_json(model.to_json(with_curvature=True))
    assert loaded.predict(data).mean.tolist() == model.predict(data).mean.tolist()
