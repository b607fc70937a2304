"""A request, checked against itself and against the names of the data's columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, dropwhile
from typing import Any, NamedTuple

from glm_engine.conflicts import conflict_in
from glm_engine.data.table import require
from glm_engine.errors import InputError, column_error, listing, quote
from glm_engine.families import FAMILIES, link_name
from glm_engine.formula.auto import AUTO, without_constrained
from glm_engine.formula.calls import Call, parse_calculation
from glm_engine.formula.specials import Special
from glm_engine.formula.target import BINOMIALS, counts_of
from glm_engine.formula.terms import Formula, parse
from glm_engine.spec import Limits, Spec
from glm_engine.terms import BY_FUNCTION
from glm_engine.terms.calculated import NO_CALCULATIONS, CalculatedColumn, Calculations
from glm_engine.terms.smoothing import check_smoothing
from glm_engine.terms.words import WORDS

_CALCULABLE = ("weights", "offset", "exposure", "trials")


class Needs(NamedTuple):
    columns: list[str]
    labels: list[str]
    """Those that are labels whatever they look like."""


@dataclass(frozen=True)
class Plan:
    spec: Spec
    """As resolved."""
    target: list[str]
    terms: list[tuple[Call, ...]]
    swept: list[str]
    """The features that the request did not name."""
    specials: list[Special]
    calculations: Calculations = NO_CALCULATIONS
    holdout_columns: Sequence[str] = ()

    @cached_property
    def calls(self) -> list[Call]:
        return list(dict.fromkeys(chain(*self.terms, *(special.calls() for special in self.specials))))

    @property
    def auto(self) -> Special | None:
        return next((special for special in self.specials if special.function == AUTO), None)

    @cached_property
    def searched(self) -> set[str]:
        """The columns that auto() is given as they are. They may have gaps, whatever `missing` says."""
        return {call.expression.column for call in self.auto.numbers if call.is_column} if self.auto else set()

    @property
    def has_constant(self) -> bool:
        """Whether there is an intercept, or a term that takes its place."""
        return self.spec.intercept or any(BY_FUNCTION[special.function].spans_constant for special in self.specials)

    @cached_property
    def features(self) -> list[str]:
        return list(dict.fromkeys(column for call in self.calls for column in call.columns))

    @cached_property
    def factors(self) -> list[str]:
        """The columns that the request calls labels."""
        read = [name for call in self.calls if call.function for name in call.expression.label_columns()]
        return [call.name for call in self.calls if call.function == "C"] + read

    @cached_property
    def non_factors(self) -> set[str]:
        """As in `C(year) + year:region`, a column may be among these too, and must then be read as a number."""
        return {name for call in self.calls if call.function != "C" for name in call.expression.numeric_columns()}

    @cached_property
    def with_gaps(self) -> set[str]:
        """The numbers that every term reads with their missing values left in, as `is.na(x)` does."""
        parts = (part for call in self.calls if call.function != "C" for part in call.expression.walk())
        return self.non_factors - {part.column for part in parts if part.op == "column"}

    @property
    def outcome(self) -> list[str]:
        """The columns that are no features. Some may be calculated."""
        return [*(counts_of(self.spec) or self.target), *roles(self.spec)]

    @cached_property
    def texts(self) -> list[str]:
        """The columns that are read only as words."""
        others = chain(*self.terms, *(special.calls() for special in self.specials if special.function != WORDS))
        texts = [special.numbers[0].name for special in self.specials if special.function == WORDS]
        used = {name for call in others for name in call.columns} if texts else set()
        return [name for name in texts if name not in used]

    @cached_property
    def needs(self) -> Needs:
        factors = [name for name in self.factors if name not in self.non_factors] + self.texts
        columns, labels = training_needs(self.spec, self.target, Needs(self.features, factors), self.calculations)
        return Needs(list(dict.fromkeys([*columns, *self.holdout_columns])), labels)


def holdout_columns(spec: Spec, names: Sequence[str]) -> list[str]:
    if spec.holdout is None or spec.holdout.where is None:
        return [spec.holdout.group] if spec.holdout and spec.holdout.group is not None else []
    return parse_calculation(spec.holdout.where, names, "holdout.where").columns


def training_needs(
    spec: Spec, target: list[str], features: Needs, calculations: Calculations = NO_CALCULATIONS
) -> Needs:
    is_class = len(target) == 1 and "classes" in FAMILIES[spec.family].target and target[0] not in calculations.by_name
    others = calculations.sources([*(counts_of(spec) or target), *roles(spec), spec.where])
    read = [name for name in calculations.label_columns if name in others and name not in features.columns]
    labels = features.labels + target * is_class + spec.group_columns + read
    return Needs(list(dict.fromkeys(features.columns + others)), labels)


def takes_proportions(spec: Spec) -> bool:
    return spec.family in BINOMIALS and spec.trials is None and not counts_of(spec)


def needs(spec: Spec, names: Sequence[str], limits: Limits | None = None) -> Needs:
    return plan_for(spec, names, limits or Limits()).needs


def roles(spec: Spec) -> list[str]:
    named = (spec.weights, spec.offset, spec.exposure, spec.trials, *spec.group_columns)
    return [name for name in named if name is not None]


def role_columns(spec: Spec, names: Sequence[str]) -> list[str]:
    """The data's columns behind `roles`, which are no features unless they are named."""
    return _calculations(_role_calls(spec, names)).sources(roles(spec))


def plan_for(spec: Spec, names: Sequence[str], limits: Limits) -> Plan:
    _check_width(names, limits)
    spec = _without_formulas_offsets(spec)
    taken = set(role_columns(spec, names))
    unused = [name for name in names if name not in taken]
    resolved: dict[str, Any]
    if spec.formula is None:
        formula = _from_fields(spec, names, unused)
        require(spec.categorical, names)
        resolved = {"features": [term[0].name for term in formula.terms]}
    elif spec.target is not None or spec.features is not None or spec.categorical:
        raise InputError("`formula` stands in place of `target`, `features` and `categorical`. Leave those out.")
    else:
        formula = _constrained_apart(parse(spec.formula, names, unused, limits.terms, BY_FUNCTION), spec)
        resolved = {"intercept": spec.intercept and formula.intercept is not False}
    if formula.offsets:
        own = [] if spec.offset is None else [f"`{spec.offset}`" if spec.offset in names else f"({spec.offset})"]
        resolved["offset"] = " + ".join([*formula.offsets, *own])
    names_classes = spec.classes or spec.positive_class is not None or spec.threshold
    if spec.family == "binomial" and takes_proportions(spec) and names_classes:
        resolved["family"] = "bernoulli"
    spec = spec.model_copy(update=resolved | _defaults(spec))
    target = [Call.of(call.name) if call.function and call.name in names else call for call in formula.target]
    where = None if spec.where is None else parse_calculation(spec.where, names, "where")
    calculations = _calculations(target + _role_calls(spec, names), where)
    plan = Plan(spec, _target_names(target, spec), formula.terms, formula.swept, formula.specials, calculations)
    plan = replace(plan, holdout_columns=holdout_columns(spec, names))
    _check(plan, names)
    return plan


def _without_formulas_offsets(spec: Spec) -> Spec:
    """A resolved request shows them in `offset` too, and must give the same model if it is sent again."""
    if not (spec.formula and spec.offset and spec.offset.startswith("offset(") and "offset" in spec.formula):
        return spec
    own = " + ".join(dropwhile(lambda part: part.startswith("offset("), spec.offset.split(" + ")))
    return spec.model_copy(update={"offset": own[1:-1] if own.startswith(("(", "`")) else own or None})


def _role_calls(spec: Spec, names: Sequence[str]) -> list[Call]:
    return [
        parse_calculation(text, names, field) for field in _CALCULABLE if (text := getattr(spec, field)) is not None
    ]


def _calculations(calls: list[Call], where: Call | None = None) -> Calculations:
    """As written. They are resolved once the rows are at hand."""
    columns = {
        call.name: CalculatedColumn(name=call.name, expression=call.expression) for call in calls if call.function
    }
    condition = where and CalculatedColumn(name=where.name, expression=where.expression)
    return Calculations(columns=list(columns.values()), where=condition)


def _constrained_apart(formula: Formula, spec: Spec) -> Formula:
    constraints = (spec.constraints or {}).items()
    coefficients = [name for name, own in constraints if {own.min, own.max, own.fixed, own.ratio} != {None}]
    terms, specials = list(formula.terms), list(formula.specials)
    for at, special in enumerate(specials):
        if special.function == AUTO:
            specials[at], plain = without_constrained(special, coefficients)
            terms += [(call,) for call in plain if (call,) not in terms]
    return formula._replace(terms=terms, specials=specials)


def check_stored(spec: Spec, target: list[str], features: list[str], limits: Limits) -> None:
    """Refuse a stored model's request as training would have."""
    plan = Plan(spec.model_copy(update=_defaults(spec)), target, [(Call.of(name),) for name in features], [], [])
    _check_width(plan.needs.columns, limits)
    _check(plan, plan.needs.columns)


def _defaults(spec: Spec) -> dict[str, Any]:
    family = FAMILIES[spec.family]
    resolved: dict[str, Any] = {"link": link_name(spec) if family.has_likelihood else None}
    if spec.penalty and spec.penalty.alpha == 0:
        resolved["penalty"] = None
    if "power" in family.options and spec.power is None:
        resolved["power"] = 1.5
    return resolved


def _target_names(target: list[Call], spec: Spec) -> list[str]:
    if counts := counts_of(spec):
        return [counts.successes]
    if len(target) == 2 and FAMILIES[spec.family].target == "two classes":
        raise InputError('For the target cbind(successes, failures), set `family` to "binomial".')
    return [call.name for call in target]


def _from_fields(spec: Spec, names: Sequence[str], unused: list[str]) -> Formula:
    if not spec.target and spec.target != "":
        raise InputError("Name the column to predict in `target`, or give a `formula`.")
    texts = [spec.target] if isinstance(spec.target, str) else spec.target
    known = frozenset(names) if len(texts) > 1 else names
    target = [parse_calculation(text, known, "target") for text in texts]
    explained = {name for call in target for name in call.columns}
    features = [name for name in unused if name not in explained] if spec.features is None else spec.features
    labels = set(spec.categorical)
    terms = [(Call.of(name, "C" if name in labels else None),) for name in dict.fromkeys(features)]
    swept = features if spec.features is None else []
    return Formula(target, list(terms), None, swept, [])


def _check_width(names: Sequence[str], limits: Limits) -> None:
    if len(names) > limits.columns:
        raise InputError(f"The data has {len(names)} columns; the limit is {limits.columns}. Leave unused ones out.")


def _check(plan: Plan, names: Sequence[str]) -> None:
    if conflict := conflict_in(plan.spec):
        raise InputError(conflict)
    _check_specials(plan)
    _check_columns(plan, names)


def _check_specials(plan: Plan) -> None:
    spec = plan.spec
    for special in plan.specials:
        BY_FUNCTION[special.function].check(special)
    check_smoothing(plan.specials, spec.smoothing)
    if not (unlisted := [special for special in plan.specials if not BY_FUNCTION[special.function].is_listed]):
        return
    name = quote(unlisted[0].name)
    if not FAMILIES[spec.family].has_likelihood:
        raise InputError(f'{name} needs a likelihood, which the perceptron lacks. Set `family` to "bernoulli".')
    if plan.auto and spec.penalty:
        raise InputError("auto() chooses how far to shrink each term, so `penalty` does not apply. Leave it out.")
    if spec.firth:
        raise InputError(f"{name} cannot be fitted with `firth`, which needs each row's leverage. Leave `firth` out.")
    shrunk = [special.name for special in plan.specials if not BY_FUNCTION[special.function].spans_constant]
    if spec.tests == "likelihood" and shrunk:
        raise InputError(
            f"{quote(shrunk[0])} is penalised, so ratios of the model's likelihood are not χ². Leave `tests` out."
        )
    if spec.solver.method != "newton":
        raise InputError(f"{name} needs the Hessian, which gradient steps do not form. Leave `solver` out.")


def _check_columns(plan: Plan, names: Sequence[str]) -> None:
    family = FAMILIES[plan.spec.family]
    require(plan.needs.columns, names)
    several = len(plan.target) > 1
    if len(set(plan.target)) < len(plan.target):
        raise InputError("`target` names a column twice. Name each once.")
    if family.target == "shares" and not several:
        raise InputError("The dirichlet family needs a list of at least two columns in `target`. For one, use beta.")
    if several and family.target not in ("shares", "classes"):
        remedy = "Write cbind(successes, failures)." if family.name in BINOMIALS else "Train a model for each."
        raise InputError(f"The {family.name} family takes one target column, not {listing(plan.target)}. {remedy}")
    # As in `I(after - before) ~ before`, a target of several columns is not given away by one of them.
    for name, *others in (plan.calculations.sources([name]) for name in plan.target):
        if not others and name in plan.features:
            raise column_error(name, "is both the target and a feature. Leave it out of the features.")
    if not (plan.terms or plan.specials) and not plan.spec.intercept:
        raise InputError("The model has neither features nor an intercept, so there is nothing to fit. Add either.")
