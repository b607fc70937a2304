"""The process behind a lane. Its requests take turns, a block of rows at a time, and any can be dropped in between."""

import os
from collections import OrderedDict
from collections.abc import Generator
from typing import NoReturn

import pyarrow as pa

from glm_engine import Model, Prediction
from service.jobs.process import Message, Parent, refusal
from service.jobs.usage import Usage
from service.predict.budget import Budget, read_within
from service.predict.cache import Served
from service.predict.question import Form
from service.settings import Settings

Steps = Generator[None, None, Message]

# Of the API process's own cache. A model that was dropped is only sent again.
_CACHE_SHARE = 1 / 4


class _Missing(Exception):
    """The request must come again, with this part of its model: the document or the curvature."""


class _RecentModels:
    def __init__(self, settings: Settings) -> None:
        self._capacity = settings.cache_bytes * _CACHE_SHARE
        self._held: OrderedDict[str, Served] = OrderedDict()

    def of(self, request: Message) -> Served:
        model_id = request["model"]
        if "curvature" in request or model_id not in self._held:
            self._held[model_id] = _load(request)
        self._held.move_to_end(model_id)
        if "document" in request:
            while len(self._held) > 1 and sum(served.size for served in self._held.values()) > self._capacity:
                self._held.popitem(last=False)
        return self._held[model_id]


def _load(request: Message) -> Served:
    if "document" not in request:
        raise _Missing("document")
    sent = [request.pop("curvature")] if "curvature" in request else []

    def curvature() -> bytes | None:
        if not sent:
            raise _Missing("curvature")
        return sent.pop() or None  # The model keeps what it makes of the bytes.

    model = Model.from_json(request["document"], curvature, limits=None)
    return Served(request["model"], None, request["version"], model, request["size"])


def _steps(request: Message, models: _RecentModels, settings: Settings) -> Steps:
    served, budget = models.of(request), request["budget"] and Budget(*request["budget"])
    question = read_within(budget, Form(*request["form"]), request.pop("body"), served, settings)
    if question is None:
        return {}
    table, options, write = question
    parts: list[Prediction] = []
    for block in served.model.predictor.blocks(table, options):
        if parts:
            yield
        parts.append(served.model.predict(block, options))
    prediction = Prediction.joined(parts)
    parts.clear()
    return {**write(prediction)._asdict(), "usage": list(Usage.of(served.model, table, options, prediction))}


def _take_turn(steps: Steps) -> Message | None:
    """The result, if this was the last step."""
    try:
        next(steps)
    except StopIteration as end:
        result: Message = end.value
        return result
    except _Missing as missing:
        return {"missing": str(missing)}
    except Exception as error:
        return refusal(error)
    return None


def _serve(parent: Parent) -> NoReturn:
    models = _RecentModels(parent.settings)
    in_turn: OrderedDict[int, Steps] = OrderedDict()
    while True:
        while message := parent.receive(0 if in_turn else None):
            if "nice" in message:
                os.nice(max(message["nice"] - os.nice(0), 0))
            elif "cancel" in message:
                in_turn.pop(message["cancel"], None)
            else:
                in_turn[message["number"]] = _steps(message, models, parent.settings)
        _advance(in_turn, parent)


def _advance(in_turn: OrderedDict[int, Steps], parent: Parent) -> None:
    number, steps = in_turn.popitem(last=False)
    if (result := _take_turn(steps)) is None:
        in_turn[number] = steps
    else:
        parent.send(result | {"number": number})
        pa.default_memory_pool().release_unused()


if __name__ == "__main__":
    _serve(Parent())
