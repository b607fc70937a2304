"""Reads a request in its protocol and weighs it, to tell whether it fits the place where it would be answered."""

from typing import NamedTuple

from service.predict import native, protocol
from service.predict.cache import Served
from service.predict.question import Form, Question
from service.problems import TooLarge
from service.settings import Settings

_READERS = {"json": native.from_json, "v1": protocol.from_v1, "v2": protocol.from_v2}
# Seconds to write a number as text, and to make a column of a table.
_VALUE_SECONDS, _COLUMN_SECONDS = 5e-8, 1e-5


class Budget(NamedTuple):
    body_bytes: int
    """It also holds for a file once that is decompressed."""
    seconds: float


def read_within(budget: Budget | None, form: Form, body: bytes, served: Served, settings: Settings) -> Question | None:
    """None if the request would overrun the budget."""
    if budget and len(body) > budget.body_bytes:
        return None
    if form.kind != "file":
        question = _READERS[form.kind](form, body, served, settings)
    else:
        try:
            question = native.from_file(form, body, served, settings, budget.body_bytes if budget else None)
        except TooLarge:
            if budget:
                return None
            raise
    seconds = _weigh(question, form, served, settings)
    return None if budget and seconds > budget.seconds else question


def _weigh(question: Question, form: Form, served: Served, settings: Settings) -> float:
    """About how many seconds the answer will take. One that would hold too many numbers is refused."""
    cost, rows = served.model.predictor.costs.of(question.options), question.table.rows
    if (values := rows * cost.row_values) > settings.max_reply_values:
        raise TooLarge(
            f"The reply would hold about {values:,} numbers, and the limit is {settings.max_reply_values:,}. "
            "Send fewer rows at a time, ask for less, or raise GLM_MAX_REPLY_VALUES."
        )
    columns = cost.row_values if form.reply_type else 0
    return cost.seconds(rows) + values * _VALUE_SECONDS + columns * _COLUMN_SECONDS
