"""A model as a base price and tables of relativities."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from pydantic import Field

from glm_engine.data.columns import Array, Label, plain_label
from glm_engine.data.times import from_days, spell_times
from glm_engine.errors import InputError, listing
from glm_engine.model.file import ModelFile
from glm_engine.model.model import Model
from glm_engine.printing.rating import rating_text
from glm_engine.spec import Strict
from glm_engine.stored import finite
from glm_engine.tariff.axes import Axis, Cut, cut_of, fills_of, title_of
from glm_engine.tariff.document import BandingCost, FactorTable, Rating, RatingAxis, RatingBand
from glm_engine.tariff.factors import why_no_table
from glm_engine.tariff.grid import Levels, known
from glm_engine.tariff.intervals import RowIntervals
from glm_engine.tariff.rebasing import Base, Rebased, rebased
from glm_engine.tariff.sheets import as_csv, as_xlsx


class RatingTable(Rating):
    """Under a log link, base × relativities × exposure is the prediction. Under another, base + effects is η."""

    def __str__(self) -> str:
        return rating_text(self.model_dump())

    def to_json(self) -> bytes:
        return self.model_dump_json(exclude_unset=True).encode()

    def to_csv(self) -> bytes:
        """One line for the base, and one for each row of each table."""
        return as_csv(self)

    def to_xlsx(self) -> bytes:
        """A sheet for the base and how to read it, and one for each table."""
        return as_xlsx(self)


class TableOptions(Strict):
    base: Base = Field("largest", description="The row of each table whose relativity is 1: by exposure, or the first.")
    bands: int | None = Field(None, ge=1, le=100, description="Cut each number into at most this many bands.")


@np.errstate(all="ignore")
def rating_table(model: Model, **options: Any) -> RatingTable:
    """The options are `base` and `bands`."""
    file, spec, asked = model.replaced(exposures=model.exposures).file, model.spec, TableOptions.parse(options)
    if reason := why_no_table(file):
        raise InputError(f"This model has no rating table: {reason}. A prediction's `contributions` give its effects.")
    tables, intervals = rebased(file, asked.base, asked.bands), RowIntervals(model)
    base = _base_design(file, tables)
    shift = sum(table.base_shift for table in tables)
    (value,), (lower,), (upper,) = _estimates(file, base, shift, intervals)
    return RatingTable(
        target=", ".join(file.target),
        link=spec.link,
        base=value,
        base_lower=lower,
        base_upper=upper,
        exposure=spec.exposure,
        offset=spec.offset,
        trials=spec.trials,
        thresholds=file.family.parameters(np.array(file.shape)).get("thresholds"),
        error=_bound(file, sum(table.largest_error for table in tables)),
        banding=_banding_cost(tables, asked.bands) if asked.bands else None,
        notes=list(_notes(file, tables, intervals)),
        tables=[_factor_table(table, intervals) for table in tables],
    )


def _base_design(file: ModelFile, tables: list[Rebased]) -> Any:
    from scipy.sparse import csr_array, vstack

    rows = vstack([csr_array(([1.0], ([0], [0])), (1, file.encoding.width)), *(table.base for table in tables)])
    return csr_array(rows.sum(axis=0)[None])


def _estimates(file: ModelFile, design: Any, shift: Array | float, intervals: RowIntervals) -> list[list[float | None]]:
    """Each row's value, and the two ends of its interval."""
    effects, reach = design @ np.asarray(file.coefficients[0]) + shift, intervals.reach(design)
    return [finite(_shown(file, own)) for own in (effects, effects - reach, effects + reach)]


def _shown(file: ModelFile, effects: Array) -> Array:
    return np.exp(effects) if file.spec.link == "log" else effects


def _bound(file: ModelFile, error: float) -> float:
    """Rounded up to two digits."""
    error = math.expm1(min(error, 700)) if file.spec.link == "log" else error
    digits = 1 - math.floor(math.log10(error or 1))
    return float(round(math.ceil(error * 10**digits) / 10**digits, digits))


def _banding_cost(tables: list[Rebased], bands: int) -> BandingCost:
    lost, variance = sum(table.squared_error for table in tables), sum(table.variance for table in tables)
    return BandingCost(bands=bands, rms_error=math.sqrt(lost), variance_lost=lost / (variance or 1))


def _factor_table(table: Rebased, intervals: RowIntervals) -> FactorTable:
    factor, exposure, file = table.factor, table.exposure, table.factor.file
    described = {axis: _described(table, axis) for axis in factor.axes}
    levels = [np.array(described[axis][1], object)[places].tolist() for axis, places in table.grid.places().items()]
    fields = ("levels", "relativity" if file.spec.link == "log" else "effect", "lower", "upper", "exposure")
    sums = finite(exposure.sums.ravel()) if exposure.unit else [None] * table.grid.size
    rows = zip(zip(*levels, strict=True), *_estimates(file, table.design, table.shift, intervals), sums, strict=True)
    unlisted = -(table.base @ np.asarray(file.coefficients[0])) - table.base_shift
    return FactorTable(
        columns=[title_of(leaves[0]) for leaves in factor.leaves.values()],
        axes=[description for description, _ in described.values()],
        rows=[dict(zip(fields, row, strict=True)) for row in rows],
        otherwise=finite(_shown(file, unlisted))[0] if factor.is_open else None,
        error=_bound(file, table.largest_error),
        rms_error=math.sqrt(table.squared_error) if table.is_banded else None,
        exposure_unit=exposure.unit,
        exposure_is_estimate=exposure.is_estimate,
    )


def _described(table: Rebased, axis: Axis) -> tuple[RatingAxis, Levels]:
    """How it is read, and what its levels or points are called."""
    encoding, leaf = table.factor.file.encoding, table.factor.leaves[axis][0]
    cut = None if axis.is_number else cut_of(leaf)
    is_time = axis.column in encoding.times and bool(axis.is_number or cut)
    fields: dict[str, Any] = {"is_calculation": axis.column is None, "is_time": is_time}
    if (cut or axis.column is None) and (fills := fills_of(leaf, encoding.fills)):
        fields["fills"] = {name: _spelt(fill, name in encoding.times) for name, fill in fills.items()}
    if table.is_banded and axis.is_number:
        ends = [-math.inf, *known(points := table.grid.points[axis])[:-1], math.inf]
        names = ["-Inf", *(_spelt(end, is_time) for end in ends[1:-1]), "Inf"]
        cut = Cut("right", [f"({low},{high}]" for low, high in pairwise(names)], ends)
        levels = [*cut.levels, None][: len(points)]
    elif axis.is_number:
        return RatingAxis(read="line", **fields), [_spelt(point, is_time) for point in table.grid.points[axis]]
    else:
        levels = table.grid.levels[axis]
    if not cut:
        return RatingAxis(read="label", **fields), levels
    bands = [
        RatingBand(level=level, from_=_spelt(low, is_time), to=_spelt(high, is_time))
        for level, (low, high) in zip(cut.levels, pairwise(cut.ends), strict=True)
        if level in levels
    ]
    return RatingAxis(read="band", bands=bands, closed=cut.closed, **fields), levels


def _spelt(number: float, is_time: bool) -> Label | None:
    if not math.isfinite(number):
        return None
    return spell_times(from_days(np.array([number])))[0] if is_time else plain_label(float(number))


def _notes(file: ModelFile, tables: list[Rebased], intervals: RowIntervals) -> Iterator[str]:
    def of(chosen: list[Rebased]) -> str:
        return listing(dict.fromkeys(name for table in chosen for name in table.factor.columns))

    if lacking := [table for table in tables if table.exposure.unit is None]:
        is_old = file.exposures is None or any(not part.has_exposures for part in file.summary.parts)
        cause = (
            "It was trained by a release that did not keep that; train it again to have it."
            if is_old
            else "That is not kept for very many numbers or cells."
        )
        yield (
            f"The model does not hold the exposure by {of(lacking)}. {cause} The largest level is then the one with "
            "the most rows, a number's base is its first row, and bands take a number to be evenly spread."
        )
    if estimated := [table for table in tables if table.exposure.is_estimate]:
        yield f"The exposure by {of(estimated)} is estimated, from a sample of the rows or from wider bins."
    if not intervals.exist:
        yield f"There are no intervals: {file.no_intervals or 'the model was loaded without its curvature'}."
    elif file.encoding.spanning_terms:
        yield "Absorbed factors have no intervals, and so neither has the base."
    if file.separated:
        yield "The fit has separation. A row whose estimate is infinite has an arbitrary value, and no interval."
    if file.undetermined:
        yield (
            "Some columns are redundant, so how their tables share an effect is arbitrary. Only combinations of them "
            "that training could determine have a price; /predict refuses the others."
        )
    if any(finding.code == "not_converged" for finding in file.summary.findings):
        yield "The fit did not converge."
