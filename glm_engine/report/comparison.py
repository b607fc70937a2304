"""The page of a comparison of two models."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from glm_engine.model.model import Model
from glm_engine.printing.comparison import band_name, verdicts
from glm_engine.report.names import labels
from glm_engine.report.plots.canvas import COLOURS, DATA, MODEL, Chart, Key, canvas, chart, style
from glm_engine.report.rendering import render
from glm_engine.report.text import mean_name, weight_name

_MODEL_COLOURS = MODEL, COLOURS[2]
_SCORES = {
    "mean_deviance": "Mean deviance",
    "log_likelihood": "Log-likelihood",
    "rmse": "Root mean squared error",
    "mae": "Mean absolute error",
    "gini": "Gini",
    "auc": "AUC",
    "average_precision": "Average precision",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "actual": "Actual total",
    "expected": "Expected total",
    "ratio": "Actual / expected",
}


def comparison_page(
    found: dict[str, Any], first: Model, second: Model, names: Sequence[str] = ("first", "second")
) -> str:
    """One self-contained page, from what `compare` gave for these models."""
    names = labels(names, 40)
    pairs = {title: [scores.get(name) for scores in found["scores"]] for name, title in _SCORES.items()}
    with style():
        charts = list(_charts(found, first, names)) if "double_lift" in found else []
    return render(
        "comparison.html",
        found=found,
        names=names,
        specs=[first.spec, second.spec],
        verdicts=list(verdicts(found, names)),
        scores={title: pair for title, pair in pairs.items() if any(isinstance(value, float) for value in pair)},
        bands=[band | {"name": band_name(band)} for band in found.get("dislocation", ()) if band["rows"]],
        charts=charts,
    )


def _charts(found: dict[str, Any], model: Model, names: Sequence[str]) -> Iterator[Chart]:
    yield _double_lift(found["double_lift"], model, names)
    yield _dislocation(found["dislocation"], model, names)
    rates = [[own["actual"], own["expected"]] for scores in found["scores"] for own in scores["deciles"]]
    for scores, name, colour in zip(found["scores"], names, _MODEL_COLOURS, strict=True):
        axes = _by_decile(scores["deciles"], {"expected": colour}, "From the lowest prediction to the highest", model)
        axes.update_datalim([(1, rate) for rate in np.ravel(np.array(rates, float))])  # One scale for both.
        note = "A model that tells rows apart better spreads the dots further."
        yield chart(axes, f"Lift of {name}", note, [Key("Actual", DATA, "dot"), Key("Expected", colour)])


def _by_decile(deciles: list[dict[str, Any]], lines: dict[str, str], across: str, model: Model) -> Any:
    axes, places = canvas(across, mean_name(model)), [decile["decile"] for decile in deciles]
    for name, colour in lines.items():
        axes.plot(places, np.array([decile[name] for decile in deciles], float), color=colour)
    axes.plot(places, np.array([decile["actual"] for decile in deciles], float), "o", color=DATA)
    axes.set_xticks(places, list(map(str, places)))
    return axes


def _double_lift(deciles: list[dict[str, Any]], model: Model, names: Sequence[str]) -> Chart:
    lines = dict(zip(("first", "second"), _MODEL_COLOURS, strict=True))
    axes = _by_decile(deciles, lines, f"From the lowest {names[1]} / {names[0]} to the highest", model)
    note = "The models disagree most at the two ends. The better one stays nearer to the dots there."
    return chart(axes, "Double lift", note, [Key("Actual", DATA, "dot"), *map(Key, names, _MODEL_COLOURS)])


def _dislocation(bands: list[dict[str, Any]], model: Model, names: Sequence[str]) -> Chart:
    axes, places = canvas("", f"Share of {weight_name(model)}, %"), np.arange(len(bands))
    axes.bar(places, 100 * np.array([band["share"] for band in bands], float), color=MODEL)
    axes.set_xticks(places, [band_name(band).replace("-", "−") for band in bands])
    axes.set_ylim(bottom=0)
    return chart(axes, "Dislocation", f"How far each row's prediction moves from {names[0]} to {names[1]}.")
