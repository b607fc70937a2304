"""Quick predictions, on the event loop. The rows of those that wait together are checked and predicted as one batch.

A batch closes as soon as a turn of the loop adds nothing to it. There is no timer, so a lone request waits for nothing.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple

import numpy as np

from glm_engine import Prediction, predict_together
from service import formats
from service.formats import media
from service.jobs.usage import Usage
from service.predict import native
from service.predict.budget import Budget, read_within
from service.predict.cache import Served
from service.predict.question import DEFAULTS, Answer, Form, Question
from service.settings import MIB, Settings

# Handing less than this to another process would cost the loop about as much as it frees.
_BUDGET = Budget(body_bytes=MIB // 2, seconds=0.002)
# A request takes two turns of the loop to get here from its socket. Those that are on their way join the batch.
_MOST_TURNS = 3
_ARROW_STREAM = b"\xff\xff\xff\xff"


class _Waiting(NamedTuple):
    form: Form
    body: bytes
    served: Served
    answer: "asyncio.Future[Answer | None]"


class Batcher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._waiting: list[_Waiting] = []
        self._arrow_is_loaded = False

    async def answer(self, form: Form, body: bytes, served: Served) -> Answer | None:
        """None if the request is too costly for the event loop."""
        if form.kind == "file" or form.reply_type:
            if not _needs_only_arrow(form, body):
                return None
            if not self._arrow_is_loaded:
                await asyncio.to_thread(_load_arrow)
                self._arrow_is_loaded = True
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._gather, 0, _MOST_TURNS)
        answer: asyncio.Future[Answer | None] = loop.create_future()
        self._waiting.append(_Waiting(form, body, served, answer))
        return await answer

    def _gather(self, seen: int, turns: int) -> None:
        if turns and len(self._waiting) > seen:
            asyncio.get_running_loop().call_soon(self._gather, len(self._waiting), turns - 1)
        else:
            self._answer_all()

    def _answer_all(self) -> None:
        waiting, self._waiting = self._waiting, []
        batches: dict[tuple[Served, str], list[tuple[_Waiting, Question]]] = {}
        for request in waiting:
            if not request.answer.cancelled() and (question := self._read(request)):
                options = "" if question.options is DEFAULTS else question.options.model_dump_json()
                batches.setdefault((request.served, options), []).append((request, question))
        for batch in batches.values():
            for (request, question), prediction in zip(batch, _predict(batch), strict=True):
                _answer_one(request, question, prediction)

    def _read(self, request: _Waiting) -> Question | None:
        """None if the request has had its answer: a refusal, or that it is too costly."""
        try:
            question = read_within(_BUDGET, request.form, request.body, request.served, self._settings)
        except Exception as error:
            request.answer.set_exception(error)
            return None
        # Intervals and quantiles need SciPy, which takes a quarter of a second to load.
        if question is None or question.options.quantiles or question.options.needs_covariance:
            request.answer.set_result(None)
            return None
        return question


def _predict(batch: list[tuple[_Waiting, Question]]) -> Sequence[Prediction | None]:
    """None for each request that must be predicted alone. One at fault then fails alone, with its own row numbers."""
    request, first = batch[0]
    if len(batch) > 1:
        with suppress(Exception):  # A defect of ours shows again when the request that meets it is alone.
            tables = [question.table for _, question in batch]
            if predictions := predict_together(request.served.model, tables, first.options):
                return predictions
    return [None] * len(batch)


def _answer_one(request: _Waiting, question: Question, prediction: Prediction | None) -> None:
    table, options, write = question
    model = request.served.model
    try:
        prediction = prediction or model.predict(table, options)
        answer = write(prediction), Usage.of(model, table, options, prediction)
    except Exception as error:
        request.answer.set_exception(error)
    else:
        request.answer.set_result(answer)


def _needs_only_arrow(form: Form, body: bytes) -> bool:
    """Arrow alone among files takes no parsing to read, and no formatting to write."""
    if form.reply_type not in (None, media.ARROW_STREAM):
        return False
    return form.kind != "file" or (body.startswith(_ARROW_STREAM) and native.READ_OPTIONS.isdisjoint(form.query or ()))


def _load_arrow() -> None:
    """The modules that read and write it, and those that pyarrow itself imports on its first use."""
    import_module("service.formats.file_body")
    formats.write_prediction(Prediction(np.zeros(1)), DEFAULTS, media.ARROW_STREAM)
