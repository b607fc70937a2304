"""The first pass: which rows count, and which levels and classes occur."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from glm_engine.data.columns import MISSING, Array, Column, Label, as_labels, plain_label, take
from glm_engine.data.shards import Shards
from glm_engine.data.table import Kind, Table
from glm_engine.design.facts import Remark
from glm_engine.design.outcome import Dropped, usable
from glm_engine.design.tally import Counts, LevelTally, by_instant, joined_order
from glm_engine.errors import InputError, column_error, listing, quote, suggestion
from glm_engine.families import FAMILIES
from glm_engine.plan import Plan
from glm_engine.spec import Limits
from glm_engine.terms.levels import LevelIndex, sort_levels

_TINY_TABLE = 20
_ID_SAMPLE = 100_000
# Real tables repeat some rows, so a column is an id already if this share of its values is distinct.
_ID_DISTINCT = 0.9
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|no|nr)$|^id[\W_]|^(|index|row[\W_]?(names?|num(ber)?)?|unnamed: 0)$"
    r"|(policy|claim|customer|account|order|invoice|serial|record)[\W_]?(id|no|nr|number)$)|[a-z](Id|ID)$|^ID[a-z]"
)


@dataclass
class Census:
    rows: int
    dropped: Dropped
    tallies: dict[str, LevelTally]
    """Of each column of labels."""
    texts: set[str]
    """The features that are labels by their type."""
    times: set[str]
    booleans: set[str]
    matrices: set[str]
    orders: dict[str, Sequence[Label]]
    """The declared order of each categorical."""
    sums: dict[str, Array]
    """The sum and the count of each number that may be imputed, and of each one-hot target column."""
    ids: dict[str, Array]
    """The first values of each swept-in number that is named like an id."""

    counts: dict[str, Counts] = field(default_factory=dict)
    """The tallies, once they are complete."""
    remarks: list[Remark] = field(default_factory=list)
    """On the request's expressions."""

    def levels(self, name: str) -> list[Label]:
        """Those that occur, in order."""
        levels = [level for level in self.counts[name] if level is not None]
        return sort_levels(levels, self.orders.get(name, ()))


def is_named_like_id(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def take_census(tables: Shards[Table], plan: Plan, limits: Limits) -> Census:
    swept = list(filter(is_named_like_id, plan.swept))
    census: Census = tables.sum(partial(_count, plan=plan, id_names=swept), partial(_merge, plan=plan, limits=limits))
    _check_size(census, plan, limits)
    if not census.rows:
        fails = "fails `where` or " * (plan.spec.where is not None)
        raise InputError(f"No row is left to fit: each {fails}has a weight of 0, no trials, or a missing value.")
    for name, tally in census.tallies.items():
        is_as_given = name in census.orders or name in plan.target
        census.counts[name] = tally.counted() if is_as_given else by_instant(tally.counted())
    for call in plan.calls:
        if call.function == "C" and "levels" in call.arguments:
            census.orders[call.name] = _in_order(call.name, census.levels(call.name), call.arguments["levels"])
    for name in plan.swept:
        _refuse_id(name, census)
    return census


def _in_order(name: str, seen: list[Label], listed: list[Label]) -> list[Label]:
    places = LevelIndex(listed)
    if unlisted := [level for level in seen if places[level] < 0]:
        raise column_error(
            name,
            f"holds {listing(unlisted)}, which `levels` does not list.{suggestion(unlisted[0], listed)} "
            "List every level, or leave those rows out with `where`.",
        )
    return sorted(seen, key=places.__getitem__)


def _count(table: Table, plan: Plan, id_names: list[str]) -> Census:
    table, dropped = usable(table, plan.spec, plan.calculations)
    kinds = {name: table.kind(name) for name in plan.non_factors.difference(plan.texts)}
    texts, times, booleans = ({name for name in kinds if kinds[name] == kind} for kind in ("label", "time", "boolean"))
    classes = plan.target if len(plan.target) == 1 and "classes" in FAMILIES[plan.spec.family].target else []
    tallied = texts.union(plan.needs.labels, plan.factors, classes).difference(plan.texts)
    labels = {name: as_labels(table[name]) for name in tallied}
    summed = plan.target if len(plan.target) > 1 else []
    filled = kinds if plan.spec.missing == "impute" else sorted(plan.with_gaps | (plan.searched & kinds.keys()))
    summed = summed + [name for name in filled if _is_numeric(table[name], kinds[name])]
    known = {name: _finite(table.reader(times)(name)) for name in summed}
    return Census(
        table.rows,
        dropped,
        {name: LevelTally(column) for name, column in labels.items()},
        texts,
        times,
        booleans,
        {name for name in kinds if kinds[name] == "sparse"},
        {name: column.order for name, column in labels.items() if column.order is not None},
        {name: np.array([values.sum(), len(values)]) for name, values in known.items()},
        {name: _first_values(table, name) for name in id_names if kinds.get(name) == "number"},
    )


def _is_numeric(column: Column, kind: Kind) -> bool:
    """A categorical of numbers may serve in a calculation too."""
    return kind != "sparse" and (kind != "label" or str not in map(type, as_labels(column).levels[:1]))


def _finite(values: Array) -> Array:
    return np.asarray(values[np.isfinite(values)])


def _first_values(table: Table, name: str) -> Array:
    """As Python's numbers, which keep long ids apart."""
    labels = as_labels(take(table[name], slice(_ID_SAMPLE)))
    return np.asarray(np.array(labels.levels, object).take(labels.codes[labels.codes != MISSING]))


def _merge(total: Census, part: Census, plan: Plan, limits: Limits) -> Census:
    total.rows += part.rows
    total.dropped += part.dropped
    total.texts |= part.texts
    total.times |= part.times
    total.booleans |= part.booleans
    for name, order in part.orders.items():
        if (known := total.orders.setdefault(name, order)) is not order and known != order:
            total.orders[name] = joined_order(known, order)
    for name, tally in part.tallies.items():
        total.tallies[name] = total.tallies[name] + tally if name in total.tallies else tally
    for name, sums in part.sums.items():
        total.sums[name] = total.sums.get(name, 0) + sums
    for name, values in part.ids.items():
        total.ids[name] = np.append(total.ids.get(name, []), values)[:_ID_SAMPLE]
    _check_size(total, plan, limits)
    return total


def _check_size(census: Census, plan: Plan, limits: Limits) -> None:
    if census.rows > limits.rows:
        raise InputError(f"The data has more rows than the limit of {limits.rows}.")
    for name, counts in census.tallies.items():
        if name in plan.target and len(counts) > limits.classes:
            raise column_error(name, f"has more classes than the limit of {limits.classes}. Is it a number?")
        if len(counts) > limits.levels and name in plan.features:
            raise column_error(
                name,
                f"has more levels than the limit of {limits.levels}. "
                "If it is an id, leave it out of `features` or `formula`; otherwise merge rare levels.",
            )


def _refuse_id(name: str, census: Census) -> None:
    if name in census.ids:
        values = census.ids[name].tolist()
        rows, distinct = len(values), len(set(values)) * all(value % 1 == 0 for value in values)
    elif name in census.counts and not re.fullmatch(r"x\d+", name):
        counts = census.counts[name]
        rows, distinct = census.rows - counts[None], len(counts) - (None in counts)
    else:
        return
    if rows >= _TINY_TABLE and distinct >= _ID_DISTINCT * rows:
        raise column_error(
            name,
            "looks like an id: nearly every row has its own value, so it would only memorise the rows. "
            "Name the columns to use in `features` or `formula` (with this one, if you do mean it).",
        )


def classes_of(census: Census, plan: Plan) -> list[Label] | None:
    """In the model's order. Of two classes, the positive one is last."""
    spec, name, kind = plan.spec, plan.target[0], FAMILIES[plan.spec.family].target
    if "classes" not in kind:
        return None
    given = None if spec.classes is None else [plain_label(label) for label in spec.classes]
    if given is not None and len(set(given)) < len(given):
        raise InputError("`classes` names a class twice.")
    if len(plan.target) > 1:
        return _one_hot_classes(census, plan, given)
    seen = census.levels(name)
    if len(seen) < 2:
        raise column_error(name, f"holds one class only ({listing(seen) or 'none'}). Add rows of another class.")
    if kind == "two classes" and len(seen) > 2:
        raise column_error(
            name,
            f"holds {len(seen)} classes ({listing(seen)}), but the {spec.family} family takes two. "
            "Use softmax for more classes, or binomial for counted successes.",
        )
    undeclared = given is None and not census.orders.get(name)
    if undeclared and spec.family == "ordinal" and any(isinstance(level, str) for level in seen):
        raise column_error(name, f"holds text ({listing(seen)}), so list its order, lowest first, in `classes`.")
    classes = seen if given is None else [_among(seen, label, name, "classes") for label in given]
    if len(set(classes)) != len(seen) or len(classes) != len(seen):
        raise column_error(name, f"holds the classes {listing(seen)}. List each of them once in `classes`.")
    if spec.positive_class is not None:
        positive = _among(seen, plain_label(spec.positive_class), name, "positive_class")
        classes = sorted(classes, key=lambda label: label == positive)
    return classes


def _one_hot_classes(census: Census, plan: Plan, given: list[Label] | None) -> list[Label]:
    for name in plan.target:
        if not census.sums[name][0]:
            raise column_error(name, "marks a class that no row has. Leave that class out.")
    if given is not None and len(given) != len(plan.target):
        raise InputError(f"`classes` must name the {len(plan.target)} one-hot columns of the target, in order.")
    unnamed = plan.target == [f"y{at}" for at in range(len(plan.target))]
    return given or list(range(len(plan.target)) if unnamed else plan.target)


def _among(seen: list[Label], label: Label, column: str, field: str) -> Label:
    if (code := LevelIndex(seen)[label]) < 0:
        raise column_error(
            column,
            f"has no row of the class {quote(label)}, which `{field}` names.{suggestion(label, seen)} "
            f"Its classes are {listing(seen)}.",
        )
    return seen[code]
