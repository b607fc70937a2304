"""The changes whose effects are asked for: a number's slope, a step of 1 in it, or one value in place of another."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from glm_engine.data.columns import MISSING, Column, Label, Labels, plain_label
from glm_engine.data.table import Table
from glm_engine.data.times import from_days, parse_time
from glm_engine.design.encoding import Encoding
from glm_engine.errors import InputError, listing, quote, suggestion
from glm_engine.model.file import ModelFile
from glm_engine.model.margins.design_slopes import has_slope
from glm_engine.terms.levels import level_name
from glm_engine.terms.variables import Group

Asked = Sequence[str] | Mapping[str, Sequence[Any] | None] | None
# Each predicts all the rows once more.
_MOST_CHANGES = 1000


class Setting(NamedTuple):
    """The rows with one column altered."""

    column: str
    kind: Literal["as given", "raised", "set"]
    value: Label | None = None

    def applied(self, table: Table, file: ModelFile) -> Table:
        if self.kind == "as given":
            return table
        values: Column
        if self.kind == "raised":
            # A gap is not filled first, or the effect of `is.na` would pass for that of the step.
            numbers = table.matrix((self.column,), file.encoding.times, file.encoding.decimals)[:, 0] + 1
            values = from_days(numbers) if self.column in file.encoding.times else numbers
        elif self.value is None:
            values = Labels(np.full(table.rows, MISSING, np.int32), [])
        else:
            values = Labels(np.zeros(table.rows, np.int32), [self.value])
        return table.with_columns({self.column: values})


class Change(NamedTuple):
    column: str
    name: str
    settings: tuple[Setting, Setting] | None = None
    """Before and after. None for the slope."""


def changes_of(file: ModelFile, asked: Asked, indicators: Container[str]) -> list[Change]:
    """`indicators` are the numeric columns that hold only 0 and 1."""
    encoding = file.encoding
    known = [name for name in encoding.columns if name in encoding.factors or name in encoding.numeric_positions]
    if asked is None:
        # The groups of random effects and absorbed factors are many, and are no treatments to compare.
        terms = (placed.term for placed in encoding.placed if not placed.term.spans_constant)
        variables = (encoding.variables[at] for term in terms for at in term.variables)
        asked = [name for own in variables if not isinstance(own, Group) for name in own.columns if name in known]
    changes = []
    for column, values in (asked if isinstance(asked, Mapping) else dict.fromkeys(asked)).items():
        if column not in known:
            raise InputError(
                f"`variables` names {quote(column)}, which is no number or factor of the model's terms."
                f"{suggestion(column, known)} Those are {listing(known) or 'none'}."
            )
        changes += _between(column, _checked(file, column, values)) if values else _usual(file, column, indicators)
        if len(changes) > _MOST_CHANGES:
            raise InputError(
                f"With {quote(column)} there are more than {_MOST_CHANGES} contrasts. "
                'Name fewer `variables`, or the levels to compare, as in {"region": ["north", "south"]}.'
            )
    return changes


def _has_levels(encoding: Encoding, column: str) -> bool:
    """A number whose values are also a random effect's groups is still a number."""
    is_group = any(isinstance(v, Group) and v.is_open and column in v.columns for v in encoding.variables)
    return column in encoding.factors and not (is_group and column in encoding.numeric_positions)


def _checked(file: ModelFile, column: str, given: Sequence[Any]) -> list[Label]:
    encoding, values = file.encoding, list(map(plain_label, given))
    for value in values:
        if _has_levels(encoding, column):
            factor = encoding.factors[column]
            is_valid, kind = factor.index[value] >= 0, "a level that training saw."
            kind += "" if is_valid else suggestion(value, (level for level in factor.levels if level is not None))
        elif column in encoding.times:
            is_valid, kind = parse_time(value) is not None, "a date or an instant in ISO form."
        else:
            is_valid, kind = not isinstance(value, str), "a number."
        if not is_valid:
            raise InputError(f"`variables` gives {quote(column)} the value {quote(value)}, which is not {kind}")
    return values


def _usual(file: ModelFile, column: str, indicators: Container[str]) -> list[Change]:
    encoding = file.encoding
    if _has_levels(encoding, column):
        return _between(column, encoding.factors[column].levels[: _MOST_CHANGES + 2])
    if column in indicators:
        return _between(column, [0, 1])
    offsets = [encoding.calculations.expression(name) for name in (file.spec.offset, file.spec.exposure) if name]
    if has_slope(encoding, column) and not any(offset.jumps_in(column) for offset in offsets):
        return [Change(column, "slope")]
    return [Change(column, "+1", (Setting(column, "as given"), Setting(column, "raised")))]


def _between(column: str, values: Sequence[Label | None]) -> list[Change]:
    """Each against the first."""
    first, *others = (Setting(column, "set", value) for value in values)
    return [Change(column, f"{level_name(own.value)} - {level_name(first.value)}", (first, own)) for own in others]
