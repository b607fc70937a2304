"""A chart is read as a person would read it, by its ticks, key and note, and every point is put to `/predict`."""

import re

import numpy as np
import pytest

from glm_engine import Model, fit
from glm_engine.report import effects
from glm_engine.report.aggregates import Aggregates, drawn_terms
from glm_engine.report.plots.canvas import COLOURS, style
from glm_engine.report.plots.terms import effect_charts
from glm_engine.report.scales import Space

ROWS = 500
_random = np.random.default_rng(1)
DATA = {
    "x": _random.uniform(0, 10, ROWS),
    "z": _random.normal(size=ROWS),
    "skewed": _random.lognormal(0, 2, ROWS),
    "malus": np.maximum(_random.integers(-9, 12, ROWS), 0),
    "calls": _random.poisson(1.5, ROWS),
    "few": _random.choice([0, 1, 2], ROWS),
    "band": _random.choice(["<25", "25-29", "30-100", "100+"], ROWS),
    "kind": _random.choice(["a", "b", "c"], ROWS),
    "firm": _random.choice([f"f{at}" for at in range(8)], ROWS),
    "u": _random.normal(size=ROWS),
    "p": _random.choice(["p1", "p2", "p3"], ROWS),
}
DATA["twice"] = 2 * DATA["u"]
DATA["q"] = np.where(DATA["p"] == "p1", "q2", _random.choice(["q1", "q2"], ROWS))  # The base cell is empty.
_eta = np.sin(DATA["x"]) / 2 + DATA["z"] / 3 + DATA["malus"] / 9 + (DATA["firm"] < "f4") * (1 + DATA["x"] / 9) / 2
DATA["y"] = _random.poisson(np.exp(_eta + (DATA["malus"] % 2) / 2))
DATA["event"] = (DATA["y"] > 2) * 1
# A formula takes at most one from each row.
TERMS = [
    ["x", "s(x)", "ns(x, df=3) * cut(calls, [1, 3])", "te(x, z)", "x * z", "s(x) + (x | firm)", "poly(x, 2) * kind"],
    ["ns(malus, df=3)", "malus + I(malus^2)", "malus + (1 | malus)", "cut(malus, [0, 4.5])"],
    ["band", "band * few", "poly(few, 2) + I(few^3)", "log(skewed) * band", "cut(skewed, [1, 10]) * band"],
    ["p * q", "u + twice", "p:u"],
]
FAMILIES = [("poisson", "y"), ("gaussian", "y"), ("bernoulli", "event")]


def settings(text):
    """The values that a key or a note names. For a band it is the end that the text includes, or one just inside."""
    found = {}
    for name, sign, value in re.findall(r"([a-z]+) ([=≤≥>]) (.+?)(?=, |\.?$|\. )", text):
        is_number = DATA[name].dtype.kind != "U"
        found[name] = float(value.replace("−", "-").replace(",", "")) + 1e-6 * (sign == ">") if is_number else value
    return found


def points(chart):
    """Each drawn point's settings and height."""
    axes, across = chart.axes, chart.axes.get_xlabel().removesuffix(" (log scale)")
    keys = [key.text for key in chart.keys if key.colour in COLOURS] or [""]
    is_level = DATA[across].dtype.kind == "U"
    for key, colour in zip(keys, COLOURS, strict=False):
        own = [line for line in axes.lines if line.get_color() == colour and line.get_transform() is axes.transData]
        x, y = (own[1] if is_level else own[0]).get_data()  # A level's whiskers come first.
        if is_level:
            x = [axes.get_xticklabels()[round(at)].get_text() for at in x]
        else:
            x = np.round(10**x, 9).tolist() if "log scale" in axes.get_xlabel() else x.tolist()
        kept = np.isfinite(y) if np.isfinite(y).sum() < 12 else np.zeros(len(y), bool)
        kept[:: len(y) // 12 + 1] = True
        yield from ((settings(key) | {across: x[at]}, y[at]) for at in np.flatnonzero(kept))


@pytest.mark.parametrize("seed", range(21))
def test_each_point_is_a_difference_of_predictions_and_each_gap_a_refusal(client, train, seed):
    family, target = FAMILIES[seed % 3]
    formula = f"{target} ~ " + " + ".join(terms[(seed + seed // 7 * at) % len(terms)] for at, terms in enumerate(TERMS))
    document = train(family=family, formula=formula, data={name: values.tolist() for name, values in DATA.items()})
    path = f"/models/{document['id']}"
    model = Model.from_json(client.get(f"{path}/export").content)
    kept = Aggregates.of(model, DATA) if seed % 4 else None
    space = Space.of(model, kept.scales if kept else {})
    other = {name: DATA[name][seed].item() for name in model.needs.columns} | {"firm": "unseen"}

    def predicted(*rows):
        return client.post(f"{path}/predict", json={"data": [other | row for row in rows], "include": ["eta"]})

    checked = set()
    for columns in (term for term in drawn_terms(model) if not effects.is_grouping(model, term)):
        with style():
            charts, is_determined = effect_charts(space, columns, kept)
        if not charts:
            assert not is_determined, (formula, columns)
            assert set(columns) <= {"u", "twice", "q"}, (formula, columns)
        for chart in (chart for chart in charts if not chart.title.startswith("The surface")):
            base, drawn = settings(chart.note), list(points(chart))
            rows, heights = zip(*(point for point in drawn if np.isfinite(point[1])), strict=True)
            eta = np.array(predicted(base, *(base | row for row in rows)).raise_for_status().json()["eta"])
            assert heights == pytest.approx(eta[1:] - eta[0], abs=1e-7), (formula, chart.title)
            for row in [row for row, height in drawn if np.isnan(height)][:3]:
                reply = predicted(base, base | row)
                assert reply.status_code == 422 or "separated" in reply.json(), (formula, chart.title, row)
            checked.update(columns)
    assert checked >= set(model.needs.columns) - {"u", "twice"}


def test_what_auto_chose_is_drawn_as_it_predicts():
    y = _random.poisson(np.exp(np.sin(DATA["x"]) * (DATA["kind"] == "a") + (DATA["band"] == "<25") + 1.5))
    model = fit(DATA | {"y": y}, family="poisson", formula="y ~ auto(x, kind, band)")
    other, space = {"x": 1, "kind": "c", "band": "100+"}, Space.of(model, {})
    assert {"x", "kind"} in map(set, drawn_terms(model))
    for columns in drawn_terms(model):
        with style():
            (chart,), _ = effect_charts(space, columns, None)
        rows, heights = zip(*points(chart), strict=True)
        eta = model.predict([other | settings(chart.note) | row for row in ({}, *rows)], include=["eta"]).eta
        assert heights == pytest.approx(eta[1:] - eta[0], abs=1e-7)


def test_a_banded_number_has_one_curve_for_each_band_and_another_is_sliced_at_its_quantiles():
    model = fit(DATA, family="poisson", formula="y ~ cut(calls, [3]) * ns(x, df=3) + z * malus")

    def keys(*columns):
        kept = Aggregates.of(model, DATA)
        with style():
            charts, _ = effect_charts(Space.of(model, kept.scales), columns, kept)
        return [[key.text for key in chart.keys if key.shape == "line"] for chart in charts]

    assert keys("calls", "x") == [["calls ≤ 3", "calls > 3"]]
    quantiles = np.quantile(DATA["malus"], [0.1, 0.5, 0.9], method="nearest")
    assert keys("z", "malus") == [[], [f"malus = {value}" for value in quantiles]]


def test_without_rows_a_number_is_still_measured_from_where_its_rows_lay():
    data = {"y": DATA["y"], "size": DATA["skewed"], "flag": DATA["event"]}
    model = Model.from_json(fit(data, family="poisson", formula="y ~ log(size) + flag").to_json())
    assert "Relative to size = 1." in model.plot("size")._repr_svg_()
    assert model.plot("flag").axes[0].lines[1].get_xdata().tolist() == [0, 1]


def test_a_map_lies_the_right_way_round_and_its_contours_are_predictions():
    data = {"y": DATA["y"], "lat": 60 + DATA["x"] / 5, "lon": 10 + DATA["z"]}
    model = fit(data, family="poisson", formula="y ~ lat + lon")
    kept = Aggregates.of(model, data)
    with style():
        (chart,), _ = effect_charts(Space.of(model, kept.scales), drawn_terms(model)[-1], kept)
    assert (chart.axes.get_xlabel(), chart.axes.get_ylabel()) == ("lon", "lat")
    assert chart.axes.get_aspect() == pytest.approx(1 / np.cos(np.radians(61)), rel=0.01)
    base = {name: [float(value)] for name, value in re.findall(r"(lon|lat) = (\d+(?:\.\d+)?)", chart.note)}
    assert len(chart.axes.texts) > 3
    for text in chart.axes.texts:
        lon, lat = text.get_position()
        ratio = model.predict({"lon": [lon], "lat": [lat]}).mean / model.predict(base).mean
        assert ratio == pytest.approx(float(text.get_text()), rel=0.01)


def test_a_part_of_a_time_is_drawn_along_itself():
    times = np.datetime64("2022-01-03T00") + _random.integers(20_000, size=ROWS)
    model = fit({"y": DATA["y"], "t": times}, family="poisson", formula="y ~ ns(hour(t), df=4) + factor(weekday(t))")
    x, y = model.plot("hour(t)").axes[0].lines[1].get_data()
    assert x.tolist() == list(range(24))
    eta = model.predict({"t": np.datetime64("2022-01-03T00") + np.arange(24)}, include=["eta"]).eta
    assert np.diff(y) == pytest.approx(np.diff(eta))


def test_a_bars_height_is_its_share():
    x = np.repeat([0, 25, 50, 95, 100], [200, 100, 25, 100, 75])
    data = {"y": DATA["y"], "x": x}
    (bars,) = fit(data, family="poisson", formula="y ~ x").plot("x", data=data).axes[0].patches
    corners = bars.get_xy()[:20].reshape(5, 4, 2)
    assert corners[:, :, 0].mean(axis=1) == pytest.approx([0, 25, 50, 95, 100])
    assert corners[:, 1, 1] / corners[0, 1, 1] == pytest.approx([1, 0.5, 0.125, 0.5, 0.375])
