"""Fit and serve perceptrons, generalized linear models and softmax regression."""

from glm_engine.api import check, check_update, fit, train, update, warm_up
from glm_engine.data.columns import Labels
from glm_engine.data.files import Files
from glm_engine.data.table import Table
from glm_engine.data.times import from_days
from glm_engine.errors import EngineError, Fault, FitError, InputError, listing, quote, suggestion
from glm_engine.export import to_onnx, to_sql
from glm_engine.families import FamilyDescription, describe_families
from glm_engine.machine import memory_bytes, thread_count
from glm_engine.model import effects
from glm_engine.model.batch import predict_together
from glm_engine.model.model import Input, Model
from glm_engine.model.prediction import Prediction
from glm_engine.model.summary import Finding, Summary
from glm_engine.plan import Needs, needs
from glm_engine.spec import Limits, Parsed, PredictOptions, Spec, Strict

__all__ = [
    "EngineError",
    "FamilyDescription",
    "Fault",
    "Files",
    "Finding",
    "FitError",
    "Input",
    "InputError",
    "Labels",
    "Limits",
    "Model",
    "Needs",
    "Parsed",
    "PredictOptions",
    "Prediction",
    "Spec",
    "Strict",
    "Summary",
    "Table",
    "check",
    "check_update",
    "describe_families",
    "effects",
    "fit",
    "from_days",
    "listing",
    "memory_bytes",
    "needs",
    "predict_together",
    "quote",
    "suggestion",
    "thread_count",
    "to_onnx",
    "to_sql",
    "train",
    "update",
    "warm_up",
]
