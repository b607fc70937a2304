"""How far a fit is from R's answer to the same request."""

import re

import numpy as np

from glm_engine import fit

# polr and multinom stop early or differentiate numerically, so their answers have fewer digits.
_ROUGH = {"ordinal": 1e-5, "softmax": 1e-5}


def tolerance(spec):
    return 1e-5 if spec.get("firth") or spec.get("power") == "estimate" else _ROUGH.get(spec["family"], 1e-6)


def differences(data, new, spec, answer):
    """The largest relative difference in each quantity that R gave. A coefficient's unit is at least its error."""
    model = fit(data, **spec)
    summary, found = model.summary, {}
    for name, value in answer.get("summary", {}).items():
        found[name] = _relative(summary[name], value, 1e-3)
    for name, value in answer.get("parameters", {}).items():
        found[name] = _relative(summary.parameters[name], value, 1)
    if table := answer.get("coefficients"):
        ours = {_plain(f"{c['class']}/" * (c["class"] is not None) + c.name): c for c in summary.coefficients}
        names = list(map(_plain, table["name"]))
        assert list(ours) == names, (list(ours), names)
        floors = {"estimate": np.nan_to_num(np.array(table["std_error"], float)), "std_error": 0, "p_value": 0.05}
        found |= {key: _relative([ours[n][key] for n in names], table[key], floor) for key, floor in floors.items()}
    if answer.get("wald"):
        chi2 = [t.statistic and t.statistic * (t.df if t.test == "F" else 1) for t in summary.terms]
        found["wald"] = _relative(chi2, answer["wald"], 1)
    if "mean" in answer:
        predicted = model.predict(new, include=["interval"] * ("lower" in answer)).fields()
        floor = 1e-3 * np.abs(np.array(answer["mean"], float)).max()
        found |= {
            key: _relative(predicted[key], answer[key], floor) for key in ("mean", "lower", "upper") if key in answer
        }
    return found


def _relative(ours, theirs, floor):
    ours, theirs = np.array(ours, float), np.array(theirs, float)
    theirs = np.where(np.isfinite(theirs), theirs, np.nan)
    if ours.shape != theirs.shape or (np.isnan(ours) != np.isnan(theirs)).any():
        return np.inf
    return float(np.nan_to_num(np.abs(ours - theirs) / np.maximum(np.abs(theirs), np.maximum(floor, 1e-300))).max())


def _plain(name):
    """One spelling for R's name and the engine's."""
    name = re.sub(r"\bC\(([\w.]+)[^)]*\)", r"\1", name.replace(" ", "").replace("(Intercept)", "(intercept)"))
    name = re.sub(r"\bc\((.*?)\)", r"[\1]", name)
    name = re.sub(r"\b(cut|[bn]s)\(([\w.]+),[^()]*\][^()]*\)", r"\1(\2)", name)  # Without breaks and knots.
    return re.sub(r"\)(\d+)", r")[\1]", name)
