"""Margins against differences of the model's own predictions, and residuals against the fit's own sums."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from glm_engine import Files, InputError, Model, fit
from glm_engine.design import size
from tests.engine.samples import FAMILIES, LINKS, simulate

STEP = 1e-5
FITTED = [own for own in LINKS if own[0] != "perceptron"]


def sample(family="poisson", link=None, rows=300):
    data, spec, _ = simulate(family, link, rows)
    random = np.random.default_rng(3)
    data |= {"h": random.choice(list("ABCDEF"), rows), "w": random.uniform(0.5, 2, rows), "c": random.normal(size=rows)}
    return data, spec


def average(model, data):
    mean = model.predict(data | {"n": np.ones(len(data["a"]))}).mean
    return np.atleast_1d(np.average(mean, axis=0, weights=data["w"] if model.spec.weights else None))


def slope(model, data, name="a"):
    return (
        (average(model, data | {name: data[name] + STEP}) - average(model, data | {name: data[name] - STEP})) / 2 / STEP
    )


def contrast(model, data, name, before, after):
    return np.subtract(*(average(model, data | {name: [value] * len(data["a"])}) for value in (after, before)))


def figures(found, name="estimate"):
    return np.array([margin[name] for margin in found["margins"]], float)


def by_delta_method(model, effect):
    """From the effect's differences along each column of the covariance's root."""
    file, table = model.file, np.array(model.file.coefficients)

    def moved(change):
        shape = (file.shape + change[len(table) :, 0]).tolist()
        own = file.model_copy(update={"coefficients": (table + change[: len(table)]).tolist(), "shape": shape})
        return effect(Model(own, lambda: None))

    changes = 0.01 * np.moveaxis(model.curvature.root, 2, 0)
    return np.linalg.norm([(moved(change) - moved(-change)) / 0.02 for change in changes], axis=0)


@pytest.mark.parametrize(("family", "link"), FITTED)
def test_every_family_and_link(family, link):
    data, spec = sample(family, link, 150)
    model = fit(data, **spec | {"features": ["a", "g"], "weights": "w"})

    def effects(own):
        return np.append(slope(own, data), contrast(own, data, "g", "w", "v"))

    found = model.margins(data, variables={"a": None, "g": ["w", "v"]})
    np.testing.assert_allclose(figures(found), effects(model), 1e-6, 1e-9)
    np.testing.assert_allclose(figures(found, "std_error"), by_delta_method(model, effects), 1e-3)


@pytest.mark.parametrize(
    "terms",
    [
        "poly(a, 3) * b + bs(a, df=5):g",
        "log(a + 2):exp(a * b) + pmax(a, 0.1) + scale(a):g",
        "s(a, by=g) + g + s(b, by=a)",
        "te(a, b) + s(a, c, k=12)",
        "te(a, b, c, d=c(2, 1), m=c(3, NA), k=c(8, 3)) + s(a, bs='gp', k=5)",
        "s(a, b, c, k=12) + s(a, b, bs='gp', m=-1, k=5) + s(g, a, bs='sz', k=4)",
        "s(a, bs='cc', k=6) + (a + g | h)",
        "b + offset(a / 3) + a:b",
    ],
)
def test_every_kind_of_term(terms):
    data, _ = sample()
    model = fit(data, family="poisson", formula=f"y ~ {terms}")
    found = model.margins(data, variables=["a"])
    assert found["margins"][0]["contrast"] == "slope"
    assert figures(found) == pytest.approx(slope(model, data), rel=1e-5)


def test_an_exposure_that_is_also_a_term():
    data, _ = sample()
    model = fit(data, family="poisson", formula="y ~ log(w)", exposure="w")
    assert figures(model.margins(data)) == pytest.approx(slope(model, data, "w"), rel=1e-6)


def test_each_kind_of_column_gets_its_usual_contrast():
    data, _ = sample()
    days = np.datetime64("2024-01-01") + np.arange(300)
    data |= {
        "flag": data["c"] > 0,
        "k": np.arange(300) % 3,
        "day": days,
        "when": days,
        "v": np.repeat(["p", "q", None], 100),
    }
    formula = "y ~ a + I(b > 0) + flag + C(k) + day + weekday(when) + v + (1 | h)"
    model = fit(data, family="poisson", formula=formula, missing="impute")
    found = model.margins(data)
    assert [(own["variable"], own["contrast"]) for own in found["margins"]] == [
        *[("a", "slope"), ("b", "+1"), ("flag", "1 - 0"), ("k", "1 - 0"), ("k", "2 - 0")],
        *[("day", "slope"), ("when", "+1"), ("v", "q - p"), ("v", "(missing) - p")],
    ]
    assert figures(found)[1] == pytest.approx(average(model, data | {"b": data["b"] + 1}) - average(model, data))
    assert figures(found)[2] == pytest.approx(contrast(model, data, "flag", False, True))
    assert figures(found)[6] == pytest.approx(average(model, data | {"when": days + 1}) - average(model, data))
    assert figures(found)[8] == pytest.approx(contrast(model, data | {"v": None}, "v", "p", None))


def test_groups_are_averaged_apart_in_memory_and_in_files(tmp_path):
    data, _ = sample()
    model = fit(data, family="poisson", formula="y ~ a * g + b")
    pq.write_table(pa.table(data).drop("y"), tmp_path / "rows.parquet", row_group_size=70)
    found = model.margins(Files([tmp_path / "rows.parquet"]), variables=["a"], by=["g", "b > 0"])
    assert len(found["margins"]) == 6
    for margin in found["margins"]:
        where = f"g == '{margin['by']['g']}' & (b > 0) == {int(margin['by']['b > 0'])}"
        alone = model.margins(data, variables=["a"], where=where)["margins"][0]
        assert alone | {"by": None} == pytest.approx(margin | {"by": None})


@pytest.mark.parametrize("terms", ["a * h", "a + (a | h)"])
def test_an_eliminated_factor_changes_no_error(terms, monkeypatch):
    data, _ = sample()
    plain = fit(data, family="poisson", formula=f"y ~ {terms}").margins(data, variables=["a", "h"])
    monkeypatch.setattr(size, "LARGE_LEVELS", 4)
    found = fit(data, family="poisson", formula=f"y ~ {terms}").margins(data, variables=["a", "h"])
    np.testing.assert_allclose(figures(found, "std_error"), figures(plain, "std_error"), 1e-3)


def test_absorbed_levels_leave_errors_only_to_a_linear_model():
    data, _ = sample()
    linear = fit(data, family="gaussian", formula="y ~ a | h")
    assert figures(linear.margins(data), "std_error") == pytest.approx(linear.summary.coefficients[0].std_error)
    found = fit(data, family="poisson", formula="y ~ a | h").margins(data)
    assert found["margins"][0]["std_error"] is None
    assert "absorbed" in found["notes"][0]


def test_what_the_data_cannot_determine_is_null_with_a_note():
    data, _ = sample()
    data |= {"twice": 2 * data["a"], "h": np.where((data["g"] == "u") & (data["h"] == "B"), "A", data["h"])}
    found = fit(data, family="poisson", formula="y ~ a + twice + b + g * h").margins(data, variables=["a", "b", "h"])
    assert np.isnan(figures(found)).tolist() == [True, False, True, False, False, False, False]
    assert [note.split(":")[0] for note in found["notes"]] == ["a, slope", "h, B - A"]


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"variables": ["aa"]}, "'aa'"),
        ({"variables": {"g": ["u", "vv"]}}, "'vv'"),
        ({"variables": {"a": ["low", "high"]}}, "not a number"),
        ({"variables": {"a": list(range(1000))}, "by": ["b"]}, "fewer groups"),
        ({"by": ["nowhere"]}, "nowhere"),
    ],
)
def test_bad_questions_are_refused(asked, words):
    data, spec = sample()
    with pytest.raises(InputError, match=words):
        fit(data, **spec).margins(data, **asked)


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "perceptron"])
def test_residuals_add_up_to_the_fits_statistics(family):
    data, spec = sample(family)
    data["w"][:7] = 0
    spec |= {"exposure": "e"} if family in ("gamma", "poisson", "tweedie") else {}
    data["e"] = np.linspace(0.5, 2, 300)
    model = fit(data, **spec, weights="w")
    found, summary = model.residuals(data), model.summary
    assert found["row"].tolist() == list(range(7, 300))
    assert found["leverage"].sum() == pytest.approx(summary.edf, 1e-4)
    assert np.square(found["deviance"]).sum() == pytest.approx(summary.deviance or np.nan, nan_ok=True)
    if model.file.family.estimates_dispersion:
        assert np.square(found["pearson"]).sum() == pytest.approx(summary.dispersion * summary.df_residual, 1e-5)


def test_cooks_distance_of_a_class_is_near_that_of_a_refit():
    data, spec = sample("softmax")
    model = fit(data, **spec)
    distances = model.residuals(data)["cooks_distance"]
    without = fit({name: np.delete(own, distances.argmax()) for name, own in data.items()}, **spec)
    moved = np.subtract(*([row.estimate for row in own.summary.coefficients] for own in (model, without)))
    assert distances.max() == pytest.approx(moved @ np.linalg.solve(model.covariance()["matrix"], moved) / 10, 0.1)


def test_a_smooths_leverage_adds_up_to_its_freedom_and_a_lasso_has_none():
    data, _ = sample()
    model = fit(data, family="poisson", formula="y ~ s(a) + (1 | h)")
    assert model.residuals(data)["leverage"].sum() == pytest.approx(model.summary.edf, 1e-3)
    found = fit(data, family="poisson", formula="y ~ a", penalty={"alpha": 0.01, "l1_ratio": 1}).residuals(data)
    assert np.isfinite(found["deviance"]).all()
    assert np.isnan(found["leverage"]).all()
