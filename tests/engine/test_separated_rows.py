"""A prediction that rests on an infinite estimate is marked, and no other is."""

import numpy as np
import pytest

from glm_engine import Model, fit
from tests.engine.samples import rows_of, simulate


def marked(model, data, **options):
    return Model.from_json(model.to_json()).predict(data, **options).separated


@pytest.mark.parametrize("level", ["u", "v"])
@pytest.mark.parametrize("formula", ["y ~ a + g", "y ~ a * g", "y ~ g + t - 1", "y ~ t + g"])
@pytest.mark.parametrize("family", ["poisson", "bernoulli", "tweedie", "negative_binomial", "softmax", "ordinal"])
def test_only_the_rows_of_a_separated_level_are_marked(family, formula, level):
    data, _, _ = simulate(family)
    data |= {"y": np.where(data["g"] == level, 0, data["y"]), "t": 1.7e9 * ("- 1" not in formula) + 1e3 * data["b"]}
    model = fit(data, family=family, formula=formula.replace(" - 1", "") if family == "ordinal" else formula)
    assert marked(model, data) == np.flatnonzero(data["g"] == level).tolist()
    assert marked(model, rows_of(data, data["g"] != level)) is None


@pytest.mark.parametrize("origin", [0, 2020, 1.7e9])
def test_a_split_along_a_number_spares_the_rows_on_it(origin):
    data = {"x": origin + np.array([-2, -1, 0, 0, 0, 1, 2]), "y": [0, 0, 0, 1, 1, 1, 1]}
    assert marked(fit(data, family="bernoulli", target="y"), data) == [0, 1, 5, 6]


def test_complete_separation_marks_every_row():
    data = {"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}
    assert marked(fit(data, family="bernoulli", target="y"), data) == [0, 1, 2, 3]
    assert marked(fit(data, family="bernoulli", target="y", firth=True), data) is None


def test_the_average_effect_rests_on_a_separated_level():
    model = fit({"g": list("aabbcc"), "y": [0, 0, 1, 2, 3, 1]}, family="poisson", target="y")
    assert marked(model, {"g": ["b", "new", "a"]}, unseen="average") == [1, 2]


def test_marks_keep_their_rows_across_blocks():
    model = fit({"g": list("aabb"), "y": [0, 0, 1, 2]}, family="poisson", target="y")
    found = model.predict({"g": np.resize(list("bba"), 300_000)})
    assert found.separated == list(range(2, 300_000, 3))
    assert [part.separated for part in found.split([0, 2, 4, 9, 300_000])[:3]] == [None, [0], [1, 4]]
