"""How large a model may be. A large factor costs in proportion to its levels; other columns, to their square."""

from glm_engine.design.encoding import Encoding
from glm_engine.errors import InputError, quote
from glm_engine.families.base import Family
from glm_engine.spec import Limits, Spec

LARGE_LEVELS = 500
"""From this many levels on, eliminating a factor is quicker than factoring it with the rest."""
# With more sparse coefficients than this, a Hessian would cost far more than the textbook's rules themselves.
_WIDE_WALK = 500


def check_size(encoding: Encoding, predictors: int, limits: Limits) -> None:
    large = [placed for placed in encoding.coded_terms if placed.cells >= LARGE_LEVELS]
    largest = max(large, key=lambda placed: placed.cells, default=None)
    large = [
        placed for placed in large if largest and (placed.factors == largest.factors or not placed.term.needs_errors)
    ]
    apart = sum(placed.width * placed.cells for placed in large)
    others = [placed for placed in encoding.placed if placed not in large and not placed.is_sparse]
    # A random slope or a second absorbed factor doubles the columns of a factor that has all the levels allowed.
    parts = [
        ("", encoding.width - apart - encoding.sparse_width, limits.coefficients, others),
        (" in sparse terms", encoding.sparse_width, limits.sparse_coefficients, encoding.sparse_terms),
        (" in large factors", apart, 2 * limits.levels, large),
    ]
    for where, width, limit, terms in parts:
        if width * predictors > limit:
            widest = max(terms, key=lambda placed: placed.width * placed.cells, default=None)
            fewer = "use fewer columns" if widest and widest.is_sparse else "merge levels"
            remedy = f"Its widest term is {quote(widest.name)}: {fewer}, or leave it out." if widest else ""
            counted = "coefficients" + " over all classes" * (predictors > 1) + where
            raise InputError(f"The model has {width * predictors} {counted}; the limit is {limit}. {remedy}".strip())


def _walks(spec: Spec) -> bool:
    return spec.family == "perceptron" or spec.solver.learning_rate is not None


def is_wide_walk(encoding: Encoding, spec: Spec, predictors: int) -> bool:
    """Whether the perceptron or the textbook rule runs on so many sparse columns that θ is all that it keeps."""
    return _walks(spec) and encoding.sparse_width * predictors > _WIDE_WALK


def is_hessian_free(encoding: Encoding, spec: Spec) -> bool:
    return bool(encoding.sparse_terms) and _hessian_needed_by(encoding, spec) is None


def _hessian_needed_by(encoding: Encoding, spec: Spec) -> str | None:
    """What keeps a fit with sparse terms from doing without the Hessian."""
    if _walks(spec):
        return None
    if others := [placed for placed in encoding.placed if not placed.term.is_listed]:
        return quote(others[0].name)
    return "`constraints`" if spec.constraints else None if spec.penalty else "a fit with no `penalty`"


def check_sparse(encoding: Encoding, spec: Spec, family: Family, rows: int, limits: Limits) -> None:
    if not encoding.sparse_terms or (needed_by := _hessian_needed_by(encoding, spec)) is None:
        return
    name, width = quote(max(encoding.sparse_terms, key=lambda placed: placed.width).name), encoding.sparse_width
    remedy = 'Set `penalty`, such as {"alpha": "cv"}' + (", in place of `firth`." if spec.firth else ".")
    if not spec.penalty and width > rows:
        raise InputError(
            f"With {name} the model has {width} sparse columns for {rows} rows, so the rows cannot determine their "
            f"coefficients. {remedy}"
        )
    is_plain = all(placed.term.is_listed for placed in encoding.placed) and not spec.constraints
    if width * family.predictors > (limit := limits.coefficients if is_plain else limits.curvature):
        raise InputError(
            f"With {name} the model has {width * family.predictors} sparse coefficients, but {needed_by} needs their "
            f"Hessian, which allows {limit}. "
            + (remedy if is_plain else "Leave it out. An ordinary term, such as ns(x, df=5) or a factor, is no bar.")
        )
