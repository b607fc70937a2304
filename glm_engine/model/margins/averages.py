"""From a request and its rows to the table of average effects."""

from collections.abc import Sequence
from itertools import product
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from glm_engine.data.columns import Array
from glm_engine.data.shards import Shards
from glm_engine.data.table import Table
from glm_engine.design.sparse_tables import conformed_source
from glm_engine.errors import InputError, quote
from glm_engine.families.special import critical_value, two_sided_p
from glm_engine.formula.calls import Call
from glm_engine.model.covariance import StoredCovariance
from glm_engine.model.file import ModelFile
from glm_engine.model.margins.changes import Change, changes_of
from glm_engine.model.margins.effects import BlockEffects
from glm_engine.model.margins.mean_slopes import mean_shape
from glm_engine.model.prediction import Predictor
from glm_engine.model.validation.groups import Breakdown, Group, GroupSums, crossed
from glm_engine.model.validation.passes import RowOptions, Sums, opened, summed
from glm_engine.model.validation.scorer import counted, scoring_spec
from glm_engine.plan import Needs
from glm_engine.spec import Level, PredictOptions, Several, Share
from glm_engine.stored import finite

_MOST_MARGINS = 100_000
# The gradients of all margins are held together: at most 256 MB of them, in each thread.
_MOST_NUMBERS = 2**25
# A block holds each row's Jacobian in so many numbers at most.
_JACOBIAN_NUMBERS = 2**21
Values = Annotated[list[Level | bool], Field(min_length=2, max_length=1000)]


class MarginOptions(RowOptions):
    variables: Several[str] | dict[str, Values | None] | None = Field(
        None, description="Columns, or for each the values to compare with the first. Default: all that terms use."
    )
    by: Several[str] = Field([], max_length=10, description="Columns or expressions. Each combination is a group.")
    level: Share = Field(0.95, description="The intervals' confidence level.")

    def columns(self, names: Sequence[str]) -> list[str]:
        return [*super().columns(names), *(name for call in self.calls(names) for name in call.columns)]

    def calls(self, names: Sequence[str]) -> list[Call]:
        return [call for text in self.by for call in crossed(text, names)]


def margin_needs(file: ModelFile, names: Sequence[str]) -> Needs:
    """What a prediction reads and, if the rows have them, the weights."""
    weights = file.encoding.calculations.sources([scoring_spec(file, names).weights])
    return Needs(list(dict.fromkeys(file.needs.columns + weights)), file.needs.labels)


def margins(
    predictor: Predictor, covariance: StoredCovariance | None, data: Any, options: MarginOptions
) -> dict[str, Any]:
    file, source = predictor.file, conformed_source(data, predictor.file.encoding)
    if not predictor.family.has_likelihood:
        raise InputError("The perceptron offers no probabilities, so it has no margins. Use bernoulli.")
    if sparse := file.encoding.sparse_terms:
        raise InputError(f"{quote(sparse[0].name)} is sparse, and a model with such a term has no margins.")
    columns = options.added_to(margin_needs(file, source.names), source.names).columns
    with opened(source, columns, options) as tables:
        passes = _Passes(predictor, source.names, Breakdown(options.calls(source.names), tables))
        groups, (rows, weights), indicators = passes.survey(tables)
        changes = changes_of(file, options.variables, indicators)
        sums, problems = passes.effects(tables, changes, groups)

    averages = (sums / weights[:, None, None]).reshape(-1, sums.shape[-1])
    (means, size), estimate = mean_shape(predictor.family), averages[:, 0]
    gradients = averages[:, 1:].reshape(-1, size, file.encoding.width)
    error = covariance.errors(gradients) if covariance else np.full(len(estimate), np.nan)
    columns_of_tests = _tests(file, estimate, error, options.level)
    classes = file.classes if means > 1 and file.classes else [None]
    found = [
        {"variable": change.column, "contrast": change.name, "class": label}
        | {"by": dict(zip(passes.grouping.names, group, strict=True)), "rows": int(count)}
        | {name: values[at] for name, values in columns_of_tests.items()}
        for at, (change, (group, count), label) in enumerate(product(changes, zip(groups, rows, strict=True), classes))
    ]
    notes = [f"{changes[at].column}, {changes[at].name}: {problem}" for at, problem in sorted(problems.items())]
    if covariance is None:
        notes.append(f"There are no standard errors: {file.no_intervals or 'the model has no curvature'}.")
    elif (np.isnan(error) & np.isfinite(estimate)).any():
        notes.append("Some standard errors would need the covariance of a large or absorbed factor's levels.")
    return {"rows": int(rows.sum()), "weights": passes.spec.weights, "margins": found, "notes": notes}


@np.errstate(all="ignore")
def _tests(file: ModelFile, estimate: Array, error: Array, level: float) -> dict[str, list[float | None]]:
    """A ridge has intervals but no tests, as in the summary."""
    df = file.summary.df_test
    statistic, reach = estimate / (error if file.summary.test else np.nan), critical_value(level, df) * error
    found = {"estimate": estimate, "std_error": error, "statistic": statistic, "p_value": two_sided_p(statistic, df)}
    return {name: finite(own) for name, own in (found | {"lower": estimate - reach, "upper": estimate + reach}).items()}


class _Passes:
    def __init__(self, predictor: Predictor, names: Sequence[str], grouping: Breakdown) -> None:
        self.predictor, self.file, self.grouping = predictor, predictor.file, grouping
        self.spec, self.needs = scoring_spec(self.file, names), margin_needs(self.file, names)
        means, size = mean_shape(predictor.family)
        most_rows = max(_JACOBIAN_NUMBERS // (means * size), 1)
        self.block_rows = min(predictor.costs.of(PredictOptions()).block_rows, most_rows)

    def survey(self, tables: Shards[Table]) -> tuple[list[Group], Array, set[str]]:
        """The groups, their rows and weights, and the numeric columns that hold only 0 and 1."""
        encoding = self.file.encoding

        def read(block: Table) -> Sums:
            block, weight = self._counted(block)
            if not block.rows:
                return Sums()
            numbers, sizes = encoding.numbers(block), np.array([np.ones(block.rows), weight])
            return Sums(
                groups=GroupSums(self.grouping, block, sizes), others=(numbers * (numbers - 1) != 0).sum(axis=0)
            )

        sums = summed(tables, self.block_rows, read)
        groups, sizes = sums["groups"].sorted()
        seen = zip(encoding.numeric_columns, self.file.low, self.file.high, sums["others"], strict=True)
        return groups, sizes.T, {name for name, low, high, others in seen if (low, high, others) == (0, 1, 0)}

    def effects(
        self, tables: Shards[Table], changes: list[Change], groups: list[Group]
    ) -> tuple[Array, dict[int, str]]:
        """Changes × groups × means × (sum and gradient); and why any change has none."""
        means, size = mean_shape(self.predictor.family)
        shape = len(changes), len(groups), means, 1 + size * self.file.encoding.width
        if (count := len(changes) * len(groups) * means) > min(_MOST_MARGINS, _MOST_NUMBERS // shape[-1]):
            raise InputError(
                f"That makes {count:,} margins, and this model can give "
                f"{min(_MOST_MARGINS, _MOST_NUMBERS // shape[-1]):,} at once. Name fewer `variables`, or fewer groups."
            )
        places = {group: at for at, group in enumerate(groups)}

        def read(block: Table) -> Sums:
            block, weight = self._counted(block)
            if not block.rows:
                return Sums()
            codes, present = self.grouping.groups(block)
            codes = np.array([places[group] for group in present])[codes]
            own = BlockEffects(self.predictor, block.select(self.file.needs.columns), weight, codes, len(groups))
            sums, problems = np.full(shape, np.nan), Sums()
            for at, change in enumerate(changes):
                try:
                    sums[at] = own.of(change)
                except InputError as error:
                    problems[at] = [error.faults[0] if error.faults else error]
            return Sums(effects=sums, problems=problems)

        total = summed(tables, self.block_rows, read)
        return total["effects"], {at: _sentence(found[0]) for at, found in total["problems"].items()}

    def _counted(self, table: Table) -> tuple[Table, Array]:
        """The rows that count, and their weights."""
        # With no formula and no trials, nothing of the target is read.
        spec, calculations = (
            self.spec.model_copy(update={"formula": None, "trials": None}),
            self.file.encoding.calculations,
        )
        table = counted(table, self.needs.columns, spec, calculations)
        if spec.weights is None:
            return table, np.ones(table.rows)
        kept = calculations.added(table, [spec.weights])
        weight = kept.numbers(spec.weights)
        if (bad := ~((weight > 0) & (weight < np.inf))).any():
            raise kept.refuse(spec.weights, bad, "must hold finite weights of 0 or more", "Correct the value.")
        return table, weight


def _sentence(problem: Any) -> str:
    """Without a prediction's remedies, which do not apply here."""
    return problem.detail if isinstance(problem, InputError) else f"at row {problem.row}. {problem.message}"
