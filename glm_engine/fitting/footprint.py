"""A model whose Hessian would not fit in memory is refused before any of it is allocated."""

from glm_engine.design import size
from glm_engine.design.constraints import Constraints
from glm_engine.design.encoder import Encoder
from glm_engine.design.slots import Slots
from glm_engine.errors import InputError, quote
from glm_engine.machine import memory_bytes

# The sums, the Hessian, what is left of it after an elimination, its root and the covariance are held at once.
_COPIES = 6
# Without a Hessian, about so many arrays of θ's size are held at once, and so many of the rows' curvature.
_VECTORS, _CURVATURES = 30, 2
_GIB = 2**30


def require_room(encoder: Encoder, slots: Slots, constraints: Constraints) -> None:
    encoding, shape, large = encoder.encoding, slots.coding.shape, slots.coding.large
    if encoder.spec.penalty and not (large or encoding.penalties or constraints.rules):
        return  # A wide lasso or ridge does without the Hessian.
    factored = large.partner_width if large and not large.iterative else 0
    # The largest factor meets its partners sparsely in the Hessian, but densely in the covariance's root.
    against_partners = shape.width if _has_dense_root(encoder, slots) else factored + shape.small
    entries = (shape.width * shape.small + against_partners * factored) * encoder.family.predictors**2
    if (needed := 8 * _COPIES * entries) <= memory_bytes():
        return
    apart = {placed.start for slot in slots.lead + slots.partners * slots.iterative for placed in slot.terms}
    others = [placed for placed in encoding.placed if placed.start not in apart]
    widest = max(others or encoding.placed, key=lambda placed: placed.width * placed.cells)
    remedy = "Merge its levels, or leave it out." if widest.factors else "Leave terms out."
    if widest in constraints.terms:
        remedy += " It would need far less without its `constraints`."
    elif widest.cells >= size.LARGE_LEVELS and encoder.family.predictors == 1:
        remedy += " Several large factors fit together if all of them are absorbed."
    raise InputError(
        f"The model's {encoding.width} columns would need about {needed / _GIB:.1f} GiB for their Hessian, and there "
        f"are {memory_bytes() / _GIB:.1f} GiB. Most of that is owed to {quote(widest.name)}. {remedy}"
    )


def require_room_for_products(encoder: Encoder, rows: int) -> None:
    family, width, penalty = encoder.family, encoder.encoding.width, encoder.spec.penalty
    size = family.predictors + family.shapes
    curvature = rows * size * size if penalty else 0
    vectors = _VECTORS + (penalty.n_alphas if penalty and penalty.alpha == "cv" else 0)
    if (needed := 8 * (vectors * family.predictors * width + _CURVATURES * curvature)) > memory_bytes():
        raise InputError(
            f"With {width} columns, {rows} rows and {size} predictors, the fit would need about {needed / _GIB:.1f} "
            f"GiB, and there are {memory_bytes() / _GIB:.1f} GiB. Use fewer of them."
        )


def _has_dense_root(encoder: Encoder, slots: Slots) -> bool:
    """Whether the largest factor's rows of the root are formed, for its test or for a sandwich."""
    terms, spec = [placed.term for slot in slots.lead for placed in slot.terms], encoder.spec
    if spec.covariance != "model":
        return any(term.needs_errors for term in terms)
    return not spec.penalty and any(term.is_listed for term in terms)
