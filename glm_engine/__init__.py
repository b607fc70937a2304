"""Fit and serve perceptrons, generalized linear models and softmax regression."""

from glm_engine.data.columns import Labels
from glm_engine.data.table import Table
from glm_engine.errors import EngineError, Fault, FitError, InputError, listing, quote, suggestion
from glm_engine.spec import Limits, PredictOptions, Spec

__all__ = [
    "EngineError",
    "Fault",
    "FitError",
    "InputError",
    "Labels",
    "Limits",
    "PredictOptions",
    "Spec",
    "Table",
    "listing",
    "quote",
    "suggestion",
]
