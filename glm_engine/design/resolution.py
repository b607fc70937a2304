"""Settle a request's expressions on its rows, before anything is counted or encoded."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

from glm_engine.data.shards import InMemory, Shards
from glm_engine.data.table import Table, require
from glm_engine.design.facts import Facts, Remark
from glm_engine.design.labelled import Labelled
from glm_engine.design.outcome import Dropped
from glm_engine.design.resolver import MOST_BREAKS, Resolver, Value
from glm_engine.errors import InputError, column_error, listing, quote
from glm_engine.formula.binding import BASES
from glm_engine.formula.calls import Call
from glm_engine.formula.expression import Expression, call, column
from glm_engine.formula.functions import ARITHMETIC, FUNCTIONS
from glm_engine.formula.specials import Special, joined
from glm_engine.formula.syntax import MAX_HEIGHT
from glm_engine.formula.terms import LONE
from glm_engine.plan import Plan, roles, takes_proportions
from glm_engine.terms.calculated import CalculatedColumn, Calculations
from glm_engine.terms.levels import sort_levels

# These can have a value although one of their columns has none.
_TOLERANT = ("is.na", "ifelse", "%in%", "&", "|")
_PLAIN = ("column", "number", *ARITHMETIC)


def learn_column(given: Call, rows: Table | Shards[Table]) -> CalculatedColumn:
    """What `parse_calculation` read, ready for any table. `mean(x)` and the like are learned from these rows."""
    if isinstance(rows, Table):
        require(given.columns, rows.names)
    tables = InMemory([rows]) if isinstance(rows, Table) else rows
    return _calculated(given.name, given.expression, Facts(tables, given.columns))


def resolved(tables: Shards[Table], plan: Plan) -> tuple[Plan, list[Remark]]:
    """With every expression in numbers alone, and every argument a value. A plain request takes no pass."""
    asked, named = plan.calculations, (name for own in plan.calls if own.function for name in own.columns)
    facts = Facts(tables, list(dict.fromkeys([*named, *asked.sources([*asked.by_name, *plan.target])])))
    where = asked.where and _calculated(asked.where.name, asked.where.expression, facts)
    if where:
        facts.learn_from(tables.map(lambda table: table.take(where.holds(table))))
    columns = [_calculated(own.name, own.expression, facts) for own in asked.columns]
    if labels := [own.name for own in columns if own.levels is not None and own.name in roles(plan.spec)]:
        raise InputError(f"{quote(labels[0])} gives labels, but weights, an offset and an exposure are numbers.")
    calls = {own: _call(own, facts, plan.spec.missing == "impute") for own in plan.calls if own.function}
    tolerant = [calls[own].expression for own in calls if _is_tolerant(own.expression)]
    tolerant += [
        new.expression for own, new in zip(asked.columns, columns, strict=True) if _is_tolerant(own.expression)
    ]
    calculations = Calculations(columns=columns, where=where, optional=_optional(plan), tolerant=tolerant)
    terms = [tuple(calls.get(own, own) for own in term) for term in plan.terms] if calls else plan.terms
    specials = [_special(special, calls) for special in plan.specials]
    plan = replace(plan, terms=terms, specials=specials, calculations=calculations)
    remarks = facts.remarks + _on_a_lone_bar(plan)
    return _with_two_classes(plan, facts) if takes_proportions(plan.spec) else plan, remarks


def on_dropped_rows(plan: Plan, dropped: Dropped) -> list[Remark]:
    """R places a spline's knots before it drops incomplete rows, so from more values than it fits."""
    for own in plan.calls:
        is_learned = own.function in ("bs", "ns") and "knots" not in own.arguments
        if is_learned and not dropped.columns <= set(own.columns):
            message = (
                f"{quote(own.name)} is learned from the rows that are fitted. R also uses those that it drops, so its "
                "coefficients differ. To get these there, give it na.omit(data)."
            )
            return [Remark("basis_of_fitted_rows", message, own.columns[0])]
    return []


def _on_a_lone_bar(plan: Plan) -> list[Remark]:
    """`y ~ 1 | g` is an absorbed factor to fixest, but a random intercept to lme4."""
    if not (plan.specials and plan.specials[0].arguments.get(LONE)):
        return []
    name = joined(plan.specials[0].groups)
    message = (
        f"{quote(name)} has a random intercept, as in lme4, and (1 | {name}) says so. "
        f"To absorb it as fixest does, with each level's own mean, write 0 | {name}."
    )
    return [Remark("lone_bar", message, plan.features[0])]


def _is_tolerant(expression: Expression) -> bool:
    return any(part.op in _TOLERANT for part in expression.walk())


def _optional(plan: Plan) -> list[str]:
    """The columns that only `where` and tolerant expressions read."""
    calculations = plan.calculations
    expressions = [own.expression for own in plan.calls if own.function] + [c.expression for c in calculations.columns]
    found = [name for own in expressions if _is_tolerant(own) for name in own.columns()]
    if not (found := found + calculations.sources([plan.spec.where])):
        return []
    expressions += [own.expression for own in plan.calls] + [calculations.expression(name) for name in plan.outcome]
    needed = {name for own in expressions if not _is_tolerant(own) for name in own.columns()}
    return [name for name in dict.fromkeys(found) if name not in needed]


def _leaf_for(expression: Expression) -> str:
    """Before a step, the last digits of a float32 would matter."""
    is_smooth = all(p.op in _PLAIN or (p.op in FUNCTIONS and not FUNCTIONS[p.op].jumps) for p in expression.walk())
    return "cell" if is_smooth else "decimal"


def _calculated(name: str, expression: Expression, facts: Facts) -> CalculatedColumn:
    value = Resolver(facts, _leaf_for(expression)).value(expression)
    if isinstance(value, Expression):
        return CalculatedColumn(name=name, expression=_storable(value, name))
    is_ordered = value.is_ordered or value.levels != sort_levels(value.levels)
    codes = _storable(value.codes(value.levels), name)
    return CalculatedColumn(name=name, expression=codes, levels=value.levels, is_ordered=is_ordered)


def _call(given: Call, facts: Facts, fills: bool) -> Call:
    expression = given.expression
    resolver = Resolver(facts, _leaf_for(expression) if _is_tolerant(expression) and not fills else "column", fills)
    arguments = {name: _argument(name, value, resolver) for name, value in given.arguments.items()}
    value: Value = expression
    if any(part.op not in _PLAIN for part in expression.walk()):
        value = resolver.numeric(expression) if given.function in BASES else resolver.value(expression)
    if isinstance(value, Labelled):
        return Call(given.name, _storable(value.expression, given.name), "factor", {"labelled": value})
    function = "I" if given.function == "factor" else given.function
    return Call(given.name, _storable(value, given.name), function, arguments)


def _argument(name: str, value: Any, resolver: Resolver) -> Any:
    if not isinstance(value, Expression):
        return value
    if name in ("ref", "relevel"):
        return resolver.reference(value)
    if name == "levels":
        return resolver.constants.labels(value, "`levels`")
    if name == "raw":
        return resolver.constants.truth(value, "`raw`")
    points = resolver.constants.numbers(value, f"`{name}`")
    is_increasing = all(low < high for low, high in pairwise([-float("inf"), *points, float("inf")]))
    if not is_increasing or len(points) > MOST_BREAKS or (name == "Boundary.knots" and len(points) != 2):
        count = "two" if name == "Boundary.knots" else f"at most {MOST_BREAKS}"
        raise InputError(f"`{name}` must be {count} increasing numbers, not {listing(points)}.")
    return points


def _storable(expression: Expression, name: str) -> Expression:
    if next(expression.columns(), None) is None:
        raise InputError(f"{quote(name)} is the same for every row. Use a column in it, outside any mean() or sd().")
    if expression.height > MAX_HEIGHT:
        raise InputError(f"{quote(name)} nests deeper than {MAX_HEIGHT} operations. Work a part out beforehand.")
    return expression


def _special(special: Special, calls: dict[Call, Call]) -> Special:
    def each(written: tuple[Call, ...]) -> tuple[Call, ...]:
        return tuple(calls.get(own, own) for own in written)

    pairs = zip(special.numbers, each(special.numbers), strict=True)
    if labels := [new for own, new in pairs if own.function == "I" and new.function == "factor"]:
        raise InputError(f"{quote(labels[0].name)} gives labels, where {quote(special.name)} needs a number.")
    if numbers := [own for own in each(special.groups) if own.function == "I"]:
        raise InputError(f"{quote(numbers[0].name)} gives numbers, not groups. Put it in factor().")
    return replace(
        special,
        numbers=each(special.numbers),
        by=special.by and calls.get(special.by, special.by),
        groups=each(special.groups),
        products=tuple(map(each, special.products)),
    )


def _with_two_classes(plan: Plan, facts: Facts) -> Plan:
    """R's binomial takes two classes too. They are the Bernoulli family's, or else become 0 and 1."""
    (name, *_), spec, calculations = plan.target, plan.spec, plan.calculations
    own = calculations.by_name.get(name)
    if own is None and facts.kinds[name] in ("text", "category"):
        labelled = Resolver(facts, "cell").labelled(column(name))
        own = CalculatedColumn(name=name, expression=labelled.codes(labelled.levels), levels=labelled.levels)
    if own and own.levels is not None and len(own.levels) > 2:
        remedy = f'Say which count as a success, as in I(y != {quote(own.levels[0])}) ~, or use "softmax".'
        raise column_error(name, f"holds the classes {listing(own.levels)}, but {spec.family} takes two. {remedy}")
    if spec.family == "binomial":
        is_binary = (own.levels is not None or own.expression.is_logical) if own else _is_zero_or_one(name, facts)
        return replace(plan, spec=spec.model_copy(update={"family": "bernoulli"})) if is_binary else plan
    if own is None or not own.levels:
        return plan
    success = CalculatedColumn(name=f"{name} == {own.levels[-1]!r}", expression=own.expression)
    columns = [other for other in calculations.columns if other.name != name]
    return replace(plan, target=[success.name], calculations=calculations.replaced(columns=[*columns, success]))


def _is_zero_or_one(name: str, facts: Facts) -> bool:
    y = Expression(op="cell", column=name)
    return facts.moments(call("abs", call("*", y, call("-", y, 1)))).high == 0
