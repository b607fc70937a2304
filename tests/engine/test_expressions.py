"""The expression language: its values against R's, its derivatives, and what it learns and stores."""

import numpy as np
import pandas as pd
import pytest

from glm_engine import InputError, Model, fit, update
from glm_engine.data.table import Table
from glm_engine.design.resolution import learn_column
from glm_engine.formula.calls import parse_calculation
from glm_engine.formula.functions import FUNCTIONS, by_definition, computed
from glm_engine.terms.calculation import slope
from tests.engine.samples import column, findings, rows_of, simulate

NA = np.nan
ROWS = Table.of(
    {
        "x": [-2.5, 0.15, 0.5, 7.0, None],
        "g": ["a", "b", "a", None, "c"],
        "size": pd.Series(["big", "small", "mid", "small", "big"], dtype=pd.CategoricalDtype(["small", "mid", "big"])),
        "t": ["2024-02-29 23:59:00", "1969-12-31", "2000-12-31 08:00:00", "2100-03-01", None],
        "T": [1, 2, 3, 4, 5],
    }
)
DATA = simulate("poisson", rows=90)[0] | {"k": np.arange(90) % 4 + 1}


def calculated(text, table=ROWS):
    return learn_column(parse_calculation(text, table.names), table)


def model_of(formula, data=DATA, **spec):
    return fit(data, **{"family": "gaussian", "formula": formula} | spec)


def assert_same_fit(model, expected, data=DATA, expected_data=None):
    stored = Model.from_json(model.to_json())
    assert stored.predict(data).mean == pytest.approx(expected.predict(expected_data or data).mean)
    assert model.summary.deviance == pytest.approx(expected.summary.deviance)


# R 4 gave these.
@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x %% 2", [1.5, 0.15, 0.5, 1, NA]),
        ("-x %/% 2", [1, -1, -1, -4, NA]),
        ("round(x)", [-2, 0, 0, 7, NA]),
        ("round(x, 1)", [-2.5, 0.1, 0.5, 7, NA]),
        ("x > 0 & g == 'a'", [0, 0, 1, NA, 0]),
        ("x > 0 | g != 'a'", [0, 1, 1, 1, 1]),
        ("!x > 0 | F", [1, 0, 0, 0, NA]),
        ("x %in% c(0.15, 7) + 2 * g %in% c('a', 'c')", [2, 1, 2, 1, 2]),
        ("T %in% 2:3 * T", [0, 2, 3, 0, 0]),
        ("is.na(x) + 2 * is.na(g)", [0, 0, 0, 2, 1]),
        ("ifelse(is.na(x), mean(x, na.rm=TRUE), x)", [-2.5, 0.15, 0.5, 7, 1.2875]),
        ("pmin(x, 1, T / 10, Inf)", [-2.5, 0.15, 0.3, 0.4, NA]),
        ("x^0", [1, 1, 1, 1, NA]),  # R has 1 for the last, which would hide a missing value.
        ("log(T, base=2) + log(T, 3) * 0", np.log2([1, 2, 3, 4, 5])),
        ("scale(T)", np.arange(-2, 3) / 2.5**0.5),
        ("scale(T, center=FALSE)", np.arange(1, 6) / (55 / 4) ** 0.5),
        ("T > quantile(T, 0.6)", [0, 0, 0, 1, 1]),
        ("as.numeric(size)", [3, 1, 2, 1, 3]),
        ("size >= 'mid'", [1, 0, 1, 0, 1]),
        ("cut(T, c(0, 2, 9), labels=FALSE)", [1, 1, 2, 2, 2]),
        ("t >= '2000-12-31'", [1, 0, 1, 1, NA]),
        ("as.Date(t) == as.Date('2000-12-31')", [0, 0, 1, 0, NA]),
        ("hour(t) + minute(t) / 100", [23.59, 0, 8, 0, NA]),
    ],
)
def test_values_are_rs(text, values):
    assert calculated(text).numbers(ROWS) == pytest.approx(values, nan_ok=True)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("cut(T, c(1, 3, 5), include.lowest=TRUE)", ["[1,3]", "[1,3]", "[1,3]", "(3,5]", "(3,5]"]),
        ("cut(T, seq(1, 5, by=2), right=F, include.lowest=TRUE)", ["[1,3)", "[1,3)", "[3,5]", "[3,5]", "[3,5]"]),
        ("cut(x, c(0, 1, Inf), labels=c('low', 'high'))", [None, "low", "low", "high", None]),
        ("cut(T, 2)", ["(-Inf,3]"] * 3 + ["(3,Inf]"] * 2),
        ("ifelse(x > 0.2, 'far', g)", ["a", "b", "far", "far", None]),
        ("interaction(g, T > 2)", ["a.0", "b.0", "a.1", None, "c.1"]),
        ("factor(g, levels=c('b', 'a'), labels=c('B', 'A'))", ["A", "B", "A", None, None]),
        ("year(t)", [2024, 1969, 2000, 2100, None]),
        ("g", ["a", "b", "a", None, "c"]),
    ],
)
def test_labels_are_rs(text, labels):
    found = calculated(text).labels(ROWS)
    assert [found.levels[code] if code >= 0 else None for code in found.codes] == labels


def test_the_parts_of_a_time_are_the_calendars():
    minutes = np.random.default_rng(0).integers(-150 * 10**6, 140 * 10**6, 5000)
    times = pd.DatetimeIndex(
        np.append(minutes.astype("M8[m]"), np.arange("1999", "2001", dtype="M8[D]")).astype("M8[us]")
    )
    table = Table.of({"t": times.to_numpy()})
    for part in ("year", "quarter", "month", "day", "hour", "minute"):
        assert (calculated(f"{part}(t)", table).numbers(table) == getattr(times, part)).all()
    assert (calculated("yday(t)", table).numbers(table) == times.dayofyear).all()
    assert (calculated("weekday(t)", table).numbers(table) == times.dayofweek + 1).all()


@pytest.mark.parametrize("name", [name for name, own in FUNCTIONS.items() if own.compute and own.definition])
@np.errstate(all="ignore")
def test_a_definition_is_what_numpy_computes(name):
    points = np.array([-30, -2.5, -1, -1e-9, 0, 1e-12, 0.3, 1, 8, 1000, NA])
    values = [grid.ravel() for grid in np.meshgrid(*[points] * len(FUNCTIONS[name].names))]
    defined, direct = by_definition(name, values, computed, np.float64), computed(name, values)
    np.testing.assert_allclose(defined, direct, rtol=1e-11)


@pytest.mark.parametrize(
    "name", [name for name, own in FUNCTIONS.items() if name[0].isalpha() and own.names[:1] in (["x"], ["p"], ["q"])]
)
def test_a_slope_is_the_difference_quotient(name):
    x, step = np.array([0.13, 0.47, 0.82]), 1e-6
    other = ", 0.4" * (name in ("pmin", "pmax", "xor"))
    tables = [Table.of({"x": x + shift}) for shift in (0, -step, step)]
    own = calculated(f"{name}(x{other}) * ifelse(x > 0.3, log(x - 0.3), x %% 0.1)^2 / x", tables[0])
    quotient = (own.numbers(tables[2]) - own.numbers(tables[1])) / (2 * step)
    assert slope(own.expression, "x", tables[0]) == pytest.approx(quotient, rel=1e-6, abs=1e-8)


def test_deeply_nested_calls_are_each_resolved_once():
    nested = calculated("cut(" * 35 + "T" + ", 2, labels=FALSE)" * 35)
    assert nested.numbers(ROWS).tolist() == [1, 1, 1, 2, 2]


def test_what_is_learned_is_stored():
    model = model_of("y ~ scale(a) + I((b - mean(b))^2) + cut(a, 3) + ns(b, knots=quantile(b, 1:2 / 3)):k")
    alone = Model.from_json(model.to_json()).predict(rows_of(DATA, [11]))
    assert alone.mean[0] == pytest.approx(model.predict(DATA).mean[11])


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("cut(k, c(-Inf, 1, 3, Inf))", "cut(k)[(1,3]] cut(k)[(3,Inf]]"),
        ("cut(k, [2]) + cut(k, [3]):a", "cut(k)[(2,Inf]] cut(k, [3])[(-Inf,3]]:a cut(k, [3])[(3,Inf]]:a"),
        ('relevel(cut(k, [1, 3]), ref="(1,3]")', "cut(k)[(-Inf,1]] cut(k)[(3,Inf]]"),
        ('cut(k, [1, 3], ref="(3,Inf]")', "cut(k)[(-Inf,1]] cut(k)[(1,3]]"),
        ('factor(g, levels=c("w", "v", "u"))', "g[v] g[u]"),
        ("relevel(factor(k + 1), ref=2)", "k+1[2] k+1[4] k+1[5]"),
        ('relevel(as.factor(k), "2")', "k[1] k[3] k[4]"),
        ("(a > 0) + (k == 2):b", "(a>0) (k==2)[0]:b (k==2)[1]:b"),
        ("g + a %in% g", "g[v] g[w] g[u]:a g[v]:a g[w]:a"),
        ("splines::ns(a, knots=0, Boundary.knots=c(-1, 1))", "ns(a)[1] ns(a)[2]"),
    ],
)
def test_names_are_short_and_distinct(right, names):
    assert " ".join(row.name for row in model_of(f"y ~ {right}").summary.coefficients[1:]) == names


def test_a_calculated_factor_refuses_a_new_level_and_a_comparison_does_not():
    row = {"k": [9], "g": ["new"]}
    for right in ("factor(k %/% 2)", 'factor(g, labels=c("x", "y", "z"))', "interaction(g, k)"):
        model = model_of(f"y ~ {right}")
        with pytest.raises(InputError, match="seen in training"):
            model.predict(row)
        assert model.predict(row, unseen="average").mean == pytest.approx(DATA["y"].mean())
    model = model_of('y ~ I(g == "u")')
    assert model.predict(row).mean == pytest.approx(DATA["y"][DATA["g"] != "u"].mean())
    with pytest.raises(InputError, match="'g' must have a value"):
        model.predict({"g": [None]})


@pytest.mark.parametrize("missing", ["error", "drop", "impute"])
def test_a_gap_that_a_term_deals_with_costs_no_row(missing):
    gap = DATA["k"] == 1
    data = DATA | {"a": np.where(gap, NA, DATA["a"])}
    plain = DATA | {"a": np.where(gap, 0, DATA["a"]), "gap": gap}
    model = model_of("y ~ is.na(a) + ifelse(k == 1, 0, a)", data, missing=missing)
    assert_same_fit(model, model_of("y ~ gap + a", plain), data, plain)


def test_a_gap_that_a_term_does_not_deal_with_is_refused_or_dropped():
    data = DATA | {"a": np.where(DATA["k"] <= 2, NA, DATA["a"])}
    with pytest.raises(InputError, match=r"'a' must have a value.*row 1 "):
        model_of("y ~ ifelse(k == 1, 0, a)", data)
    assert model_of("y ~ ifelse(k == 1, 0, a)", data, missing="drop").summary.rows == (DATA["k"] != 2).sum()


def test_where_keeps_rows_before_anything_is_learned():
    data = DATA | {"b": np.where(DATA["k"] == 1, NA, DATA["b"])}
    kept = rows_of(data, (data["b"] > -0.5) & (data["g"] != "w"))
    model = model_of("y ~ g + cut(a, 3)", data, where='b > -0.5 & g != "w"')
    assert_same_fit(model, model_of("y ~ g + cut(a, 3)", kept), kept)
    assert model.needs.columns == ["g", "a"]
    assert update(model, data).summary.rows == 2 * model.summary.rows
    assert model.evaluate(rows_of(data, data["g"] != "w"))["rows"] == 60


def test_targets_weights_offset_and_exposure_may_be_calculated():
    spec = {"family": "poisson", "weights": "k / mean(k)", "exposure": "k + 1", "offset": "b / 2"}
    model = model_of("pmin(y, 3) ~ a + offset(log(k))", **spec)
    k, plain = DATA["k"], {"family": "poisson", "weights": "w", "exposure": "e", "offset": "o"}
    data = DATA | {"z": np.minimum(DATA["y"], 3), "w": k / k.mean(), "e": k + 1, "o": DATA["b"] / 2 + np.log(k)}
    expected = model_of("z ~ a", data, **plain)
    assert_same_fit(model, expected, {name: DATA[name] for name in "abk"}, data)
    assert model.predict(DATA).target == "pmin(y, 3)"
    assert expected.predict(data).target is None
    assert model.evaluate(DATA)["deviance"] == pytest.approx(model.summary.deviance)
    assert column(update(model, DATA)) == pytest.approx(column(update(expected, data)))
    assert_same_fit(fit(DATA, **model.spec.model_dump()), model)


def test_a_columns_own_name_comes_first():
    data = DATA | {"a-b": DATA["k"], "pi": DATA["b"]}
    assert_same_fit(model_of("y ~ I(pi * a)", data, weights="a-b"), model_of("y ~ I(b * a)", weights="k"), data)


def test_fields_take_a_calculated_target_and_leave_its_columns_out_of_the_features():
    model = fit(DATA, family="gaussian", target="log1p(y)", weights="k^2", where="a > -0.9")
    assert model.spec.features == ["a", "b", "g"]


def test_a_target_may_be_calculated_labels():
    model = model_of('cut(y, c(-Inf, 0, 2, Inf), labels=c("none", "few", "many")) ~ a', family="ordinal")
    expected = model_of("z ~ a", DATA | {"z": np.digitize(DATA["y"], [0.5, 2.5])}, family="ordinal")
    assert model.summary.classes == ["none", "few", "many"]
    assert column(model) == pytest.approx(column(expected))


def test_findings_name_what_r_users_would_not_expect():
    assert "Did you mean 'u'" in findings(model_of("y ~ a", where='g != "U"'))["absent_label"].message
    assert "(-Inf,1]" in findings(model_of("y ~ cut(k, c(1, 2, 4))"))["beyond_breaks"].message
    gappy = DATA | {"b": np.where(DATA["k"] == 1, NA, DATA["b"])}
    for right, differs in (("ns(a, 2) + b", True), ("a + ns(b, 2)", False), ("poly(a, 2) + b", False)):
        assert ("basis_of_fitted_rows" in findings(model_of(f"y ~ {right}", gappy, missing="drop"))) == differs
    for breaks in ("c(0, 2, 4)", "[1, 2, 4]"):
        assert "beyond_breaks" not in findings(model_of(f"y ~ cut(k, {breaks})"))


@pytest.mark.parametrize("term", ["pmax(a, 0.013)", "I(a >= 0.013)", "abs(a + 2) + ifelse(a < 0.013, 0, a)"])
def test_a_hinge_or_a_step_can_be_monotone(term):
    free, held = (model_of(f"y ~ {term}", constraints=own) for own in (None, {"a": {"monotone": "increasing"}}))
    assert column(held) == pytest.approx(column(free))


@pytest.mark.parametrize(
    ("formula", "spec", "words"),
    [
        ("y ~ rcs(a, 4)", {}, r"ns\(x, df=4\)"),
        ("y ~ s(a, by=ordered(g))", {}, "by=g"),
        ("y ~ d$a", {}, "name alone"),
        ("y ~ a > 0", {}, r"I\(x > 0\)"),
        ("y ~ a:offset(b)", {}, "term of its own"),
        ("y ~ I(0 < a < 1)", {}, "a < x & x < b"),
        ("y ~ max(a, 0)", {}, "pmax"),
        ("y ~ mean(a)", {}, "same for every row"),
        ("y ~ I(k == c(1, 2))", {}, "%in%"),
        ("y ~ I(g > 'u')", {}, r"ordered\("),
        ("y ~ as.numeric(g)", {}, r"ordered\("),
        ("y ~ year(k)", {}, "dates"),
        ("y ~ C(g, contr.sum)", {}, "reference level"),
        ("y ~ factor(g, levels=c('u', 'v'))", {}, "'w'.*`where`"),
        ("y ~ cut(k, 1:3, labels=c('x', 'y'))", {}, "no level.*`where`"),
        ("y ~ bs(a, intercept=TRUE)", {}, "It is bs"),
        ("log1p(y) ~ y", {}, "both the target"),
        ("y ~ a", {"where": "k = 2"}, "`where`.*`==`"),
        ("y ~ a", {"where": "k > 1 and a > 0"}, "`&`"),
        ("y ~ a", {"where": "k"}, "condition"),
        ("y ~ a", {"where": "k > 9"}, "fails `where`"),
        ("y ~ a", {"weights": "kk / 2"}, "no column 'kk'"),
        ("y ~ floor(a)", {"constraints": {"a": {"monotone": "increasing"}}}, r"cut\("),
        ("y ~ a", {"family": "Gamma"}, '"gamma".*"inverse"'),
        ("y ~ a", {"family": "multinomial"}, '"softmax"'),
        ("y ~ a", {"family": "binomial(link='probit')"}, "`link`"),
        ("y ~ a", {"family": "inverse_gaussian", "link": "1/mu^2"}, "inverse_squared"),
        ("y ~ a", {"family": "binomial"}, "`trials`"),
        ("g ~ a", {"family": "binomial"}, "softmax"),
    ],
)
def test_a_refusal_names_the_nearest_thing_that_works(formula, spec, words):
    with pytest.raises(InputError, match=words):
        model_of(formula, **spec)
