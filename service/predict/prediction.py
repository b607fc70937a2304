"""The one path from a body to a prediction: read, weigh, predict, write. A protocol supplies the first and last."""

from typing import Any

from glm_engine import Model
from service.predict import native, protocol
from service.predict.cache import Served
from service.predict.question import Form, Question, Reply
from service.problems import TooLarge
from service.settings import Settings

READERS = {"json": native.from_json, "file": native.from_file, "v1": protocol.from_v1, "v2": protocol.from_v2}


def weigh(question: Question, model: Model, settings: Settings) -> int:
    """About how many numbers the reply will hold. Too many are refused."""
    options = question.options
    outputs = 1 + len(options.quantiles) + len(options.include)
    if "contributions" in options.include:
        outputs += len(model.file.summary.terms) or len(model.inputs)
    if (classes := len(model.file.classes or ())) > 2:
        outputs *= classes
    if (values := question.table.rows * outputs) > settings.max_reply_values:
        raise TooLarge(
            f"The reply would hold about {values:,} numbers, and the limit is {settings.max_reply_values:,}. "
            "Send fewer rows at a time, ask for less, or raise GLM_MAX_REPLY_VALUES."
        )
    return values


def answer(question: Question, model: Model) -> Reply:
    return question.write(model.predict(question.table, question.options))


def answer_at_once(form: Form, body: bytes, served: Served, settings: Settings) -> dict[str, Any]:
    """Every step, for a helper process: the fields of the reply, and `rows`."""
    question = READERS[form.kind](form, body, served, settings)
    weigh(question, served.model, settings)
    return {**answer(question, served.model)._asdict(), "rows": question.table.rows}
