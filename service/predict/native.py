"""Our own form of a prediction: JSON or a file going in, JSON or a table coming out."""

from functools import partial
from itertools import islice

from glm_engine import InputError, Prediction, PredictOptions, suggestion
from service import formats
from service.formats import FileLimits, ReadOptions
from service.formats.json_body import read_json
from service.predict.cache import Served
from service.predict.question import Form, Question, Reply, parse_options, to_json
from service.settings import Settings

READ_OPTIONS = frozenset(ReadOptions.model_fields)
_AS_FOUND = ReadOptions()


def from_json(form: Form, body: bytes, served: Served, settings: Settings) -> Question:
    fields, table, _ = read_json(body, settings.max_nesting)
    if table is None:
        near = next(filter(None, (suggestion(name, ["data", "X"]) for name in islice(fields, 20))), "")
        example = '{"data": [{"age": 31}]}'
        raise InputError(f"The body has no rows.{near} Send them as `data` or `X`, such as {example}.")
    options = parse_options(form.query | fields if form.query else fields)
    return Question(table, options, partial(_write, form, served, options))


def from_file(form: Form, body: bytes, served: Served, settings: Settings, most: int | None = None) -> Question:
    """A body is held in memory, so it may inflate only to the size of a body, or to `most` bytes."""
    query = form.query or {}
    reading = {name: value for name, value in query.items() if name in READ_OPTIONS}
    options = parse_options({name: value for name, value in query.items() if name not in reading})
    size = min(settings.max_body_bytes, settings.max_decompressed_bytes, most or settings.max_body_bytes)
    limits = FileLimits(size, settings.max_rows, settings.max_columns)
    how = ReadOptions.parse(reading) if reading else _AS_FOUND
    table = formats.read(body, how, limits, served.model.needs, served.model)
    return Question(table, options, partial(_write, form, served, options))


def _write(form: Form, served: Served, options: PredictOptions, prediction: Prediction) -> Reply:
    if form.reply_type is None:
        return Reply(to_json({"model": served.id, **prediction.fields()}))
    content = formats.write_prediction(prediction, options, form.reply_type)
    charset = "; charset=utf-8" if form.reply_type.startswith("text/") else ""
    return Reply(content, form.reply_type + charset, ("x-model-id", served.id))
