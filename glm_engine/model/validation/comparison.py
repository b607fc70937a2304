"""Two models on the same rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.table import Table
from glm_engine.design.sparse_tables import conformed_source
from glm_engine.errors import InputError, listing
from glm_engine.formula.expression import Expression
from glm_engine.formula.target import counts_of
from glm_engine.model.labelling import likeliest
from glm_engine.model.model import Model
from glm_engine.model.validation.evaluation import EvaluateOptions, Evaluation
from glm_engine.model.validation.nesting import likelihood_ratio
from glm_engine.model.validation.passes import ScoringOptions, Sums, opened, summed
from glm_engine.model.validation.ranking import Ranking, deciles
from glm_engine.model.validation.scorer import Scored, Scorer
from glm_engine.plan import Needs
from glm_engine.spec import Spec
from glm_engine.stored import finite

_CHANGES = np.array([-0.5, -0.2, -0.1, -0.05, -0.02, 0.02, 0.05, 0.1, 0.2, 0.5])
"""Between the bands of the dislocation."""


def compare(first: Model, second: Model, data: Any, held_out_by: Spec | None = None, **fields: Any) -> dict[str, Any]:
    """On the rows that count for both. The options are `where` and `unseen`.

    With `held_out_by`, the rows are those which that training request holds out, and are scored as it scores them.
    """
    options = ScoringOptions.parse(({"unseen": "average"} if held_out_by else {}) | fields)
    source = conformed_source(data, first.file.encoding, second.file.encoding)
    scorers = [Scorer(model.predictor, source.names, options.unseen) for model in (first, second)]
    _require_same_question(*scorers)
    with opened(source, comparison_needs(first, second, source.names, options).columns, options, held_out_by) as tables:
        comparison = _Comparison(*(Evaluation(scorer, tables, EvaluateOptions()) for scorer in scorers))
        return comparison.reply(summed(tables, min(scorer.block_rows for scorer in scorers), comparison.sums))


def comparison_needs(first: Model, second: Model, names: Sequence[str], options: ScoringOptions) -> Needs:
    """What `compare` reads of rows that have these columns. A column that is a number to either model stays one."""
    both = [model.scoring_needs(names) for model in (first, second)]
    numbers = {name for needs in both for name in set(needs.columns) - set(needs.labels)}
    labels = [name for needs in both for name in needs.labels if name not in numbers]
    return options.added_to(Needs(both[0].columns + both[1].columns, list(dict.fromkeys(labels))), names)


def _require_same_question(one: Scorer, other: Scorer) -> None:
    # The same weights may be spelled in two ways.
    other_weights = one.spec.weights if _weights_of(one) == _weights_of(other) else other.spec.weights
    differences: list[tuple[str, Sequence[Any], Sequence[Any]]] = [
        ("target", counts_of(one.spec) or one.file.target, counts_of(other.spec) or other.file.target),
        ("classes, or their order", one.file.classes or [], other.file.classes or []),
        ("`weights`", [one.spec.weights], [other_weights]),
        ("`trials`", [one.spec.trials], [other.spec.trials]),
    ]
    for what, own, others in differences:
        if own != others:
            raise InputError(
                f"The models cannot be compared, because they differ in their {what}: "
                f"{listing(own) or 'none'} against {listing(others) or 'none'}. Evaluate each on its own."
            )
    if any(
        one.file.encoding.calculations.expression(name) != other.file.encoding.calculations.expression(name)
        for name in one.file.target
    ):
        raise InputError("The models cannot be compared, because each has learned its own scale for the target.")
    if one.family.target != other.family.target:
        raise InputError(
            f"The models cannot be compared, because a {one.spec.family} and a {other.spec.family} model predict "
            "different things. Evaluate each on its own."
        )


def _weights_of(scorer: Scorer) -> Expression | None:
    name = scorer.spec.weights
    return None if name is None else scorer.file.encoding.calculations.expression(name)


class _Comparison:
    def __init__(self, first: Evaluation, second: Evaluation) -> None:
        self.first, self.second = first, second
        self.has_loss = first.family.has_likelihood and second.family.has_likelihood
        self.on_one_scale = _scale(first) == _scale(second)

    def sums(self, block: Table) -> Sums:
        block = self.second.scorer.counted(self.first.scorer.counted(block))
        if not block.rows:
            return Sums()
        one, other = self.first.scorer.score(block), self.second.scorer.score(block)
        sums = Sums(first=self.first.sums(one), second=self.second.sums(other))
        if self.has_loss:
            judged = other if self.on_one_scale else one.predicting(other.mean)
            rows = one.likelihood
            pairs = np.array([rows.weight * (judged.likelihood.deviance - rows.deviance), rows.prior_weight])
            sums["pairs"], sums["products"] = pairs.sum(axis=1), pairs @ pairs.T
        if self.has_loss and one.mean.ndim == 1:
            sums += self._change_sums(one, other)
        if "classes" in self.first.family.target:
            changed = likeliest(one.mean, self.first.threshold) != likeliest(other.mean, self.second.threshold)
            sums["changed"] = one.weight @ changed
        return sums

    def _change_sums(self, one: Scored, other: Scored) -> Sums:
        # Rounded, so that rows with the same change tie although their exposures differ.
        change = np.round(np.nan_to_num((other.mean - one.mean) / np.abs(one.mean)).clip(-1e6, 1e6), 10)
        measures = [np.ones(len(change)), one.size, one.actual[0], one.expected[0], other.expected[0]]
        band = _CHANGES.searchsorted(change)
        return Sums(
            double_lift=Ranking(change, measures, self.first.most_scores),
            bands=np.array([np.bincount(band, measure, len(_CHANGES) + 1) for measure in measures]),
        )

    def reply(self, sums: Sums) -> dict[str, Any]:
        scores = [self.first.scores(sums["first"]), self.second.scores(sums["second"])]
        rows, notes = scores[0]["rows"], []
        reply: dict[str, Any] = {"rows": rows, "scores": scores, "difference": None, "std_error": None}
        if self.has_loss:
            reply |= _paired(sums["pairs"], sums["products"], rows)
        if self.has_loss and not self.on_one_scale:
            notes.append("The deviances are on different scales, so `difference` judges both models by the first's.")
            if reply["difference"] is None:
                notes.append(f"It has no value: the second predicts means that no {self.first.family.name} model can.")
        if "bands" in sums:
            reply["double_lift"] = deciles(sums["double_lift"].sorted()[1], ["actual", "first", "second"])
            reply["dislocation"] = _dislocation(sums["bands"])
        if "changed" in sums:
            reply["labels_changed"] = finite(sums["changed"] / sums["first"]["prior_weight"])
        if isinstance(test := likelihood_ratio(self.first.file, self.second.file), str):
            notes.append(f"There is no likelihood-ratio test: {test}.")
        return reply | {"likelihood_ratio": None if isinstance(test, str) else test, "notes": notes}


def _scale(evaluation: Evaluation) -> Any:
    """What a row's deviance depends on besides its mean."""
    file, family = evaluation.file, evaluation.family
    if family.target != "number":  # It is then twice the negative log-likelihood, which is always comparable.
        return None
    name = family.name.removeprefix("quasi")
    return (
        name,
        file.summary.parameters.get("power"),
        file.shape * family.has_deviance,
        file.is_rate and file.spec.exposure,
    )


def _paired(sums: Array, products: Array, rows: int) -> dict[str, Any]:
    """The mean of the rows' differences is a ratio of two sums. Without weights, this is the paired t test's error."""
    difference = sums[0] / sums[1]
    contrast = np.array([1, -difference])
    variance = np.maximum(contrast @ products @ contrast, 0) * rows / np.float64(rows - 1)
    return {"difference": finite(difference), "std_error": finite(np.sqrt(variance) / sums[1])}


def _dislocation(bands: Array) -> list[dict[str, Any]]:
    rows, weights, *totals = bands
    edges = [None, *_CHANGES.tolist(), None]
    return [
        {
            "lower": edges[at],
            "upper": edges[at + 1],
            "rows": int(rows[at]),
            "share": finite(weights[at] / weights.sum()),
        }
        | {name: finite(own[at]) for name, own in zip(("actual", "first", "second"), totals, strict=True)}
        for at in range(len(rows))
    ]
