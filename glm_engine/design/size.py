"""How large a model may be. A large factor costs in proportion to its levels; other columns, to their square."""

from glm_engine.design.encoding import Encoding
from glm_engine.errors import InputError, quote
from glm_engine.spec import Limits

LARGE_LEVELS = 500
"""From this many levels on, eliminating a factor is quicker than factoring it with the rest."""


def check_size(encoding: Encoding, predictors: int, limits: Limits) -> None:
    large = [placed for placed in encoding.coded_terms if placed.cells >= LARGE_LEVELS]
    largest = max(large, key=lambda placed: placed.cells, default=None)
    large = [
        placed for placed in large if largest and (placed.factors == largest.factors or not placed.term.needs_errors)
    ]
    apart = sum(placed.width * placed.cells for placed in large)
    others = [placed for placed in encoding.placed if placed not in large]
    # A random slope or a second absorbed factor doubles the columns of a factor that has all the levels allowed.
    parts = [
        ("", encoding.width - apart, limits.coefficients, others),
        (" in large factors", apart, 2 * limits.levels, large),
    ]
    for where, width, limit, terms in parts:
        if width * predictors > limit:
            widest = max(terms, key=lambda placed: placed.width * placed.cells, default=None)
            remedy = f"Its widest term is {quote(widest.name)}: merge levels, or leave it out." if widest else ""
            counted = "coefficients" + " over all classes" * (predictors > 1) + where
            raise InputError(f"The model has {width * predictors} {counted}; the limit is {limit}. {remedy}".strip())
