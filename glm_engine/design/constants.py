"""A function's arguments: constants and lists of them, written out or learned from the rows."""

import math
from collections.abc import Callable

import numpy as np

from glm_engine.data.columns import Label, plain_label
from glm_engine.data.times import TIME, parse_time, to_days
from glm_engine.design.facts import Facts
from glm_engine.errors import InputError, quote
from glm_engine.formula.binding import STATISTICS
from glm_engine.formula.expression import Expression, Pending
from glm_engine.formula.functions import FUNCTIONS, computed

LISTS = ("c", "seq", ":", "quantile", *STATISTICS)
"""The functions whose result is the same for every row."""
_MOST_VALUES = 10_000
# R's allowance for the rounding of (to − from) / by.
_SEQ_FUZZ = 1e-10


class Constants:
    def __init__(self, facts: Facts, numeric: Callable[[Expression], Expression]) -> None:
        """`numeric` resolves the calculation of which a statistic is asked."""
        self._facts, self._numeric = facts, numeric

    def labels(self, given: Expression, what: str) -> list[Label]:
        if isinstance(given, Pending) and given.op == "text":
            return [given.text]
        if given.op == "as.Date":
            return self.labels(given.operands[0], what)
        if given.op != "c":
            return list(map(plain_label, self.numbers(given, what)))
        found: list[Label] = []
        for part in given.operands:
            found += self.labels(part, what)
            _require_few(len(found), what)
        return found

    def numbers(self, given: Expression, what: str) -> list[float]:
        op, operands = given.op, given.operands
        if op == "number":
            return [given.number]
        if op in ("text", "as.Date", "c"):
            return [as_number(label, what) for label in self.labels(given, what)]
        if op in (":", "seq"):
            return self._sequence(what, *operands)
        if op in LISTS:
            return self._statistic(op, *operands)
        if op not in FUNCTIONS:
            raise InputError(f"{what} must be constant, as c(1, 2), seq(0, 10, by=2) and quantile(x) are.")
        parts = [np.array(self.numbers(operand, what)) for operand in operands]
        if len({len(part) for part in parts} - {1}) > 1:
            raise InputError(f"{what} joins lists of different lengths. Make them equal.")
        with np.errstate(all="ignore"):
            return list(np.atleast_1d(computed(op, parts)).tolist())

    def number(self, given: Expression, what: str) -> float:
        if len(values := self.numbers(given, what)) != 1:
            raise InputError(f"{what} must be one number, not a list. To test for several values, use `%in%`.")
        return values[0]

    def truth(self, given: Expression, what: str) -> bool:
        if not is_truth(given):
            raise InputError(f"{what} must be TRUE or FALSE.")
        return bool(self.number(given, what))

    def _sequence(self, what: str, *operands: Expression) -> list[float]:
        given = (None if part.op == "NULL" else self.number(part, what) for part in operands)
        start, stop, step, count = [*given, None, None][:4]
        if start is None or stop is None or not math.isfinite(stop - start) or None not in (step, count):
            raise InputError(f"In {what}, seq() takes finite `from` and `to`, and either `by` or `length.out`.")
        if count is not None:
            _require_few(count, what)
            return list(np.linspace(start, stop, math.ceil(count)).tolist())
        step = math.copysign(1, stop - start) if step is None else step
        steps = (stop - start) / step + _SEQ_FUZZ if step else math.inf
        _require_few(steps + 1 if steps >= 0 else 0, what)
        values = start + step * np.arange(math.floor(steps) + 1)
        return list((np.minimum if step > 0 else np.maximum)(values, stop).tolist())

    def _statistic(self, name: str, subject: Expression, *others: Expression) -> list[float]:
        if not is_truth(others[-1]):
            hint = f" For the {name} in each row, use p{name}()." * (name in ("min", "max"))
            raise InputError(f"{name}() takes one column, and gives one number for all its rows.{hint}")
        if next((x := self._numeric(subject)).columns(), None) is None:
            raise InputError(f"{name}() needs a column.")
        if name in ("quantile", "median"):
            levels = np.array(self.numbers(others[0], "`probs`") if name == "quantile" else [0.5])
            if not ((levels >= 0) & (levels <= 1)).all():
                raise InputError("The `probs` of quantile() must lie from 0 to 1.")
            return list(self._facts.quantiles(x, levels).tolist())
        rows, mean, squares, low, high = self._facts.moments(x)
        variance = squares / (rows - 1) if rows > 1 else math.nan
        found = {"mean": mean, "sum": mean * rows, "var": variance, "sd": variance**0.5, "min": low, "max": high}
        return [low, high] if name == "range" else [found[name]]


def is_truth(given: Expression) -> bool:
    return given.is_logical and next(given.columns(), None) is None


def as_number(label: Label, what: str) -> float:
    """A time counts days since 1970."""
    if time := parse_time(label):
        return float(to_days(np.array([time], TIME))[0])
    try:
        return float(label)
    except ValueError:
        raise InputError(f"{what} must be numbers, or times such as '2024-01-31', not {quote(label)}.") from None


def _require_few(count: float, what: str) -> None:
    if not 1 <= count <= _MOST_VALUES:
        raise InputError(f"{what} must hold from 1 to {_MOST_VALUES} values.")
