"""From sums over the blocks' columns to the Hessian in θ."""

from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from glm_engine.blocks.gram import Gram
from glm_engine.data.columns import Array
from glm_engine.design.layout import Layout
from glm_engine.linalg.cross import Cross
from glm_engine.linalg.crossed import Crossed
from glm_engine.linalg.hessian import BorderedHessian, Hessian
from glm_engine.linalg.levels import Blocks


def predictor_pairs(layout: Layout) -> list[tuple[int, int]]:
    """Each has a W of its own in the Gram. They are positions in `layout.active`."""
    return list(combinations_with_replacement(range(len(layout.active)), 2))


def assemble(gram: Gram, layout: Layout, by_shape: Array) -> Hessian:
    """`by_shape` holds the Hessian's columns for the free shape parameters."""
    ordinary = _among_ordinary(gram, layout, by_shape)
    large = layout.coding.large
    if large is None or layout.ordinary == layout.size:
        return Hessian(ordinary)

    first_partner, partners = gram.shape.small - gram.shape.first_coded, layout.free_partners
    own = slice(first_partner, first_partner + large.partner_width)
    first_lead = layout.ordinary + np.count_nonzero(partners)
    by_ordinary = layout.runs[0].fold(gram.rows(0, own).T).T[partners]
    partner_rows = np.hstack([by_shape[layout.ordinary : first_lead], by_ordinary][: 2 if large.partners else 1])
    lead_rows, blocks = _of_lead(gram, layout, slice(own.stop, None))
    lead_rows[:, : layout.shapes] = by_shape[first_lead:]
    if not partners.any():
        return BorderedHessian(ordinary, Cross.of(lead_rows), blocks)

    among, link = gram.among.total(), gram.link.total()
    among = among + among.T + sparse.diags_array(gram.diagonal[0, own])
    if not partners.all():
        among, link = among[partners][:, partners], link[:, partners]
    if not blocks.free.all() or len(large.lead) > 1:
        level, slot = blocks.places
        link = link[slot * large.levels + level]
    if large.iterative:
        factors = np.repeat(np.arange(len(large.partners)), large.partner_sizes)[partners]
        crossed = Crossed(among.tocsr(), link, blocks.diagonal(), factors)
        return BorderedHessian(ordinary, Cross.of(np.vstack([partner_rows, lead_rows])), crossed)
    dense = np.block([[ordinary, partner_rows.T], [partner_rows, among.toarray()]])
    return BorderedHessian(dense, Cross(lead_rows, link), blocks)


def _among_ordinary(gram: Gram, layout: Layout, by_shape: Array) -> Array:
    matrix = np.empty((layout.ordinary, layout.ordinary))
    matrix[:, : layout.shapes] = by_shape[: layout.ordinary]
    matrix[: layout.shapes] = by_shape[: layout.ordinary].T
    for at, pair in enumerate(predictor_pairs(layout)):
        one, two = (layout.runs[k] for k in pair)
        matrix[two.span, one.span] = part = two.fold(one.fold(gram.square(at)).T)
        if one is not two:
            matrix[one.span, two.span] = part.T
    return matrix


def _of_lead(gram: Gram, layout: Layout, coded: slice) -> tuple[Array, Blocks]:
    """The largest factor's entries against the ordinary coefficients, and among themselves."""
    free = layout.free_lead
    levels, predictors, slots = free.shape
    rows: Array = np.empty((levels, predictors, slots, layout.ordinary))
    squares = np.empty((levels, predictors, slots, predictors, slots))
    for at, (one, two) in enumerate(predictor_pairs(layout)):
        by_small = np.ascontiguousarray(gram.rows(at, coded).T)
        square = gram.lead_pairs[at] + gram.lead_pairs[at].swapaxes(0, 1)
        square[np.diag_indices(slots)] = gram.diagonal[at, coded].reshape(slots, levels)
        for here, there in {(one, two), (two, one)}:
            run = layout.runs[there]
            rows[:, here, :, run.span] = run.fold(by_small).reshape(-1, slots, levels).T
            squares[:, here, :, there] = square.T
    size = predictors * slots
    rows = rows.reshape(free.size, layout.ordinary)
    return rows if free.all() else rows[free.ravel()], Blocks(squares.reshape(-1, size, size), free.reshape(-1, size))
