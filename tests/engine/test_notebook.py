"""What the library shows in a notebook."""

import html
import warnings
from importlib.metadata import version
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import glm_engine
from glm_engine import FitWarning, InputError, fit

EXAMPLES = Path(__file__).parents[2] / "examples"
POLICIES, PENGUINS = (pd.read_csv(EXAMPLES / f"{name}.csv") for name in ("insurance", "penguins"))


@pytest.fixture(scope="module")
def motor():
    with warnings.catch_warnings(action="error", category=FitWarning):
        return fit(POLICIES, family="poisson", formula="claims ~ C(district) + engine + age", exposure="holders")


def test_the_version_is_the_packages():
    assert glm_engine.__version__ == version("glm-service")


def test_a_summary_prints_as_the_commands_table(motor):
    assert repr(motor.summary) == str(motor.summary)
    lines = [line.split() for line in str(motor.summary).splitlines()]
    assert ["district[4]", "0.234205", "0.0616733", "3.798", "0.000146", "***", "1.264"] in lines
    assert ">age[&lt;25]</td>" in motor.summary._repr_html_()
    assert "Formula: claims ~ C(district) + engine + age" in motor._repr_html_()


def test_a_glance_at_many_coefficients_shows_the_strongest():
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 150))
    summary = fit(x, 5 * x[:, 149] + random.normal(size=400), family="gaussian").summary
    assert (repr(summary).count("\nx"), str(summary).count("\nx")) in ((99, 150), (100, 150))
    assert "\nx149 " in repr(summary)
    assert "100 strongest of 151" in summary._repr_html_()


def test_a_summary_prints_what_the_request_added():
    request = {"family": "gaussian", "formula": "body_mass_g ~ species", "holdout": {"fraction": 0.2}}
    summary = fit(PENGUINS, **request, tests="likelihood").summary
    text = " ".join(str(summary).split())
    assert f"R-squared: {summary.r_squared:.6g}" in text
    assert f"Term left out Df F p-value species 2 {summary.terms[0].statistic:.5g}" in text
    assert f"{summary.coefficients[1].lower:.6g} {summary.coefficients[1].upper:.6g}" in text
    assert f"Held out Rows {summary.holdout.rows} Mean deviance {summary.holdout.mean_deviance:.6g}" in text
    summary = fit(PENGUINS, family="gaussian", formula="body_mass_g ~ auto(species)").summary
    assert f"auto(species) levels {summary.auto.terms[0].edf:.3g}" in " ".join(str(summary).split())


def test_a_separated_fit_warns_at_the_users_line_and_shows_no_number():
    data = POLICIES.assign(claims=POLICIES.claims.where(POLICIES.district != 4, 0))
    with pytest.warns(FitWarning, match="separation") as caught:
        summary = fit(data, family="poisson", formula="claims ~ C(district)").summary
    assert caught[0].filename == __file__
    assert ["district[4]", "infinite", "NA", "NA", "NA"] in [line.split() for line in str(summary).splitlines()]
    assert summary.to_frame()["infinite"].tolist() == [False, False, False, True]


def test_a_fit_that_stops_short_warns():
    with pytest.warns(FitWarning, match="not_converged"):
        fit(POLICIES, family="poisson", formula="claims ~ age", solver={"method": "sgd", "epochs": 1})


def test_a_summarys_tables_are_frames():
    summary = fit(POLICIES, family="poisson", formula="claims ~ age + (1 | engine)", exposure="holders").summary
    assert summary.to_frame()["std_error"].tolist() == [row.std_error for row in summary.coefficients]
    assert summary.to_frame("terms")["name"].tolist() == [term.name for term in summary.terms]
    levels = summary.to_frame("random_effects")
    assert levels["effect"].tolist() == [level.effect for level in summary.random_effects[0].levels]
    with pytest.raises(InputError, match="no table 'losses'"):
        summary.to_frame("losses")


def test_a_predictions_frame_joins_to_its_rows(motor):
    rows = POLICIES.iloc[[40, 3, 17]]
    prediction = motor.predict(rows, include=["interval"], quantiles=[0.95])
    joined = rows.join(prediction.to_frame())
    assert list(joined.columns[-4:]) == ["mean", "lower", "upper", "quantile[0.95]"]
    assert joined["mean"].tolist() == prediction.mean.tolist()


def test_classes_have_a_column_each_and_a_plot_each():
    model = fit(PENGUINS, family="softmax", formula="species ~ bill_length_mm")
    frame = model.predict({"bill_length_mm": [35, 99]}).to_frame()
    assert list(frame) == ["mean[Adelie]", "mean[Chinstrap]", "mean[Gentoo]", "label", "extrapolated"]
    axes = model.plot("bill_length_mm", class_="Gentoo").axes[0]
    assert [text.get_text() for text in axes.get_legend().texts] == ["Gentoo"]
    x, y = axes.lines[1].get_data()
    assert np.polyfit(x, y, 1)[0] == pytest.approx(model.summary.coefficients[-1].estimate)


def test_a_report_is_a_page_with_or_without_rows(motor, tmp_path):
    assert "Actual and expected" not in motor.report()
    report = motor.report(dd.from_pandas(POLICIES, npartitions=3))
    assert "all 64 rows that were given" in report
    assert html.escape("<h3>Actual and expected by age</h3>") in report._repr_html_()
    report.save(tmp_path / "motor.html")
    assert (tmp_path / "motor.html").read_text("utf-8") == report
    with pytest.raises(InputError, match="claims"):
        motor.report(POLICIES.drop(columns="claims"))


def test_a_plot_is_a_figure_and_a_wrong_name_is_refused(motor):
    figure = motor.plot("age")
    assert [tick.get_text() for tick in figure.axes[0].get_xticklabels()] == ["<25", "25-29", "30-35", ">35"]
    assert "Relative to age = 25-29." in figure._repr_svg_()
    with pytest.raises(InputError, match="Did you mean 'engine'"):
        motor.plot("engin")
    with pytest.raises(InputError, match="Leave out `class_`"):
        motor.plot("age", class_=1)
