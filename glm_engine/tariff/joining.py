"""How a product reads a row: all its parts' terms side by side, and their target, exposure and offsets."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

from glm_engine.design.encoding import Encoding
from glm_engine.errors import InputError, column_error, listing, quote
from glm_engine.formula.expression import Expression, call
from glm_engine.model.file import ModelFile
from glm_engine.model.summary import Finding
from glm_engine.tariff.axes import Leaf, cut_of, with_fills, with_leaves
from glm_engine.terms.calculated import CalculatedColumn, Calculations
from glm_engine.terms.levels import level_name
from glm_engine.terms.term import Term
from glm_engine.terms.variables import Factor, Group, Variable

_MOST_NAMED = 100


def require_one_reading(files: dict[str, ModelFile]) -> None:
    first: dict[str, tuple[str, str]] = {}
    for part, file in files.items():
        for name in file.needs.columns:
            way = "labels" if name in file.needs.labels else "times" if name in file.encoding.times else "numbers"
            other, other_way = first.setdefault(name, (part, way))
            if way != other_way:
                raise column_error(
                    name,
                    f"is read as {other_way} by {quote(other)}, but as {way} by {quote(part)}. Train them to read it "
                    "alike: cut() makes bands of a number, and C() makes labels of it.",
                )


def roles_of(files: dict[str, ModelFile], target: str | None) -> tuple[dict[str, Any], Calculations]:
    """The product's target, exposure, offset and weights, and those of them that are calculated."""
    if len(exposed := [part for part, file in files.items() if file.spec.exposure is not None]) > 1:
        raise InputError(
            f"{listing(exposed)} each have an exposure, and their product would be multiplied by all of these. "
            "Fit a severity to the mean cost of a claim, with the number of claims as `weights`."
        )
    parts, calculated = list(files.values()), list[CalculatedColumn]()

    def joined(sign: str, named: list[tuple[ModelFile, str | None]]) -> str | None:
        own = [(name, file.encoding.calculations.expression(name)) for file, name in named if name is not None]
        if not own:
            return None
        name = f" {sign} ".join(text if len(own) == 1 or _is_whole(text, part) else f"({text})" for text, part in own)
        expression = reduce(_times if sign == "*" else partial(call, sign), (expression for _, expression in own))
        calculated.extend([] if expression.column == name else [CalculatedColumn(name=name, expression=expression)])
        return name

    roles = {
        "target": target or joined("*", [(file, file.target[0]) for file in parts]),
        "offset": joined("+", [(file, file.spec.offset) for file in parts]),
        "exposure": joined("*", [(file, file.spec.exposure) for file in parts]),
        "weights": joined("*", [(parts[0], parts[0].spec.weights)]),
    }
    return roles, Calculations(columns=list({own.name: own for own in calculated}.values()))


def _is_whole(text: str, expression: Expression) -> bool:
    """Whether it is one name or one call, and so needs no brackets."""
    return text.isidentifier() or text.startswith(f"{expression.op}(")


def _times(count: Expression, amount: Expression) -> Expression:
    """With no claims, the cost of each is missing, and the total is 0."""
    return call("ifelse", call("==", count, 0), 0, call("*", count, amount))


def joined_encoding(files: list[ModelFile], calculations: Calculations) -> Encoding:
    """No terms are merged, so that each keeps its own levels, and its own average for an unseen one."""
    encodings = [file.encoding for file in files]
    times = sorted({name for own in encodings for name in own.times})
    # A row may lack a value only if every part that reads the column has a stand-in for it.
    unfilled = {name for own in encodings for name in own.numeric_columns if name not in own.fills}
    fills = {name: fill for own in reversed(encodings) for name, fill in own.fills.items() if name not in unfilled}
    variables: list[Variable] = []
    terms: list[Term] = []
    for own in encodings:
        shift = len(variables)
        terms += [term.replaced(**_shifted(term, shift)) for term in own.terms]
        others = {name: fill for name, fill in own.fills.items() if fills.get(name, fill) != fill}
        variables += (with_leaves(variable, partial(_filled, others, times)) for variable in own.variables)
    decimals = sorted({name for own in encodings for name in own.decimals})
    labels = [factor for own in encodings for factor in own.labels]
    inputs = {"fills": fills, "times": times, "decimals": decimals, "labels": labels, "calculations": calculations}
    return Encoding(variables=variables, terms=terms, **inputs)


def _shifted(term: Term, shift: int) -> dict[str, list[int]]:
    return {name: [at + shift for at in term[name]] for name in ("variables", "contrasts")}


def _filled(fills: dict[str, float], times: list[str], leaf: Leaf) -> Leaf:
    if isinstance(leaf, Factor):
        return leaf.replaced(expression=with_fills(leaf.expression, fills, times)) if leaf.bands else leaf
    return leaf.replaced(expression=with_fills(leaf.expression, fills, times), support=None)


def levels_without_price(encoding: Encoding) -> Iterator[Finding]:
    """A severity is fitted to few rows, and so may not have seen a level that the frequency has."""
    closed: dict[tuple[Any, ...], list[Factor]] = {}
    seen: dict[tuple[Any, ...], dict[Any, None]] = {}
    for variable in encoding.variables:
        for leaf in (leaf for leaf in variable.leaves if isinstance(leaf, Factor)):
            # Two parts may cut one number at different breaks, under one name.
            key = (leaf.name, cut.closed, *cut.levels) if (cut := cut_of(leaf)) else (leaf.name,)
            seen.setdefault(key, {}).update(dict.fromkeys(leaf.levels))
            if not (isinstance(variable, Group) and variable.is_open):
                closed.setdefault(key, []).append(leaf)
    for key, factors in closed.items():
        name = factors[0].name
        if lost := [level_name(level) for level in seen[key] if any(own.index[level] < 0 for own in factors)]:
            yield Finding(
                code="levels_without_price",
                message=f"Not every part was trained on {listing(lost)} of {quote(name)}. The table leaves such levels "
                'out, and a prediction refuses them unless `unseen` is "average". To price them, merge levels, or '
                "write the factor as a random effect.",
                columns=factors[0].columns,
                levels=lost[:_MOST_NAMED],
            )
