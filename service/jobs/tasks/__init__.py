"""The blocking part of each request that brings rows or a model.

A task takes JSON and returns a message, so that it can run in a thread or in a helper. It never writes to the store.
"""

from collections.abc import Callable

from service.jobs.process import Message
from service.jobs.tasks.after_the_fit import covariance, margins, residuals
from service.jobs.tasks.files import export, import_model, ingest, report
from service.jobs.tasks.scoring import predict_file, prepare_scoring
from service.jobs.tasks.tariff import combine, rating_table
from service.jobs.tasks.training import prepare_training, prepare_update
from service.jobs.tasks.validation import compare, drift, evaluate

_TASKS: list[Callable[..., Message]] = [
    *(prepare_training, prepare_update),
    *(prepare_scoring, predict_file),
    *(ingest, import_model, export, report),
    *(evaluate, compare, drift),
    *(margins, residuals, covariance),
    *(rating_table, combine),
]
TASKS = {task.__name__: task for task in _TASKS}
