"""Estimates that run off to infinity.

At a true optimum the next Newton step is nothing. Under separation the loss settles while the step stays large, so a
healthy fit is cleared at no cost. Otherwise the rows that are escaping are left out, and whatever the remaining rows
cannot determine has no finite estimate. If they determine everything, the suspect was only a far-out point.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.data.columns import Array, Label
from glm_engine.design.encoding import Encoding
from glm_engine.errors import listing, quote
from glm_engine.families.base import ESCAPE, Derivatives, Predictors
from glm_engine.inference.remedies import add_penalty, either, use_firth
from glm_engine.model.summary import Finding
from glm_engine.solvers.cholesky import Cholesky, redundant_columns, relations
from glm_engine.solvers.likelihood import Likelihood, predictors
from glm_engine.spec import Spec

# A direction of unit size leaves a row alone if it moves it less than this, plus this share of the terms that it sums.
_UNMOVED, _ROUNDING = 1e-6, 1e-12


class Separation(NamedTuple):
    concerned: Array
    """Predictors × the encoding's columns: which have no finite estimate."""
    cells: Array
    """Predictors × coded columns: how much the rows at each level still pin down."""
    anchored: Array
    """The same over all rows."""
    rows: int
    probes: Array
    """As `ModelFile.separated`."""


def drifts(likelihood: Likelihood, step: Array, factor: Cholesky) -> bool:
    moved = np.abs(step) @ likelihood.rows.reach[likelihood.index[1]]
    return bool(moved > ESCAPE or factor.lower.diagonal().min(initial=1) < 1e-5)


def find_separation(likelihood: Likelihood, theta: Array, step: Array) -> Separation | None:
    family, rows, table, moves = (
        likelihood.family,
        likelihood.rows,
        likelihood.table(theta),
        likelihood.spread_out(step),
    )

    def anchors(block: Block) -> Array:
        return family.anchors(block.y, predictors(family, table, block), predictors(family, moves, block, offset=False))

    def pin(block: Block, eta: Predictors, found: Derivatives) -> Array:
        assert found.curvature is not None
        held = anchors(block)
        found.curvature[:] = held / block.weight
        linear = np.diagonal(held)[:, : family.predictors]
        return np.append(linear.sum(axis=0), np.count_nonzero(~linear.any(axis=1)))

    point = likelihood.at(theta, "expected", pin)
    assert point.hessian is not None
    gram = point.hessian.full()
    if not (loose := redundant_columns(gram)).any():
        return None
    directions = relations(gram, loose)[0]
    directions /= (np.abs(directions) * rows.spread[likelihood.index[1], None]).max(axis=0)
    directions = family.present(rows.restore(likelihood.spread_out(directions)), False)
    sizes = np.abs(directions) * rows.given.reach[:, None]
    concerned = (sizes > 1e-7 * sizes.max(axis=(0, 1))).any(axis=2)
    cells = np.array([rows.cell_sums(lambda block, k=k: anchors(block)[k, k]) for k in range(family.predictors)])  # type: ignore[misc]
    return Separation(concerned, cells, point.watched[:-1], int(point.watched[-1]), _probes(likelihood, directions))


def _probes(likelihood: Likelihood, directions: Array) -> Array:
    """A row is unaffected if every direction is 0 on it. A random mix of them tests all at once."""
    linear = likelihood.family.predictors
    mix = directions @ np.random.default_rng(0).uniform(1, 2, directions.shape[2])
    # An ordinal row is moved against each threshold.
    probes = mix[:linear] - mix[linear:] if likelihood.family.shapes else mix
    probes = probes[probes.any(axis=1)]
    return np.asarray(probes / (_UNMOVED + _ROUNDING * (np.abs(probes) @ likelihood.rows.given.reach))[:, None])


def separation_finding(
    found: Separation,
    table: Array,
    likelihood: Likelihood,
    encoding: Encoding,
    classes: Sequence[Label] | None,
    spec: Spec,
) -> Finding:
    family, profile = likelihood.family, likelihood.rows.profile
    by_class = family.predictors > 1 and classes is not None
    names = list(classes or []) if by_class else [None]
    apart = [name for name, held in zip(names, found.anchored, strict=True) if not held]
    causes, levels, absent, first_coded = [], [], [], 1 + encoding.dense_width
    for name, cells, held in zip(names, found.cells, found.anchored, strict=True):
        empty = first_coded + np.flatnonzero((cells == 0) & (profile.cell_rows > 0) & (held > 0))
        if cell_names := encoding.cell_names(empty):
            what = f"class {quote(name)} is in none or all of the rows" if by_class else _alike(likelihood)
            causes.append(f"At {listing(cell_names)}, {what}.")
            levels += cell_names
            absent += [name] * by_class
    involved = np.flatnonzero(found.concerned[: family.predictors, 1:].any(axis=0)) + 1
    # Those that have run furthest come first: they do the separating, and the others only ride along.
    reached = (np.abs(table[: family.predictors]) * likelihood.rows.given.spread).max(axis=0)
    columns = encoding.columns_of(involved[np.argsort(-reached[involved], kind="stable")])
    using = listing(columns) if columns else "the intercept"
    if by_class and apart:
        causes.insert(0, f"Class {listing(apart)} is split perfectly from the others by {using}.")
    elif _unreachable(likelihood):
        causes = [f"The mean runs to 0 along {using}, where the target lies below what the `link` can reach."]
    elif found.rows == likelihood.count:
        causes.insert(0, f"Complete separation: every row is predicted perfectly by {using}.")
    elif not causes:
        far = [name for name, moved in zip(names, found.concerned, strict=False) if by_class and moved.any()]
        causes.append(f"Partial separation: some rows are predicted perfectly by {using}")
        causes[0] += f", for class {listing(far)}." if far else "."
        absent = far
    if columns:
        remedy = either(use_firth(spec), add_penalty(spec), "merge levels" if levels else None, "leave the term out")
    else:
        remedy = either(use_firth(spec), "add rows with another outcome")
    return Finding(
        code="separation",
        message=f"{' '.join(causes[:6])} The coefficients concerned have no finite estimate and no standard error, "
        f"and the predictions there are overconfident. {remedy}",
        columns=columns,
        levels=list(dict.fromkeys(levels)),
        classes=[name for name in dict.fromkeys(apart * by_class + absent) if name is not None],
    )


def _unreachable(likelihood: Likelihood) -> bool:
    return bool(likelihood.rows.profile.target.low.min() < 0)


def _alike(likelihood: Likelihood) -> str:
    return "the target is 0 in every row" if likelihood.family.link.name == "log" else "all rows have the same outcome"
