"""Count how many of the calls on R's help pages give R's answer here.

python -m benchmarks.r_examples CALLS.jsonl      runs extract.R first, if that file does not exist yet
"""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from glm_engine import EngineError, fit
from glm_engine.data.table import Table
from glm_engine.design.outcome import usable
from glm_engine.families import FAMILIES as OFFERED
from glm_engine.formula.target import BINOMIALS

RESULTS = Path(__file__).parents[1] / "results" / "r_examples.json"
FITTERS, REWRITINGS = ("lm", "glm", "lmer", "gam"), ("constant", "column", "matrix")
# R's glm stops once the deviance changes by 1e-8 of itself, which leaves about four digits in the estimates.
TOLERANCE, GROUP_TOLERANCE = 1e-3, 5e-3
# A smooth's fitted values may differ by this share of R's standard errors, as a root mean square.
SMOOTH_TOLERANCE = 0.1
# The translations of the page "Coming from R". extract.R makes those of variables, and notes them in `rewritten`.
FIELDS = {"weights": "weights", "subset": "where", "offset": "offset"}
FAMILIES = {"Gamma": "gamma", "inverse.gaussian": "inverse_gaussian", "Beta regression": "beta"}
FAMILIES |= {"Negative Binomial": "negative_binomial", "Tweedie": "tweedie", "Ordered Categorical": "ordinal"}
QUASI = {"constant": "gaussian", "mu": "quasipoisson", "mu(1-mu)": "quasibinomial", "mu^2": "gamma"}
WHOLE_POWERS = {0: "gaussian", 1: "quasipoisson", 2: "gamma", 3: "inverse_gaussian"}
LINKS = {"1/mu^2": "inverse_squared", "mu^0": "log", "mu^1": "identity"}
# An entry of gam's `knots`, which moves into that column's smooth.
KNOTS = r"(\w+) = (c\([^()]*\))"
# These change how R gets to a fit or what it keeps of it, and not the fit.
NEEDLESS = {"na.action", "method", "control", "start", "etastart", "mustart", "optimizer", "trace", "verbose", "maxit"}
NEEDLESS |= {"x", "y", "qr", "model", "epsilon", "contrasts", "singular.ok"}
# It serves only NCV, and R is asked for REML.
NEEDLESS |= {"nei"}


class NoEquivalent(Exception):
    """The call cannot be put as a request."""


def family_of(call):
    """The fields that say which family it is."""
    name, _, parameter = call["family"].rstrip(")").partition("(")
    request = {"family": FAMILIES.get(name, name)}
    if name == "quasi":
        request["family"] = QUASI.get(call["variance"], "inverse_gaussian")
    request["link"] = None if name == "Ordered Categorical" else LINKS.get(call["link"][0], call["link"][0])
    if name == "Tweedie":
        given = parameter or re.search(r"var.power = ([\d.]+)|$", call["family_call"])[1]
        request["power"] = "estimate" if parameter.startswith("p=") else given and float(given)
        if request["power"] in WHOLE_POWERS:
            request["family"] = WHOLE_POWERS[request.pop("power")]
    if name == "Negative Binomial" and re.search(r"negbin|negative.binomial", call["family_call"]):
        request["theta"] = float(parameter)
    return request


def request_for(call):
    arguments = dict(call["arguments"] or {})
    request = {"formula": call["formula"], "missing": "drop"} | family_of(call)
    request |= {ours: arguments.pop(theirs) for theirs, ours in FIELDS.items() if theirs in arguments}
    smoothing = {"method": "ML"} if arguments.pop("REML", "T") in ("FALSE", "F") else {}
    if arguments.pop("select", "F") in ("TRUE", "T"):
        smoothing["select"] = True
    if re.fullmatch(r"[\d.]+", arguments.get("gamma", "")):
        smoothing["gamma"] = float(arguments.pop("gamma"))
    request["smoothing"] = smoothing or None
    if re.fullmatch(rf"list\(({KNOTS}(, )?)+\)", arguments.get("knots", "")):
        for column, knots in re.findall(KNOTS, arguments.pop("knots")):
            request["formula"] = request["formula"].replace(f"s({column},", f"s({column}, knots = {knots},")
    if others := arguments.keys() - NEEDLESS:
        raise NoEquivalent(f"No field stands for the argument {', '.join(sorted(others))}.")
    return request


def table_of(call):
    def column(given):
        if "levels" in given:
            codes = [-1 if code is None else code for code in given["codes"]]
            return pd.Series(pd.Categorical.from_codes(codes, given["levels"], ordered=True))
        return given["values"]

    return {name: column(given) for name, given in (call["columns"] or {}).items()}


def fitted(model, table):
    """On the rows that R fitted, or gave a weight of 0."""
    rows = Table.of(table).select(model.training_needs.columns)
    rows, _ = usable(rows, model.spec.model_copy(update={"weights": None}), model.file.encoding.calculations)
    return model.predict(rows).mean.ravel("F")


def gap(ours, theirs, unit):
    ours, theirs = np.array(ours, float), np.array(theirs, float)
    if ours.shape != theirs.shape or (np.isnan(ours) != np.isnan(theirs)).any():
        return np.inf
    return float(np.nanmax(np.abs(ours - theirs) / np.maximum(unit, 1e-12), initial=0))


def gaps(model, mean, answer):
    """Each difference from R, over what is allowed."""
    summary, theirs = model.summary, np.array(answer["fitted"], float)
    size = max(theirs.std(), 1e-6 * abs(theirs.mean()))
    found = {"rows": gap(summary.rows, answer["rows"], 0.5)}
    if "edf" in answer:
        errors = np.array(answer["fitted_errors"], float)
        is_alike = mean.shape == theirs.shape == errors.shape
        miss = np.sqrt(np.mean(np.square(mean - theirs) / np.square(errors + 1e-12))) if is_alike else np.inf
        return found | {"fitted": miss / SMOOTH_TOLERANCE}
    if "sigma" in answer:
        deviations = sorted(effect.std_dev for effect in summary.random_effects)
        found["std_devs"] = gap(deviations, sorted(answer["std_devs"]), answer["sigma"]) / GROUP_TOLERANCE
        return found | {"fitted": gap(mean, theirs, size) / GROUP_TOLERANCE}
    found["fitted"] = gap(mean, theirs, size) / TOLERANCE
    found["deviance"] = gap([summary.deviance], answer["deviance"], max(answer["deviance"][0], 1e-6)) / TOLERANCE
    found["df_residual"] = gap(summary.df_residual, answer["df_residual"], 0.5)
    if "estimates" in answer:
        errors = np.array(answer["std_errors"], float)
        unit = np.fmax(errors, np.abs(np.array(answer["estimates"], float)))
        found["estimates"] = gap([row.estimate for row in summary.coefficients], answer["estimates"], unit) / TOLERANCE
        found["std_errors"] = gap([row.std_error for row in summary.coefficients], errors, unit) / TOLERANCE
    return found


def outcome(call):
    """One of "agrees", "differs", "refused" and "not on a table", and the reason."""
    if call["others"]:
        return "not on a table", f"It takes {', '.join(call['others'])} from R's workspace."
    try:
        model = fit(table := table_of(call), **request_for(call))
        found = gaps(model, fitted(model, table), call["answer"])
    except (NoEquivalent, EngineError) as error:
        return "refused", str(error)
    if not (over := {name: size for name, size in found.items() if not size <= 1}):
        return "agrees", ""
    findings = [finding.code for finding in model.summary.findings]
    sizes = ", ".join(f"{name} by {size:.2g} tolerances" for name, size in over.items())
    return "differs", f"In {sizes}. Findings: {', '.join(findings) or 'none'}."


def why_not_statable(call):
    """Why no request can state the call, or None. It reads the call alone, and never what became of it here.

    A basis, an option or a link that is not offered is no such reason, even if its value is an object of R's.
    """
    family = OFFERED.get(family_of(call)["family"])
    targets = 2 if family and family.name in BINOMIALS else 1
    reasons = {
        "a family that is not offered": family is None,
        "several targets or linear predictors": call["targets"] > targets or call["formula"].startswith("list("),
        "a function of the example or of a foreign package": call["foreign"],
        "variables that are not columns of one table": call["others"],
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def judged(call):
    result, reason = outcome(call)
    if result != "agrees":
        print(call["page"], call["call"], result, reason, sep=" | ", flush=True)
    return {
        "page": call["page"],
        "fitter": call["fitter"],
        "result": result,
        "not_statable": why_not_statable(call),
        "rewritten": call["rewritten"],
        "reason": reason[:120],
    }


def tally(entries):
    return {"calls": len(entries)} | Counter(entry["result"] for entry in entries)


def main(path):
    if not Path(path).exists():
        subprocess.run(["Rscript", Path(__file__).with_name("extract.R"), path], check=True)
    entries = [judged(json.loads(line)) for line in Path(path).read_text().splitlines()]

    def by_fitter(entries):
        found = {name: tally([entry for entry in entries if entry["fitter"] == name]) for name in FITTERS}
        return found | {"all": tally(entries)}

    reasons = sorted({entry["not_statable"] for entry in entries} - {None})
    counts = {
        "all": by_fitter(entries),
        "statable": by_fitter([entry for entry in entries if not entry["not_statable"]]),
        "not_statable": {why: tally([entry for entry in entries if entry["not_statable"] == why]) for why in reasons},
        "rewritten": {kind: tally([entry for entry in entries if kind in entry["rewritten"]]) for kind in REWRITINGS}
        | {"any": tally([entry for entry in entries if entry["rewritten"]])},
    }
    print(json.dumps(counts))
    others = [entry for entry in entries if entry["result"] != "agrees"]
    RESULTS.write_text(json.dumps({"counts": counts, "not_agreeing": others}, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
