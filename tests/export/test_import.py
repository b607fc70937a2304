"""A model file is untrusted input."""

import base64
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

from glm_engine import InputError, Limits, Model, fit
from glm_engine.model.file import ModelFile
from tests.export import samples
from tests.export.mutations import exercise, mutated


def _document(name):
    return json.loads(samples.model(name).to_json(with_curvature=True))


@pytest.mark.parametrize("name", samples.SPECS)
def test_a_real_file_comes_back_the_same(name):
    document = samples.model(name).to_json(with_curvature=True)
    model, rows = Model.from_json(document), samples.training(12, 2)
    assert model.to_json() == samples.model(name).to_json()
    assert np.array_equal(model.predict(rows).mean, samples.model(name).predict(rows).mean)


@pytest.mark.parametrize("name", samples.TERMS)
def test_a_pickled_model_keeps_its_summary_and_intervals(name):
    model, rows = samples.model(name), samples.training(12, 2)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.summary == model.summary
    if not model.file.no_intervals:
        assert np.array_equal(*(own.predict(rows, include=["interval"]).upper for own in (copy, model)))


@pytest.mark.parametrize("first", range(0, 600, 150))
def test_a_damaged_file_fails_only_with_the_engines_errors(first):
    opened = [exercise(mutated(seed)) for seed in range(first, first + 150)]
    assert 15 < sum(opened) < 135


@pytest.mark.parametrize(
    ("name", "path", "value", "named"),
    [
        ("dirichlet-log", "spec.trials", "tries", "trials"),
        ("binomial-probit", "spec.exposure", "years", "log link"),
        ("gaussian-log", "memory.pearson", -1, "memory"),
        ("gaussian-log", "summary.rows", 10**400, "rows"),
        ("gaussian-log", "summary.df_residual", 10**400, "rows"),
        ("gaussian-log", "summary.parameters", {"other": float("nan")}, "parameters"),
        ("all zero", "summary.parameters", {"alpha": "x"}, "parameters"),
        ("perceptron", "summary.parameters", {"updates": [1]}, "parameters"),
        ("gaussian-log", "high", [-1], "range"),
        ("gaussian-log", "cell_weights", [1, -1, 0], "weighting"),
        ("gaussian-log", "curvature", "é", "not a valid model file"),
        ("gaussian-log", "std_errors", [1], "std_errors"),
        ("gaussian-log", "separated", [[1]], "separated"),
        ("gaussian-log", "format_version", 1, "format 1"),
        ("negative_binomial-log", "summary.parameters", {"theta": 2.0}, "parameters"),
        ("negative_binomial-log", "spec.theta", 2.0, "theta"),
        ("tweedie-log", "spec.power", 1.2, "power"),
        ("gaussian-log", "format_version", 3, "Upgrade"),
        ("constrained", "binding", {"max": [1000]}, "binding"),
        ("smooths", "encoding.variables.0.support", [1, 2], "encoding"),
        ("thin plate", "encoding.terms.0.roughness", [[1]], "does not fit its variables"),
        ("thin plate", "encoding.variables.0.basis.order", 3, "weights for each knot"),
        ("thin plate", "encoding.variables.0.basis.kernel.power", 2.5, "whole power"),
        ("thin plate margin", "encoding.terms.1.levels", [4], "does not fit its variables"),
        ("absorbed", "encoding.terms.0.kind", "absorbed", "does not fit its variables"),
        ("ridge", "coefficients.0.-1", 0.5, "unseen group"),
        ("ridge", "random_effects.0.columns", [1, 12], "random_effects"),
        ("ridge", "random_effects.0.predictor", 1, "random_effects"),
        ("ridge", "random_effects.0.std_dev", -1, "random_effects"),
        ("ridge", "random_effects.0.std_errors", [1], "random_effects"),
        ("ridge", "random_effects.0.credibilities.0", 2, "credibilities"),
    ],
)
def test_an_impossible_value_is_refused(name, path, value, named):
    part = document = _document(name)
    *parents, key = (int(key) if key[-1].isdigit() else key for key in path.split("."))
    for parent in parents:
        part = part[parent]
    part[key] = value
    with pytest.raises(InputError, match=named):
        Model.from_json(json.dumps(document))


def test_a_term_without_a_column_is_refused():
    document = _document("gaussian-log") | {"low": [], "high": []}
    document["encoding"]["variables"][0]["expression"] = {"op": "number", "number": 1}
    with pytest.raises(InputError, match="encoding"):
        Model.from_json(json.dumps(document))


@pytest.mark.parametrize("limit", [{"classes": 3}, {"coefficients": 19}, {"curvature": 11}])
def test_a_file_is_held_to_the_limits_of_a_fit(limit):
    document = samples.model("softmax-logit").to_json(with_curvature=True)
    with pytest.raises(InputError, match=f"{next(iter(limit))}.* limit"):
        Model.from_json(document, limits=Limits(**limit))
    assert (
        Model.from_json(document, limits=Limits(**{name: size + 1 for name, size in limit.items()})).summary.rows == 400
    )


def test_factors_that_multiply_out_are_refused():
    names = list("abcdefghijkl")
    data = {name: ["only"] * 3 for name in names} | {"y": [1, 2, 4]}
    model = fit(data, family="poisson", formula=f"y ~ {':'.join(names)}", penalty={"alpha": 1})
    document = json.loads(model.to_json()) | {"memory": None, "coefficients": [[0] * 3001], "cell_weights": [1] * 3000}
    document["encoding"]["terms"] *= 3000
    document["std_errors"] = None
    with pytest.raises(InputError, match="encoding"):
        Model.from_json(json.dumps(document))


def test_a_long_list_is_refused_at_its_first_bad_entry():
    document = _document("gaussian-log")
    document["summary"]["findings"] = [{}] * 1000
    with pytest.raises(ValidationError) as caught:
        ModelFile.model_validate(document)
    assert caught.value.error_count() == 2


def test_a_compressed_pickled_or_empty_curvature_is_refused():
    document = _document("gaussian-log")
    arrays = dict(np.load(io.BytesIO(base64.b64decode(document["curvature"]))))
    root = arrays.pop("root")
    for save, changed in [(np.savez_compressed, root), (np.savez, root.astype(object)), (np.savez, root[..., :0])]:
        save(buffer := io.BytesIO(), root=changed, **arrays)
        with pytest.raises(InputError, match="damaged"):
            Model.from_json(json.dumps(document | {"curvature": base64.b64encode(buffer.getvalue()).decode()}))


@pytest.mark.parametrize("document", [b"", b"[]", b"{}", b"\xff", b"[" * 100_000, b'{"spec":' * 100_000], ids=len)
def test_what_is_no_model_is_refused(document):
    with pytest.raises(InputError, match="model file"):
        Model.from_json(document)


@pytest.mark.parametrize("name", ["inverse_gaussian-log", "tweedie-log"])
@pytest.mark.parametrize("dispersion", [1e-20, 1e-320])
def test_quantiles_close_in_on_the_mean_as_the_dispersion_vanishes(name, dispersion):
    document = _document(name)
    document["summary"]["dispersion"] = dispersion
    found = Model.from_json(json.dumps(document)).predict(samples.training(12, 2), quantiles=[0.1, 0.9])
    assert found.quantiles == pytest.approx(np.c_[found.mean, found.mean], rel=1e-8)


def _stored(name):
    return json.loads((Path(__file__).with_name("stored") / f"{name}.json").read_text())


@pytest.mark.parametrize("name", ["v1-negative_binomial-log", "v2-robust"])
def test_an_edited_estimate_is_both_shown_and_charged(name):
    stored = _stored(name)
    before = Model.from_json(json.dumps(stored["model"]))
    stored["model"]["coefficients"][0][0] += np.log(2)
    after = Model.from_json(json.dumps(stored["model"]))
    assert after.predict(stored["rows"]).mean == pytest.approx(2 * before.predict(stored["rows"]).mean)
    for field in ("ratio", "ratio_lower", "ratio_upper"):
        assert after.summary.coefficients[0][field] == pytest.approx(2 * before.summary.coefficients[0][field])


@pytest.mark.parametrize("name", ["tariff", "ordinal", "negative_binomial-log", "beta-logit", "softmax", "perceptron"])
def test_a_file_holds_each_estimate_once(name):
    document = _document(name)
    estimates = {*np.ravel(document.pop("coefficients")), *document.pop("shape")} - {0}
    estimates |= {row.ratio for row in samples.model(name).summary.coefficients} - {None, 1}
    numbers = []
    json.loads(json.dumps(document), parse_float=lambda text: numbers.append(float(text)))
    assert estimates
    assert estimates.isdisjoint(numbers)


def test_a_charge_for_the_reference_level_is_refused():
    document = _document("poisson-log")
    document["coefficients"][0] = [value or 0.1 for value in document["coefficients"][0]]
    with pytest.raises(InputError, match="reference level"):
        Model.from_json(json.dumps(document))
