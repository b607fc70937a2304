"""How far a fit with smooths, random effects or absorbed factors is from R's."""

import re

import numpy as np

from glm_engine import fit
from glm_engine.families.special import critical_value
from tests.engine.samples import rows_of

# So narrow an interval is the delta method's, whatever the link.
_NARROW = 0.001
TOLERANCE = 0.02


def differences(data, case):
    """The largest difference in each quantity that R gave. An estimate's is in R's standard errors."""
    model, answer = fit(data, **case["spec"]), case["answer"]
    summary = model.summary
    # mgcv's dispersion is Fletcher's or REML's, and the engine's is Pearson's. Errors are compared at the same one.
    scale = np.sqrt(answer["scale"] / summary.dispersion) if "scale" in answer else 1
    found = _of_predictions(model, rows_of(data, case["rows"]), answer, scale)
    found["edf"] = abs(summary.edf - answer["edf"] - _shape_parameters(summary, case["spec"]))
    if "dispersion" in answer:
        found["dispersion"] = _gap(summary.dispersion, answer["dispersion"])
    if table := answer.get("coefficients"):
        ours = {_plain(row.name): row for row in summary.coefficients}
        rows = [ours[_plain(name)] for name in table["name"]]
        found["estimate"] = _gap([row.estimate for row in rows], table["estimate"], table["std_error"])
        found["std_error"] = _gap([scale * row.std_error for row in rows], table["std_error"])
    if smooths := answer.get("smooths"):
        found |= _of_smooths(summary, smooths)
    for effect in answer.get("random_effects", ()):
        for name, size in _of_random_effect(summary, effect, scale).items():
            found[name] = max(size, found.get(name, 0))
    return found


def _shape_parameters(summary, spec):
    """Those that the engine counts and R does not. mgcv fixes the first threshold, and has an intercept for it."""
    return len(summary.classes) - 2 if spec["family"] == "ordinal" else int(spec["family"] == "beta")


def _of_predictions(model, rows, answer, scale):
    if "mean_error" not in answer:
        return {"mean": _gap(model.predict(rows).mean, answer["mean"], np.abs(answer["mean"]).mean())}
    predicted = model.predict(rows, include=["interval"], level=_NARROW)
    error = (predicted.upper - predicted.lower) / (2 * critical_value(_NARROW, model.summary.df_test))
    return {
        "mean": _gap(predicted.mean, answer["mean"], answer["mean_error"]),
        "mean_error": _gap(scale * error, answer["mean_error"]),
    }


def _of_smooths(summary, smooths):
    groups = {f"s({effect.group})" for effect in summary.random_effects}
    ours = [term for term in summary.terms if re.match(r"(s|te|ti|t2)\(", term.name) and term.name not in groups]
    if len(ours) < len(smooths["edf"]):  # A softmax's smooth is tested over all classes, and mgcv's in each.
        return {"smooth_edf": _gap([term.edf for term in ours], np.reshape(smooths["edf"], (-1, len(ours))).sum(0), 1)}
    found = {"smooth_edf": _gap([term.edf for term in ours], smooths["edf"], 1)}
    if "df" not in smooths:
        return found
    return found | {
        "smooth_df": _gap([term.df for term in ours], smooths["df"], 1),
        "p_value": _gap([term.p_value for term in ours], smooths["p_value"], np.maximum(smooths["p_value"], 0.05)),
    }


def _of_random_effect(summary, effect, scale):
    """lme4 names nested groups from the inside out."""
    parts = re.findall(r"[\w.]+", effect["group"])
    ours = next(
        own
        for own in summary.random_effects
        if set(own.group.split(":")) == set(parts) and _plain(own.term) == _plain(effect["term"])
    )
    order = [ours.group.split(":").index(part) for part in parts]
    by_level = {":".join(str(row.level).split(":")[at] for at in order): row for row in ours.levels}
    levels = [by_level[level] for level in effect["levels"]]
    if ours.std_dev == 0:
        return {"std_dev": effect["std_dev"] / np.sqrt(summary.dispersion)}
    found = {
        "std_dev": _gap(ours.std_dev, effect["std_dev"]),
        "level": _gap([row.effect for row in levels], effect["effect"], effect["std_error"]),
        "level_error": _gap([scale * row.std_error for row in levels], effect["std_error"]),
    }
    if effect.get("correlations"):
        found["correlation"] = _gap(list(ours.correlations.values()), effect["correlations"], 1)
    return found


def _gap(ours, theirs, unit=None):
    """Relative, unless a unit is given. A missing value is infinitely far."""
    ours, theirs = np.array(ours, float), np.array(theirs, float)
    assert ours.shape == theirs.shape
    return float(np.nan_to_num(np.abs((ours - theirs) / (theirs if unit is None else unit)), nan=np.inf).max())


def _plain(name):
    """One spelling for R's name and the engine's."""
    return ":".join(sorted(re.sub(r"[\[\] ]", "", name).lower().split(":")))
