"""How well the model fits its rows, and how the fit came about."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from glm_engine.report.aggregates import Aggregates, is_classifier
from glm_engine.report.bins import FEWEST_ROWS
from glm_engine.report.drawable import Drawable
from glm_engine.report.numbers import number
from glm_engine.report.plots.actuals import compare
from glm_engine.report.plots.axes import log_ticks
from glm_engine.report.plots.canvas import (
    BARS,
    COLOURS,
    DATA,
    MODEL,
    MUTED,
    Chart,
    Key,
    backdrop,
    canvas,
    chart,
    estimates,
    series_keys,
)
from glm_engine.report.text import class_names, mean_name, weight_name

_DASHED: dict[str, Any] = {"color": MUTED, "linewidth": 0.8, "linestyle": (0, (4, 3))}


def fit_charts(model: Drawable, kept: Aggregates) -> Iterator[Chart]:
    if not any(len(bins) > 1 for bins in kept.by_score):
        return
    classes, probabilities = class_names(model, kept.classes), model.spec.family != "perceptron"
    if probabilities:
        yield _calibration(model, kept, classes) if model.summary.classes else _lift(model, kept)
        if any(np.isfinite(bins.error).any() for bins in kept.by_score):
            yield _residuals(model, kept, classes)
    if is_classifier(model) or (None not in kept.areas and model.spec.family not in ("gaussian", "beta", "dirichlet")):
        yield _ranking(model, kept, classes)


def _lift(model: Drawable, kept: Aggregates) -> Chart:
    bins = kept.by_score[0].merged(10)
    axes, groups = (
        canvas("Group, from the lowest prediction to the highest", mean_name(model)),
        np.arange(len(bins)) + 1,
    )
    keys = compare(axes, groups, bins, [], joined=True)
    axes.set_xticks(groups, list(map(str, groups)))
    shares, weight = bins.weight / bins.weight.sum(), weight_name(model)
    backdrop(axes, groups, 0.72, shares)
    keys.append(Key(f"Share of {weight}", BARS, "block"))
    note = f"The groups hold from {shares.min():.1%} to {shares.max():.1%} of the {weight}. "
    return chart(axes, "Actual against expected", note + "If the model is right, most dots lie in the band.", keys)


def _calibration(model: Drawable, kept: Aggregates, classes: list[str]) -> Chart:
    axes = canvas("Expected share", "Actual share")
    axes.axline((0, 0), slope=1, **_DASHED)
    for bins, colour in zip((bins.merged(10) for bins in kept.by_score), COLOURS, strict=False):
        axes.plot(bins.expected[0], bins.actual[0], "o-" if len(classes) < 4 else "o", color=colour, linewidth=1.2)
    note = "Rows are grouped by their prediction. A well-calibrated model follows the diagonal."
    return chart(axes, "Calibration: actual against expected", note, series_keys(classes, "dot"))


def _residuals(model: Drawable, kept: Aggregates, classes: list[str]) -> Chart:
    groups = [bins.merged(int(np.clip(np.sqrt(kept.rows), 10, 50 // len(kept.classes) + 10))) for bins in kept.by_score]
    expected = np.concatenate([bins.expected[0] for bins in groups])
    log = not model.summary.classes and bool(0 < 8 * expected.min() < expected.max())
    axes = canvas(
        "Expected " + mean_name(model).replace("Share", "share", 1) + " (log scale)" * log, "Standardised residual"
    )
    axes.axhspan(-2, 2, color=MODEL, alpha=0.09, linewidth=0)
    axes.axhline(0, color=MUTED, linewidth=0.7)
    for bins, colour in zip(groups, COLOURS if classes else [DATA], strict=False):
        x, residuals = bins.expected[0], ((bins.actual - bins.expected) / bins.error)[0]
        axes.plot(np.log10(x) if log else x, residuals, "o", color=colour, markeredgecolor="white", markersize=5.5)
    reach = max(3.0, *np.abs(axes.get_ylim()))
    axes.set_ylim(-reach, reach)
    if log:
        log_ticks(axes.xaxis, 10)
    note = "Actual less expected for groups of rows, in standard deviations. About 95% should lie in the band."
    return chart(axes, "Binned residuals", note, series_keys(classes, "dot"))


def _ranking(model: Drawable, kept: Aggregates, classes: list[str]) -> Chart:
    roc, keys = is_classifier(model), []
    share = f"Share of {weight_name(model)}, highest prediction first"
    axes = canvas("False positive rate", "True positive rate") if roc else canvas(share, "Share of the target")
    axes.axline((0, 0), slope=1, **_DASHED)
    for bins, area, name, colour in zip(kept.by_score, kept.areas, classes or [""], COLOURS, strict=False):
        if area is not None:
            axes.plot(*bins.curve(roc), color=colour, clip_on=False)
            score = f"AUC {area:.3f}" if roc else f"Gini {2 * area - 1:.3f}"
            keys.append(Key(f"{name}: {score}" if name else score, colour))
    axes.set(xlim=(0, 1), ylim=(0, 1))
    note = (
        "Each class against the rest. " * bool(classes)
        + "The diagonal is a model that ranks rows no better than chance."
    )
    return chart(axes, "ROC curve" if roc else "Gains curve", note, keys)


def holdout_chart(model: Drawable) -> Chart | None:
    scores = model.summary.holdout
    deciles = [own for own in (scores and scores.deciles) or () if own.rows >= FEWEST_ROWS]
    if len(deciles) < 2:
        return None
    groups, actual, expected = np.array([[own.decile, own.actual, own.expected] for own in deciles], float).T
    axes = canvas("Tenth, from the lowest prediction to the highest", mean_name(model))
    axes.plot(groups, expected, color=MODEL)
    axes.plot(groups, actual, "o", color=DATA, markeredgecolor="white", markersize=5.5)
    axes.set_xticks(groups, list(map(number, groups)))
    keys = [Key("Actual", DATA, "dot"), Key("Expected", MODEL)]
    note = "If the model is right, the dots scatter about the line."
    if np.isclose(expected[1:], expected[:-1], rtol=1e-9, atol=0).any():
        note += " Tenths with the same prediction share their rows, and so count as one dot."
    return chart(axes, "Held out: actual against expected", note, keys)


def training_charts(model: Drawable) -> Iterator[Chart]:
    summary = model.summary
    if summary.cross_validation and summary.cross_validation.alphas:
        yield _cross_validation(model)
    if losses := summary.losses:
        perceptron = model.spec.family == "perceptron"
        step = "epoch" if perceptron or model.spec.solver.method != "newton" else "iteration"
        loss = "Corrections" if perceptron and model.spec.solver.method != "gd" else "Loss"
        axes, stride = canvas(step.capitalize(), loss), -(-summary.iterations // len(losses))
        axes.plot(1 + stride * np.arange(len(losses)), losses, "o-" if len(losses) <= 30 else "-", color=MODEL)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        ending = "converged" if summary.converged else "stopped without converging"
        note = f"The fit {ending} after {summary.iterations:,} {step}{'s' * (summary.iterations != 1)}."
        yield chart(axes, f"{loss} by {step}", note)


def _cross_validation(model: Drawable) -> Chart:
    curve, alpha = model.summary.cross_validation, model.summary.parameters.get("alpha")
    assert curve is not None
    alphas, deviance, error = np.array([curve.alphas, curve.deviance, curve.std_error], float)
    axes = canvas("alpha (log scale)", "Held-out deviance")
    estimates(axes, np.log10(alphas), deviance, error, MODEL, points=False)
    keys = [Key("Mean over the folds, ± 1 standard error", MODEL)]
    if alpha:
        axes.axvline(np.log10(alpha), color=DATA, linewidth=1.2)
        keys.append(Key(f"Chosen: {number(alpha)}", DATA))
    log_ticks(axes.xaxis, 10)
    return chart(axes, "Cross-validation", "Further right, the penalty is stronger and the model simpler.", keys)
