"""What a prediction will take, judged from the design before any row is read.

The times are rough: they tell a millisecond from a second, so that work can be sized and placed.
"""

from typing import NamedTuple

from glm_engine.design.size import LARGE_LEVELS
from glm_engine.model.file import ModelFile
from glm_engine.model.sparse_parts import MOST_NAMED
from glm_engine.spec import PredictOptions

# Seconds for one call of NumPy, for one number in such a call, for one in a product by BLAS, and for one quantile.
_CALL, _NUMBER, _PRODUCT, _QUANTILE = 3e-6, 2e-9, 1e-10, 3e-6
# A block holds 32 MiB of numbers at most, and ends soon enough for other work to have a turn.
_BLOCK_NUMBERS, _BLOCK_SECONDS, _BLOCK_ROWS = 2**22, 0.05, 2**15
# A formula such as a mean's or a spline's has a few arrays of its result's size alive at a time.
_COPIES = 4
_BYTES_AS_TEXT = 20
# For each bound of a prediction interval.
_TRIED_QUANTILES = 9


class Cost(NamedTuple):
    fixed_seconds: float
    row_seconds: float
    row_values: int
    """The numbers in the reply for each row."""
    block_rows: int

    def seconds(self, rows: int) -> float:
        return self.fixed_seconds + rows * self.row_seconds


class Costs:
    """Of one model."""

    def __init__(self, file: ModelFile) -> None:
        encoding, family = file.encoding, file.family
        self._predictors = family.predictors
        self._means = family.classes if family.target in ("classes", "shares") else 1
        self._terms = len(encoding.placed)
        self._dense = encoding.dense_width - encoding.sparse_width
        self._named = sum(min(placed.width, MOST_NAMED) for placed in encoding.sparse_terms)
        self._slots = sum(placed.width for placed in encoding.coded_terms)
        self._size = 0 if file.no_intervals else family.predictors + family.shapes
        # The largest factor's levels share a few columns of the covariance's root.
        largest = max((placed.cells for placed in encoding.coded_terms if placed.cells >= LARGE_LEVELS), default=0)
        self._rank = (
            encoding.width - largest * (not file.binding and file.summary.edf is not None)
        ) * family.predictors + family.shapes
        self._work = sum(own.work for own in encoding.variables if own.kind == "surface" or own.is_sparse)
        # Plain numbers are used as they come. Any other variable or term is worked out by calls of its own.
        derived = [] if encoding.is_plain else [v.size for v in encoding.variables if not (v.is_coded or v.is_sparse)]
        self._calls = self._slots + (self._terms if derived else len(encoding.coded_terms))
        roles = (encoding.calculations.expression(name) for name in (file.spec.offset, file.spec.exposure) if name)
        expressions = [leaf.expression for leaf in encoding.leaves if leaf.expression.op != "column"]
        passes = sum(expression.work for expression in (*expressions, *roles))
        self._calls, self._work = self._calls + passes, self._work + passes
        self._columns = 1 + len(file.needs.columns) + _COPIES * sum(derived) + 2 * (self._dense + self._slots)
        # A long label weighs as much in a reply as several numbers.
        self._label = max((len(str(label)) for label in file.classes or ()), default=0) // _BYTES_AS_TEXT
        self._plain = self._estimate(PredictOptions())

    def of(self, options: PredictOptions) -> Cost:
        return self._estimate(options) if options.include or options.quantiles else self._plain

    def _estimate(self, options: PredictOptions) -> Cost:
        predictors, means, include = self._predictors, self._means, options.include
        quantiles = means * len(options.quantiles)
        values = means + self._label + quantiles * (1 + self._label)
        values += predictors * ("eta" in include) + means * ("variance" in include)
        held = self._columns + _COPIES * (means + quantiles)
        seconds = _NUMBER * predictors * (self._dense / 4 + self._slots) + _QUANTILE * quantiles
        seconds += _NUMBER * self._work / 2
        if "prediction_interval" in include:
            values, seconds = values + 2, seconds + 2 * _TRIED_QUANTILES * _QUANTILE
        calls = self._calls
        if "contributions" in include:
            values += predictors * (self._terms + self._named + 2)  # The intercept and the offset have theirs.
            held += 2 * predictors * self._slots
            calls += 2 * self._terms
        if options.needs_covariance:
            size, roots = self._size, self._size * self._rank
            values += 2 * means
            held += 2 * roots + _COPIES * size * max(size, means)
            seconds += roots * (_PRODUCT * (self._dense + size) + _NUMBER * self._slots)
            seconds += 2 * size * means * (_PRODUCT * means + 10 * _NUMBER)  # The slopes of the classes' logits.
            calls += 20 * size
        held += values
        seconds += _NUMBER * held
        rows = min(_BLOCK_ROWS, _BLOCK_NUMBERS // held, int(_BLOCK_SECONDS / seconds))
        return Cost(_CALL * calls, seconds, values, max(rows, 1))
