"""Rows c with c · β ≥ 0 wherever the linear predictor never falls as one column rises, whatever the other columns.

The terms that use the column are evaluated on a grid of all their columns. Between two breaks a spline is a cubic,
which stays within the hull of its four Bézier points. So if those rise, it rises everywhere, and not only on the grid.
"""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glm_engine.data.columns import Array, Label, Labels
from glm_engine.data.shards import Shards
from glm_engine.data.table import Table
from glm_engine.design.census import Census
from glm_engine.design.encoding import Encoding
from glm_engine.design.kinks import kinks
from glm_engine.errors import InputError, column_error, listing, quote, suggestion
from glm_engine.formula.expression import Expression
from glm_engine.terms.variables import Factor, Number

# From a cubic's values at 0, ⅓, ⅔ and 1 to its Bézier points.
_TO_BEZIER = np.array([[6, 0, 0, 0], [-5, 18, -9, 2], [2, -9, 18, -5], [0, 0, 0, 6]]) / 6
# Rising Bézier points ask a little more than a rising curve does. On this many pieces, that is lost in the noise.
_PIECES = 48
# The other columns of a surface have fewer, since the grid grows with the product.
_PARTNER_PIECES = 8
# A logarithm bends most near the low end, so there each piece is only this much longer than the one before.
_GROWTH, _SHORTEST = 1.15, 1e-7
_MOST_POINTS = 500_000
# Of a column's largest entry: a smaller difference is rounding, and a row with none above the second says nothing.
_ROUNDING, _NEGLIGIBLE = 1e-13, 1e-9


class _Axis(NamedTuple):
    points: Array | Labels
    to_hull: Any
    """Sparse: from values at the points to values that bound those everywhere between."""

    @property
    def size(self) -> int:
        return int(self.to_hull.shape[1])


def monotone_rows(
    name: str, order: list[Label] | None, tables: Shards[Table], encoding: Encoding, census: Census
) -> Any:
    used = [
        placed
        for placed in encoding.placed
        if any(name in encoding.variables[at].columns for at in placed.term.variables)
    ]
    if not used:
        raise InputError(
            f"`constraints` names {quote(name)} as `monotone`, but no term uses such a column."
            f"{suggestion(name, encoding.columns)} The terms use {listing(encoding.columns) or 'none'}."
        )
    if loose := [placed for placed in used if not placed.term.can_be_monotone]:
        raise column_error(name, f"cannot be `monotone` in {quote(loose[0].name)}. Write it as an ordinary term.")
    own = encoding.only(used)
    names = [name, *(column for column in own.columns if column != name)]
    axes = [_axis(column, own, tables, census, order if column == name else None, column == name) for column in names]
    sizes = [axis.size for axis in axes]
    if math.prod(sizes) > _MOST_POINTS:
        raise column_error(name, f"interacts with too much ({listing(names[1:])}) to be `monotone`. Use fewer terms.")

    places = np.unravel_index(np.arange(math.prod(sizes)), sizes, order="F")
    grid = {column: _taken(axis.points, at) for column, axis, at in zip(names, axes, places, strict=True)}
    table = Table(grid, len(places[0]))
    design = own.design(table, table.matrix(own.numeric_columns)).sparse(own.width)
    rises = axes[0].to_hull[1:] - axes[0].to_hull[:-1]
    rows = reduce(lambda faster, axis: sparse.kron(axis.to_hull, faster, "csr"), axes[1:], rises) @ design
    columns = np.zeros(own.width, np.intp)
    for placed, in_model in zip(own.placed, used, strict=True):
        columns[placed.span] = np.arange(in_model.span.start, in_model.span.stop)
    rows = _without_noise(rows.tocsr(), abs(design).max(axis=0).toarray().ravel())
    return sparse.csr_array((rows.data, columns[rows.indices], rows.indptr), (rows.shape[0], encoding.width))


def _axis(
    name: str, encoding: Encoding, tables: Shards[Table], census: Census, order: list[Label] | None, is_first: bool
) -> _Axis:
    leaves = [leaf for leaf in encoding.leaves if name in leaf.expression.columns()]
    if factor := encoding.factors.get(name):
        levels = _ordered(factor, order or census.levels(name)) if is_first else factor.levels
        codes = np.array([-1 if level is None else at for at, level in enumerate(levels)])
        labels = Labels(codes, [level for level in levels if level is not None])
        return _Axis(labels, sparse.eye_array(len(codes), format="csr"))
    if order:
        raise column_error(name, "holds numbers, so its constraint takes no `order`. Leave that out.")
    if mixed := [leaf for leaf in leaves if set(leaf.expression.columns()) != {name}]:
        raise column_error(
            name,
            f"shares {quote(mixed[0].name)} with another column, so nothing in that term can be `monotone`. "
            "Work that out beforehand, as a column.",
        )

    def ends(table: Table) -> Array:
        values = encoding.reader(table)(name)
        return np.array([np.nanmin(values, initial=np.inf), np.nanmax(values, initial=-np.inf)])

    found = np.array(tables.collect(ends))
    cuts = _cuts(leaves, found[:, 0].min(), found[:, 1].max(), _PIECES if is_first else _PARTNER_PIECES, encoding)
    # A band is closed on the right, so each piece begins just after its cut. The first is the low end alone.
    starts, stops = np.append(cuts[0], np.nextafter(cuts[:-1], np.inf)), np.append(cuts[0], cuts[1:])
    seen = np.ones(len(stops), bool)
    for leaf in leaves:
        if isinstance(leaf, Factor) and leaf.bands:
            seen &= leaf.band_codes[leaf.bands.cut(leaf.expression.evaluate(lambda _: stops)).codes] >= 0
    if not any(isinstance(leaf, Number) for leaf in leaves):
        return _Axis(stops[seen], sparse.eye_array(np.count_nonzero(seen), format="csr"))
    points = np.linspace(starts[seen], stops[seen], 4).T.ravel()
    return _Axis(points, sparse.kron(sparse.eye_array(len(points) // 4), _TO_BEZIER, "csr"))


def _ordered(factor: Factor, order: list[Label]) -> list[Label | None]:
    codes, known = [factor.index[level] for level in order], [level for level in factor.levels if level is not None]
    if sorted(code for code in codes if code >= 0) != list(range(len(known))):
        raise column_error(factor.name, f"has the levels {listing(known)}. List each once in its constraint's `order`.")
    return [factor.levels[code] for code in codes if code >= 0]


def _cuts(leaves: list[Number | Factor], low: float, high: float, pieces: int, encoding: Encoding) -> Array:
    """From low to high, so that every leaf is a cubic, or very nearly, between any two."""
    in_surface = any(variable.kind == "surface" for variable in encoding.variables)
    numbers = [leaf for leaf in leaves if isinstance(leaf, Number)]
    is_calculated = any(leaf.expression.op != "column" for leaf in numbers)
    is_curved = is_calculated or in_surface or any(leaf.basis for leaf in numbers)
    cuts = [np.linspace(low, high, pieces + 1 if is_curved else 2)]
    if is_calculated:
        count = int(math.log(1 / _SHORTEST) / math.log(_GROWTH) * pieces / _PIECES)
        cuts.append(low + (high - low) * np.geomspace(_SHORTEST, 1, count)[:-1])
    grid = np.linspace(low, high, 20 * _PIECES)
    for leaf in leaves:
        if isinstance(leaf, Number):
            cuts += [_crossings(test, np.array([0.5]), grid) for test in kinks(leaf.name, leaf.expression)]
            cuts.append(_crossings(leaf.expression, np.array(leaf.basis.breaks if leaf.basis else []), grid))
        elif leaf.bands:
            cuts.append(_crossings(leaf.expression, leaf.bands.tops, grid))
    return np.unique(np.concatenate(cuts))


def _crossings(expression: Expression, breaks: Array, grid: Array) -> Array:
    """The last number before the calculation passes each break, by bisection."""
    above = expression.evaluate(lambda _: grid)[:, None] > breaks
    cell, which = np.nonzero(above[1:] != above[:-1])
    left, right = grid[cell], grid[cell + 1]
    if expression.op == "column":
        return np.asarray(breaks[which])
    while ((left < (middle := left / 2 + right / 2)) & (middle < right)).any():
        is_before = (expression.evaluate(lambda _: middle) > breaks[which]) == above[cell, which]
        left, right = np.where(is_before, middle, left), np.where(is_before, right, middle)
    return np.asarray(left)


def _taken(points: Array | Labels, places: Array) -> Array | Labels:
    return points._replace(codes=points.codes[places]) if isinstance(points, Labels) else points[places]


def _without_noise(rows: Any, sizes: Array) -> Any:
    """Also scales each row to a largest entry of 1."""
    shares = rows.copy()
    shares.data = np.abs(rows.data) / np.maximum(sizes, 1e-300)[rows.indices]
    rows.data[shares.data < _ROUNDING] = 0
    rows.eliminate_zeros()
    rows = rows[shares.max(axis=1).toarray().ravel() > _NEGLIGIBLE]
    return (sparse.diags_array(1 / abs(rows).max(axis=1).toarray().ravel()) @ rows).tocsr() if rows.shape[0] else rows
