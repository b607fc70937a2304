"""How well a model does on labelled rows. Every score is weighted by the model's weights, if the rows have them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import Field

from glm_engine.data.columns import Array
from glm_engine.data.shards import Shards
from glm_engine.data.table import Table
from glm_engine.design.sparse_tables import conformed_source
from glm_engine.model.labelling import threshold_of, top_classes
from glm_engine.model.prediction import Predictor
from glm_engine.model.validation.decisions import class_scores, class_sums, threshold_findings
from glm_engine.model.validation.groups import Breakdown, GroupSums, crossed
from glm_engine.model.validation.passes import ScoringOptions, Sums, most_scores, opened, summed
from glm_engine.model.validation.ranking import Ranking, area, by_score, deciles
from glm_engine.model.validation.scorer import Scored, Scorer
from glm_engine.model.validation.totals import calibration_findings, totals_of
from glm_engine.spec import PredictOptions, Several, Share, Spec
from glm_engine.stored import finite

# Levels with equal estimates differ in their last digits, and must still tie.
_TIED_DIGITS = 12


class EvaluateOptions(ScoringOptions):
    by: Several[str] = Field(
        [], max_length=100, description="Columns or expressions, each for a table of totals. `a:b` crosses two."
    )
    level: Share = Field(0.95, description="The confidence level of the ratios' intervals.")
    threshold: Share | None = PredictOptions.model_fields["threshold"]  # type: ignore[assignment]
    top_k: int | None = Field(None, ge=1, description="Adds `top_k_accuracy`.")

    def columns(self, names: Sequence[str]) -> list[str]:
        calls = (call for text in self.by for call in crossed(text, names))
        return [*super().columns(names), *(column for call in calls for column in call.columns)]


def evaluate(
    predictor: Predictor, data: Any, options: EvaluateOptions, held_out_by: Spec | None = None
) -> dict[str, Any]:
    source = conformed_source(data, predictor.file.encoding)
    scorer = Scorer(predictor, source.names, options.unseen)
    with opened(source, options.added_to(scorer.needs, source.names).columns, options, held_out_by) as tables:
        return Evaluation(scorer, tables, options, source.names).on(tables)


class Evaluation:
    """`sums` of each block add up, and `scores` turns their total into the reply."""

    def __init__(
        self, scorer: Scorer, tables: Shards[Table], options: EvaluateOptions, names: Sequence[str] = ()
    ) -> None:
        self.scorer, self.file, self.family, self.options = scorer, scorer.file, scorer.family, options
        self.threshold = threshold_of(self.file, options.threshold, options.top_k)
        self.groupings = [Breakdown(crossed(text, names), tables) for text in options.by]
        self.most_scores = most_scores(tables, self.family.classes if self.family.target == "classes" else 1)

    def on(self, tables: Shards[Table], rows: str = "these rows") -> dict[str, Any]:
        """`rows` is what the findings call them."""

        def read(block: Table) -> Sums:
            block = self.scorer.counted(block)
            return self.sums(self.scorer.score(block)) if block.rows else Sums()

        return self.scores(summed(tables, self.scorer.block_rows, read), rows)

    def sums(self, scored: Scored) -> Sums:
        family, sums = self.family, scored.totals() + Sums(prior_weight=scored.outcome.weight.sum())
        sums += self._class_sums(scored) if "classes" in family.target else _error_sums(scored)
        if family.has_likelihood:
            sums += _likelihood_sums(scored)
        if family.has_likelihood and scored.mean.ndim == 1:
            sums += self._lift_sums(scored)
        for at, grouping in enumerate(self.groupings):
            sums["by", at] = GroupSums(grouping, scored.table, scored.measures)
        return sums

    def scores(self, sums: Sums, rows: str = "these rows") -> dict[str, Any]:
        file, family = self.file, self.family
        scores = totals_of(file, sums["totals"][None], self.options.level)[0] | {"weights": self.scorer.spec.weights}
        if family.has_likelihood:
            deviance = sums["deviance"] if family.has_deviance else np.nan
            scores["deviance"], scores["mean_deviance"] = finite(deviance), finite(deviance / sums["fitted_weight"])
            scores["log_likelihood"] = finite(sums["log_likelihood"])
        if "classes" in family.target:
            scores |= self._class_scores(sums)
        else:
            squares, distances = sums["errors"] / sums["error_weight"]
            scores |= {"rmse": finite(np.sqrt(squares)), "mae": finite(distances)}
        if family.target == "shares":
            scores["classes"] = file.classes
        if "lift" in sums:
            scores |= self._lift_scores(sums)
        if self.groupings:
            scores["by"] = [self._by_group(sums["by", at]) for at in range(len(self.groupings))]
        found = calibration_findings(file, sums["totals"], sums["squared_misses"], rows)
        found += threshold_findings(scores, file.target, rows)
        return scores | {"findings": [finding.model_dump() for finding in found]}

    def _class_sums(self, scored: Scored) -> Sums:
        sums = class_sums(scored, self.threshold, self.most_scores)
        if self.options.top_k:
            positions, _ = top_classes(scored.mean, self.options.top_k)
            sums["in_top"] = scored.outcome.weight @ (positions == scored.outcome.y[:, None]).any(axis=1)
        return sums

    def _class_scores(self, sums: Sums) -> dict[str, Any]:
        family, weight = self.family, sums["prior_weight"]
        scores = class_scores(self.file, sums)
        if family.has_likelihood:
            scores["cross_entropy"] = finite(sums["loss"] / weight)
        if family.has_likelihood and family.target == "two classes":
            scores["threshold"] = self.threshold
        if self.options.top_k:
            scores["top_k_accuracy"] = finite(sums["in_top"] / weight)
        return scores

    def _lift_sums(self, scored: Scored) -> Sums:
        """Rows are ranked by what the model itself says of them: an offset or an exposure is given, and is no skill."""
        link, offset = self.family.link.name, scored.outcome.offset
        score, size = scored.mean, scored.weight
        if offset is not None:
            score = -scored.own[0] if link.startswith("inverse") else scored.own[0]
            size = size * np.exp(offset) if link == "log" else size
        measures = [np.ones(len(size)), size, scored.actual[0], scored.expected[0]]
        if self.family.target == "two classes":  # Gini then holds the positives against the negatives.
            measures.append(scored.weight - scored.actual[0])
        return Sums(lift=Ranking(score, measures, self.most_scores), below_zero=(scored.actual < 0).sum())

    def _lift_scores(self, sums: Sums) -> dict[str, Any]:
        measures = _with_ties(*sums["lift"].sorted())
        _, size, actual, _, *negatives = measures
        against = negatives[0] if negatives else size
        return {
            "gini": None if sums["below_zero"] else finite(2 * area(actual, against) - 1),
            "deciles": deciles(measures[:4], ["actual", "expected"]),
        }

    def _by_group(self, sums: GroupSums) -> dict[str, Any]:
        groups, measures = sums.sorted()
        totals = totals_of(self.file, measures, self.options.level)
        rows = [{"levels": list(group)} | own for group, own in zip(groups, totals, strict=True)]
        return {"columns": sums.grouping.names, "groups": rows}


def _with_ties(scores: Array, measures: Array) -> Array:
    """The measures of a sorted ranking, with those of all but equal scores added up."""
    return by_score(np.round(scores / (np.abs(scores).max() or 1), _TIED_DIGITS), measures)[1]


def _likelihood_sums(scored: Scored) -> Sums:
    rows, family = scored.likelihood, scored.scorer.family
    dispersion, loss = np.float64(scored.scorer.file.likelihood_dispersion or np.nan), rows.weight @ rows.loss
    return Sums(
        fitted_weight=rows.prior_weight.sum(),
        loss=loss,
        deviance=rows.weight @ rows.deviance,
        log_likelihood=family.saturated(rows.y, rows.weight, dispersion) - loss / dispersion,
    )


def _error_sums(scored: Scored) -> Sums:
    outcome, table, trials = scored.outcome, scored.table, scored.scorer.spec.trials
    miss = (scored.mean - outcome.y.T).reshape(table.rows, -1)
    weight = scored.weight
    if trials is not None:  # Then a count is predicted, and not a probability for each trial.
        miss, weight = miss * table.numbers(trials)[:, None], outcome.weight
    errors = np.array([np.square(miss).mean(axis=1), np.abs(miss).mean(axis=1)])
    return Sums(errors=errors @ weight, error_weight=weight.sum())
