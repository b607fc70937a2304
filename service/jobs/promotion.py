"""`promote`: a new version against the served one, on the rows that its fit held out."""

import math
from typing import Any

from glm_engine import Files, InputError, Model, Needs, Spec, Table, compare, listing, quote
from glm_engine.families import FAMILIES
from service.jobs import rows
from service.jobs.process import Message
from service.jobs.requests import Promote
from service.settings import Settings
from service.store.folders import Folders

_LOWER_IS_BETTER = {"deviance", "mean_deviance", "cross_entropy", "rmse", "mae"}
# Two fits of the same rows differ by about this share, with the order in which their sums were taken.
_ROUNDING = 1e-9


def check(rule: Promote, spec: Spec) -> None:
    if spec.holdout is None or spec.name is None:
        raise InputError("`promote` needs `name` and `holdout`: it compares that name's versions on the held-out rows.")
    if rule.metric not in (metrics := _metrics_of(spec)):
        remedy = f"Promote by one of {listing(metrics, len(metrics))}."
        raise InputError(f"A {spec.family} model has no score {quote(rule.metric)}. {remedy}")


def _metrics_of(spec: Spec) -> list[str]:
    family = FAMILIES[spec.family]
    has_classes = "classes" in family.target
    applies = {
        ("deviance", "mean_deviance"): family.has_deviance,
        ("log_likelihood",): family.has_likelihood and not spec.family.startswith("quasi"),
        ("rmse", "mae"): not has_classes,
        ("gini",): family.has_likelihood and family.target in ("number", "two classes"),
        ("accuracy", "auc", "precision", "recall", "f1"): has_classes,
        ("cross_entropy", "average_precision"): has_classes and family.has_likelihood,
    }
    return [metric for metrics in applies if applies[metrics] for metric in metrics]


def judge(settings: Settings, folders: Folders, job: Message, _progress: object) -> Message:
    """A message for `Verdict`."""
    rule, new = Promote.parse(job["promote"]), Model.from_json(job["new"], limits=None)
    assert new.summary.holdout is not None
    scores = rule.model_dump() | {"score": getattr(new.summary.holdout, rule.metric), "served_score": None}
    if "served" not in job:
        return {"passed": True, "reason": "No version was being served.", "scores": scores}
    served, title = Model.from_json(job["served"], limits=None), f"{job['name']}@{job['served_version']}"
    try:
        comparison = compare(served, new, _rows(settings, folders, job, served), held_out_by=new.spec)
        served_score, score = _scores(rule.metric, comparison)
        scores |= {"score": score, "served_score": served_score}
        passed, reason = _weigh(rule, score, served_score, title)
    except InputError as error:
        passed, reason = False, f"It cannot be compared with {title} on the held-out rows. {error.detail}"
    if added := [name for name in new.needs.columns if name not in served.needs.columns]:
        passed, reason = False, f"It needs {listing(added)}, which callers of {title} need not send. {reason}"
    return {"passed": passed, "reason": reason, "scores": scores}


def _rows(settings: Settings, folders: Folders, job: Message, served: Model) -> Table | Files:
    """The training rows, with the columns of both models."""
    origin, needs = rows.Origin(**job["source"]), served.training_needs
    extra = Needs(*([name for name in names if name not in origin.columns] for names in needs))
    origin = origin._replace(columns=origin.columns + extra.columns, labels=origin.labels + extra.labels)
    return rows.reopen(settings, folders, folders.work / job["id"], origin, None)


def _scores(metric: str, comparison: dict[str, Any]) -> tuple[float, float]:
    served, new = comparison["scores"]
    if served.get(metric) is None or new.get(metric) is None:
        raise InputError(f"They leave the score {quote(metric)} undefined.")
    if metric not in ("deviance", "mean_deviance") or not served["mean_deviance"]:
        return served[metric], new[metric]
    if comparison["difference"] is None:
        raise InputError("It predicts means that the served version's family does not allow.")
    # With another θ, power or family, a model's own deviance is on another scale. The served one's then judges both.
    rescaled = served[metric] * (1 + comparison["difference"] / served["mean_deviance"])
    return served[metric], new[metric] if math.isclose(new[metric], rescaled, rel_tol=_ROUNDING) else rescaled


def _weigh(rule: Promote, score: float, served_score: float, title: str) -> tuple[bool, str]:
    loss = score - served_score if rule.metric in _LOWER_IS_BETTER else served_score - score
    if loss <= _ROUNDING * abs(served_score):
        passed, standing = True, "no worse than"
    elif loss <= rule.tolerance * abs(served_score):
        passed, standing = True, "within the tolerance of"
    else:
        passed, standing = False, "worse than"
    own = f"Its {rule.metric} on the held-out rows is {score:.6g}"
    return passed, f"{own}, {standing} the {served_score:.6g} of {title}."
