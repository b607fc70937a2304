"""The two ways in which the engine says no."""

import difflib
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

MAX_FAULTS = 20
_MAX_QUOTED = 60


class Fault(NamedTuple):
    """One bad cell or column. Rows count from 0."""

    column: str | None
    row: int | None
    message: str


class EngineError(ValueError):
    """`detail` names the cause and the remedy; `faults` points at the cells."""

    def __init__(self, detail: str, faults: Iterable[Fault] = ()) -> None:
        super().__init__(detail)
        self.detail = detail
        self.faults = list(islice(faults, MAX_FAULTS))


class InputError(EngineError):
    """The request or its data cannot be used."""


class FitError(EngineError):
    """The input is valid, but the solver reached no model."""


def quote(value: object) -> str:
    """A user's name or value, cut short so that a message never echoes input in bulk."""
    text = repr(value)
    return text if len(text) <= _MAX_QUOTED else text[:_MAX_QUOTED] + "…"


def listing(values: Iterable[object], most: int = 8) -> str:
    values = list(values)
    rest = f" and {len(values) - most} more" if len(values) > most else ""
    return ", ".join(map(quote, values[:most])) + rest


def suggestion(word: object, known: Iterable[object], cutoff: float = 0.6) -> str:
    """A sentence that offers the nearest known name, or nothing."""
    spelled = {str(name)[:_MAX_QUOTED].casefold(): name for name in known}
    near = difflib.get_close_matches(str(word)[:_MAX_QUOTED].casefold(), spelled, 1, cutoff)
    return f" Did you mean {quote(spelled[near[0]])}?" if near else ""


def column_error(column: str, message: str) -> InputError:
    return InputError(f"Column {quote(column)} {message}", [Fault(column, None, message)])
