"""A column means one thing, whatever holds it."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from glm_engine import Files, InputError, Model, fit, update

DAYS = [datetime.date(2024, 1, 13) + datetime.timedelta(30 * at) for at in range(6)]
TREND = [1 + 0.5 * (day - datetime.date(1970, 1, 1)).days for day in DAYS]
IDS = [1234567890123456701, 1234567890123456702, 1234567890123456703]
TIMES = {
    "dates": DAYS,
    "text": list(map(str, DAYS)),
    "text with zones": [f"{day}T02:00:00+02:00" for day in DAYS],
    "numpy": np.array(DAYS, "datetime64[D]"),
    "pandas": pd.Series(pd.to_datetime(DAYS)).astype("datetime64[ns]"),
    "pandas with a zone": pd.Series(pd.to_datetime(DAYS, utc=True)).dt.tz_convert("Asia/Tokyo"),
    "pandas objects": pd.Series(DAYS),
    "polars": pl.Series(DAYS),
    "arrow": pa.array(DAYS),
}


def gaussian(data, formula, **spec):
    return fit(data, family="gaussian", formula=formula, **spec)


def estimates(model):
    return {row.name: row.estimate for row in model.summary.coefficients}


def as_released(model):
    """Without what format 1 did not store about its columns."""
    document = json.loads(model.to_json())
    del document["encoding"]["times"], document["encoding"]["decimals"]
    for variable in document["encoding"]["variables"]:
        variable.pop("lenient", None)
    return Model.from_json(json.dumps(document))


@pytest.mark.parametrize("form", TIMES)
def test_a_time_counts_days_and_has_one_spelling_as_a_level(form):
    data = {"day": TIMES[form], "y": TREND}
    trend, levels = gaussian(data, "y ~ day"), gaussian(data, "y ~ C(day)")
    assert estimates(trend) == pytest.approx({"(intercept)": 1, "day": 0.5}, abs=1e-6)
    assert levels.inputs[0].levels == list(map(str, DAYS))
    for other in TIMES.values():
        assert trend.predict({"day": other}).mean == pytest.approx(TREND)
        assert levels.predict({"day": other}).mean == pytest.approx(TREND)


def test_times_serve_in_calculations_imputation_and_updates():
    data = {"start": [*DAYS[:5], None], "end": ["2025-01-01T12:00"] * 6, "y": [1, 3, 2, 5, 4, 3]}
    model = gaussian(data, "y ~ I(end - start)", missing="impute")
    days = [(datetime.date(2025, 1, 1) - day).days + 0.5 for day in [*DAYS[:5], DAYS[2]]]
    assert list(estimates(model).values()) == pytest.approx(np.polyfit(days, data["y"], 1)[::-1])
    assert estimates(update(model, data)) == pytest.approx(estimates(model))


def test_months_are_times_but_seasons_are_labels():
    months = gaussian({"x": ["2024-01", "2024-02", "2024-03"], "y": [0, 31, 60]}, "y ~ x")
    assert months.predict({"x": ["2024-04"]}).mean == pytest.approx([91])
    assert len(estimates(gaussian({"x": ["2009-10", "2010-11", "2011-12"], "y": [0, 5, 1]}, "y ~ x"))) == 3


@pytest.mark.parametrize("cell", [19800, "soon", "2024-02-30"])
def test_only_a_time_will_do_for_a_time(cell):
    with pytest.raises(InputError, match="'day' must hold dates or instants, but row 0"):
        gaussian({"day": DAYS, "y": TREND}, "y ~ day").predict([{"day": cell}])


@pytest.mark.parametrize("cell", [DAYS[0], "2024-01-13"])
def test_a_time_will_not_do_for_a_number(cell):
    with pytest.raises(InputError, match="'x' must hold numbers"):
        gaussian({"x": range(6), "y": TREND}, "y ~ x").predict([{"x": cell}])


def test_a_stray_among_dates_does_not_make_them_labels():
    data = {"day": [*map(str, DAYS[:5]), "unknown"], "y": TREND}
    with pytest.raises(InputError, match=r"row 5 holds 'unknown'.* in C\(\)"):
        gaussian(data, "y ~ day")
    assert "day[unknown]" in estimates(gaussian(data, "y ~ C(day)"))


@pytest.mark.parametrize("holder", [list, pd.Series, pa.array])
def test_a_duration_counts_days(holder):
    durations = holder([datetime.timedelta(hours=hours) for hours in (12, 48, 72)])
    assert estimates(gaussian({"x": durations, "y": [0.5, 2, 3]}, "y ~ x"))["x"] == pytest.approx(1)


@pytest.mark.parametrize("cells", [[None] * 30, [f"P{at}" for at in range(30)], np.ones(30, complex)])
def test_a_column_that_cannot_be_used_can_be_left_out_of_a_formula(cells):
    data = {"bad": cells, "x": np.arange(30) % 4, "y": np.arange(30) % 7}
    with pytest.raises(InputError, match=r"'bad'.*`formula`"):
        gaussian(data, "y ~ .", missing="impute")
    assert list(estimates(gaussian(data, "y ~ . - bad", missing="impute"))) == ["(intercept)", "x"]


def in_parquet(frame, folder):
    pq.write_table(pa.table(frame), folder / "rows.parquet", row_group_size=3)
    return Files([folder / "rows.parquet"])


HOLDERS = {
    "pandas": lambda frame, _: frame,
    "arrow": lambda frame, _: pa.table(frame),
    "parquet": in_parquet,
    "polars": lambda frame, _: pl.DataFrame(
        {"g": pl.Series(list(frame["g"]), dtype=pl.Enum(list(frame["g"].cat.categories))), "x": list(frame["x"])}
    ),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_declared_order_gives_the_reference_and_the_classes(holder, tmp_path):
    def held(cells, order):
        frame = pd.DataFrame({"g": pd.Categorical(cells, order), "x": np.arange(len(cells)) % 5})
        return HOLDERS[holder](frame, tmp_path)

    sizes = held(["high", "low", "mid"] * 6, ["unused", "low", "mid", "high"])
    assert list(estimates(gaussian(sizes, "x ~ g"))) == ["(intercept)", "g[mid]", "g[high]"]
    assert fit(sizes, family="ordinal", formula="g ~ x").summary.classes == ["low", "mid", "high"]
    status = held(["case", "control"] * 6, ["control", "case"])
    assert fit(status, family="bernoulli", formula="g ~ x").summary.classes == ["control", "case"]


def test_an_order_that_nobody_chose_is_not_declared(tmp_path):
    cells, x = ["mid", "low", "high"] * 4, np.arange(12) % 5
    met = pl.DataFrame({"g": pl.Series(cells, dtype=pl.Categorical), "x": x})
    met.write_parquet(tmp_path / "polars.parquet")
    sorted_for_us = pd.DataFrame({"g": pd.Categorical(cells), "x": x})
    for data in (met, Files([tmp_path / "polars.parquet"]), sorted_for_us, in_parquet({"g": cells, "x": x}, tmp_path)):
        with pytest.raises(InputError, match="list its order"):
            fit(data, family="ordinal", formula="g ~ x")


@pytest.mark.parametrize("holder", ["pandas", "arrow", "parquet"])
def test_a_categorical_of_numbers_is_labels_but_still_has_its_values(holder, tmp_path):
    frame = pd.DataFrame({"zone": pd.Categorical([1, 2, 3] * 2), "y": [10, 30, 15] * 2})
    model = gaussian(HOLDERS[holder](frame, tmp_path), "y ~ zone")
    assert model.predict({"zone": [1, 2, 3]}).mean == pytest.approx([10, 30, 15])
    assert gaussian({"zone": [1, 2], "y": [2, 4]}, "y ~ zone").predict(frame[:3]).mean == pytest.approx([2, 4, 6])


@pytest.mark.parametrize("bands", [pd.cut([1, 5, 20] * 2, [0, 2, 10, 30]), pd.qcut([1, 5, 20] * 2, 3)])
def test_the_bands_of_pandas_are_labels_in_their_order(bands):
    frame = pd.DataFrame({"band": bands, "y": [10, 30, 15] * 2})
    model = gaussian(frame, "y ~ band")
    assert model.inputs[0].levels == list(map(str, bands.categories))
    for rows in (frame, pa.table(frame), {"band": list(map(str, bands))}):
        assert model.predict(rows).mean == pytest.approx(frame["y"])


@pytest.mark.parametrize(
    "ids",
    [
        [*IDS, None],
        pa.array([*IDS, None]),
        pd.Series([*IDS, None], dtype="Int64"),
        pl.Series([*IDS, None]),
        pa.array([*map(Decimal, IDS), None], pa.decimal128(38, 0)),
    ],
)
def test_long_ids_stay_apart(ids):
    model = gaussian({"store": ids, "y": [10, 30, 15, 5]}, "y ~ C(store)", missing="impute")
    assert model.predict({"store": IDS}).mean == pytest.approx([10, 30, 15])


def test_a_released_model_matches_the_long_ids_that_it_rounded():
    model = gaussian({"store": [float(IDS[0]), 7.0], "y": [1, 2]}, "y ~ C(store)")
    assert as_released(model).predict({"store": IDS[:1]}).mean == pytest.approx([1])
    with pytest.raises(InputError, match="seen in training"):
        model.predict({"store": IDS[:1]})


def test_a_float32_is_the_decimal_that_it_was_written_as():
    data, short = {"x": [0.5, 0.6, 0.7, 0.8], "y": [1, 1, 3, 3]}, np.array([0.6, 0.7], np.float32)
    for formula in ("y ~ cut(x, [0.6])", "y ~ C(x)"):
        for trained in (data, data | {"x": np.array(data["x"], np.float32)}):
            for x in (short, pa.array(short), list(short), [0.6, 0.7]):
                assert gaussian(trained, formula).predict({"x": x}).mean == pytest.approx([1, 3])
    assert as_released(gaussian(data, "y ~ cut(x, [0.6])")).predict({"x": short}).mean == pytest.approx([3, 3])
    widened = gaussian({"x": short.astype(float), "y": [1, 3]}, "y ~ C(x)")
    assert widened.predict({"x": short}).mean == pytest.approx([1, 3])


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("y ~ flag", ["(intercept)", "flag"]),
        ("y ~ flag * x", ["(intercept)", "flag", "x", "flag:x"]),
        ("y ~ g + flag - 1", ["g[a]", "g[b]", "flag"]),
        ("y ~ flag - 1", ["flag[0]", "flag[1]"]),
        ("y ~ flag:x", ["(intercept)", "flag[0]:x", "flag[1]:x"]),
        ("y ~ flag / x", ["(intercept)", "flag[1]", "flag[0]:x", "flag[1]:x"]),
    ],
)
@pytest.mark.parametrize("holder", [list, pa.array, pl.Series, lambda cells: pd.Series(cells, dtype="boolean")])
def test_a_boolean_is_coded_as_in_r(formula, names, holder):
    flags, chance = [True, False, False, True] * 3 + [None], np.random.default_rng(0)
    data = {"x": chance.normal(size=13), "y": chance.normal(size=13), "g": ["a", "b"] * 6 + ["a"]}
    model = gaussian(data | {"flag": holder(flags)}, formula, missing="drop")
    as_text = [flag if flag is None else str(flag) for flag in flags]
    as_factor = gaussian(data | {"flag": as_text}, formula, missing="drop")
    assert list(estimates(model)) == names
    assert list(estimates(model).values()) == pytest.approx(list(estimates(as_factor).values()))


@pytest.mark.parametrize(
    ("cells", "values"),
    [(["8.9%", "-1 %", "120%"], [0.089, -0.01, 1.2]), (["$1,200.50", "-$3", "$1,200"], [1200.5, -3, 1200])],
)
def test_amounts_in_text_are_numbers(cells, values):
    model = gaussian({"x": cells, "y": values}, "y ~ x")
    assert estimates(model) == pytest.approx({"(intercept)": 0, "x": 1}, abs=1e-9)
    with pytest.raises(InputError, match="row 3 holds '€5'"):
        model.predict({"x": [*cells, "€5"]})


@pytest.mark.parametrize("ids", [[f"P{at}" for at in range(40)], list(range(40)), [IDS[0] + at for at in range(40)]])
def test_a_repeated_row_does_not_hide_an_id(ids):
    data = {"policy_id": [*ids, ids[0], None], "y": np.arange(42) % 3}
    with pytest.raises(InputError, match="looks like an id"):
        fit(data, family="gaussian", target="y", missing="impute")
    assert fit(data, family="gaussian", target="y", features=[]).summary.rows == 42


def test_a_reference_level_counts_wherever_it_is_named():
    data = {"g": list("abc") * 4, "x": np.arange(12) % 5, "y": np.arange(12) % 7}
    assert "g[a]" in estimates(gaussian(data, 'y ~ C(g) + x:C(g, ref="b")'))
    with pytest.raises(InputError, match="no level 'zzz'"):
        gaussian(data, 'y ~ C(g) + x:C(g, ref="zzz")')
    with pytest.raises(InputError, match="another `ref`"):
        gaussian(data, 'y ~ C(g, ref="c") + x:C(g, ref="b")')


def test_a_number_is_offered_no_near_level_and_the_remedy_works():
    model = gaussian({"x": [0.9, 0.3], "y": [1, 3]}, "y ~ C(x)")
    with pytest.raises(InputError, match=r"holds 0\.6\. To predict"):
        model.predict({"x": [0.6]})
    assert model.predict({"x": [0.6]}, unseen="average").mean == pytest.approx([2])


def test_a_folder_gives_its_partitions_and_not_its_leftovers(tmp_path):
    rows = pa.table({"year": [2023, 2024] * 3, "zone": list("aabbcc"), "y": [1, 3, 2, 4, 5, 7]})
    pq.write_to_dataset(rows, tmp_path, ["year", "zone"])
    pq.write_to_dataset(rows, tmp_path / "_temporary", ["year", "zone"])
    model = fit(Files([tmp_path]), family="gaussian", target="y")
    assert estimates(model) == pytest.approx(estimates(fit(rows, family="gaussian", target="y")))
    assert model.summary.rows == model.evaluate(Files([tmp_path]))["rows"] == 6
