from .api import check, check_update, fit, train, update, warm_up
from .data.columns import Labels
from .data.files import Files
from .data.table import Table
from .data.times import from_days
from .errors import EngineError, Fault, FitError, InputError, listing, quote, suggestion
from .export import to_onnx, to_sql
from .families import FamilyDescription, describe_families
from .machine import memory_bytes, thread_count
from .model.batch import predict_together
from .model.model import Input, Model
from .model.predicted import Prediction
from .model.summary import Finding, Summary
from .model.validation.comparison import compare, comparison_needs
from .model.voiding import FitWarning
from .plan import Needs, needs
from .report.comparison import comparison_page
from .spec import Limits, Parsed, PredictOptions, Spec, Strict
from .tariff.product import combine
from .tariff.table import RatingTable, rating_table

__version__: str

__all__ = [
    "EngineError",
    "FamilyDescription",
    "Fault",
    "Files",
    "Finding",
    "FitError",
    "FitWarning",
    "Input",
    "InputError",
    "Labels",
    "Limits",
    "Model",
    "Needs",
    "Parsed",
    "PredictOptions",
    "Prediction",
    "RatingTable",
    "Spec",
    "Strict",
    "Summary",
    "Table",
    "check",
    "check_update",
    "combine",
    "compare",
    "comparison_needs",
    "comparison_page",
    "describe_families",
    "fit",
    "from_days",
    "listing",
    "memory_bytes",
    "needs",
    "predict_together",
    "quote",
    "rating_table",
    "suggestion",
    "thread_count",
    "to_onnx",
    "to_sql",
    "train",
    "update",
    "warm_up",
]
