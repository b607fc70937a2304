"""`s(x)`, `s(x, z)`, `te(x, z)` and `ti(x, z)`: a basis that is larger than needed, and a penalty on its roughness."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from glm_engine.data.columns import Array
from glm_engine.data.shards import Shards
from glm_engine.errors import InputError, listing, quote, suggestion
from glm_engine.formula.specials import Special
from glm_engine.terms.basis import Basis
from glm_engine.terms.distinct import Distinct
from glm_engine.terms.penalised_splines import Spline, cyclic_spline, natural_spline, thin_plate
from glm_engine.terms.penalties import Diagonal, TermPenalty
from glm_engine.terms.surfaces import Tensor, ThinPlate
from glm_engine.terms.term import Learner, SpecialTerm
from glm_engine.terms.variables import Factor, Number, Surface, Variable

_BASES = ("tp", "cr", "cc")
# mgcv's defaults for `k`: of a curve, of a thin plate, and of each margin of a tensor.
_CURVE_SIZE, _PLATE_SIZE, _MARGIN_SIZE = 10, 30, 5
_MOST_COLUMNS = 400
# Each level of `by` has strengths of its own for REML to choose.
_MOST_LEVELS = 100
# A thin plate basis is drawn from so many knots at most, or twice its size. More change it by far less than its error.
_CURVE_KNOTS, _PLATE_KNOTS = 200, 500
# Up to so many distinct values are passed on to training, which may then treat the number as a factor.
_MOST_SUPPORT = 1000


class Smooth(SpecialTerm):
    kind: Literal["smooth"] = "smooth"
    roughness: list[list[float]] = Field(description="For each penalty, its diagonal over the basis.")
    saturates: bool = Field(False, description="Whether the basis has a column for each distinct value.")

    functions = ("s", "te", "ti")
    is_curve = True

    @classmethod
    def check(cls, special: Special) -> None:
        _Request.of(special)

    @classmethod
    def learn(cls, special: Special, learner: Learner) -> Self:
        request, calls = _Request.of(special), special.numbers
        by = None if special.by is None else learner.variable(special.by)
        if by and by.size > (_MOST_LEVELS if isinstance(by, Factor) else 1):
            raise InputError(
                f"`by` in {quote(special.name)} must be one number, or a factor of at most {_MOST_LEVELS} levels. "
                "For many groups, use a random slope such as (x | group)."
            )
        # Times a number, a smooth's level is no longer the intercept's, so it keeps its constant.
        is_centred, expressions = not isinstance(by, Number), [call.expression for call in calls]
        variable: Variable
        if len(calls) == 1:
            numbers = _Numbers.of(learner.values(calls), learner.rows, special.name)
            spline = _curve(numbers, request, 0, is_centred)
            variable = Number(name=special.name, expression=expressions[0], basis=spline.basis, support=numbers.support)
            roughness, saturates = spline.roughness[None], spline.basis.width + is_centred >= numbers.count
        else:
            build = _plate if special.function == "s" else _tensor
            basis, roughness = build(special, request, learner, is_centred)
            variable, saturates = Surface(name=special.name, calculations=expressions, basis=basis), False
        variables = [learner.position(part) for part in (variable, by) if part]
        return cls(variables=variables, roughness=roughness.tolist(), saturates=saturates)

    def penalties(self, columns: Array) -> list[TermPenalty]:
        return [Diagonal(own[None], np.array(self.roughness)) for own in columns]

    def fits(self, variables: Sequence[Variable]) -> bool:
        return len(variables) <= 2 and {len(diagonal) for diagonal in self.roughness} == {variables[0].size}


class _Request(NamedTuple):
    """For each margin."""

    sizes: list[int | None]
    bases: list[str]
    default_size: int
    period: list[float] | None

    @staticmethod
    def of(special: Special) -> "_Request":
        def refuse(problem: str) -> InputError:
            return InputError(f"In {quote(special.name)}, {problem}")

        arguments, count, is_plain = special.arguments, len(special.numbers), special.function == "s"
        for name in arguments.keys() - (known := {"k", "bs", "knots"}):
            raise refuse(
                f"there is no argument {quote(name)}.{suggestion(name, known)} It takes `k`, `bs`, `by` and `knots`."
            )
        if count > (2 if is_plain else 4):
            raise refuse("s() smooths one or two numbers, and te() and ti() up to four. Use te(), or fewer numbers.")
        margins = 1 if is_plain else count
        sizes, bases = (
            _each(arguments.get("k"), margins),
            _each(arguments.get("bs", "tp" if is_plain else "cr"), margins),
        )
        default = _MARGIN_SIZE if not is_plain else _CURVE_SIZE if count == 1 else _PLATE_SIZE
        allowed = ("tp",) if is_plain and count == 2 else _BASES
        if len(bases) != margins or not set(bases) <= set(allowed):
            raise refuse(f"`bs` must be one of {listing(allowed)}{', or one for each number' * (margins > 1)}.")
        least = 4 if "cc" in bases or margins < count else 3
        if len(sizes) != margins or not all(
            size is None or (size in range(least, _MOST_COLUMNS + 1)) for size in sizes
        ):
            raise refuse(f"`k` must be a whole number from {least} to {_MOST_COLUMNS}.")
        if math.prod(size or default for size in sizes) > max(_MOST_COLUMNS, default**margins):
            raise refuse(f"the product of `k` over the numbers may be {_MOST_COLUMNS} at most.")
        period = arguments.get("knots")
        is_pair = isinstance(period, list) and [type(end) for end in period] == [float, float] and period[0] < period[1]
        if period is not None and not (is_pair and bases.count("cc") == 1):
            raise refuse('`knots` gives the two ends of a cycle, as in s(month, bs="cc", knots=c(0.5, 12.5)).')
        return _Request([size and int(size) for size in sizes], bases, default, period)


class _Numbers(NamedTuple):
    """Those of one smooth or margin, in the training rows."""

    values: Shards[Array]
    rows: int
    name: str
    distinct: Distinct
    points: Array

    @staticmethod
    def of(values: Shards[Array], rows: int, name: str) -> "_Numbers":
        distinct = Distinct.of(values)
        if not np.isfinite(np.square(distinct.high - distinct.low)).all():
            raise InputError(f"The numbers of {quote(name)} have too wide a range. Rescale them.")
        return _Numbers(values, rows, name, distinct, distinct.sorted())

    @property
    def count(self) -> int:
        return int(self.points.shape[1])

    @property
    def support(self) -> list[float] | None:
        return self.points[0].tolist() if self.count <= _MOST_SUPPORT else None

    def size(self, asked: int | None, default: int, least: int) -> int:
        if self.count < (asked or least):
            remedy = f"Set `k` to {self.count}." if self.count >= least else "Use the column as it is, or as a factor."
            raise InputError(
                f"{quote(self.name)} has {self.count} distinct values, but needs {asked or least}. {remedy}"
            )
        return asked or min(default, self.count)

    def means(self, basis: Basis | ThinPlate | Tensor) -> Array:
        if self.distinct.is_complete:
            return np.asarray(basis.evaluate(*self.distinct.points) @ self.distinct.counts / self.rows)
        return np.asarray(self.values.sum(partial(_column_sums, basis)) / self.rows)


def _column_sums(basis: Basis | ThinPlate | Tensor, values: Array) -> Array:
    parts = np.array_split(values, -(-values.shape[1] * basis.width // 2**20), axis=1)
    return np.asarray(sum(basis.evaluate(*part).sum(axis=1) for part in parts))


def _each(value: Any, margins: int) -> list[Any]:
    return (
        value
        if isinstance(value, list) and len(value) > 1
        else [value[0] if isinstance(value, list) else value] * margins
    )


def _curve(numbers: _Numbers, request: _Request, margin: int, is_centred: bool) -> Spline:
    kind, points, means = request.bases[margin], numbers.points[0], numbers.means if is_centred else None
    size = numbers.size(request.sizes[margin], request.default_size, 4 if kind == "cc" else 3)
    if kind == "cc" and request.period:
        if not request.period[0] <= points[0] <= points[-1] <= request.period[1]:
            raise InputError(f"{quote(numbers.name)} runs from {points[0]:g} to {points[-1]:g}, so `knots` must too.")
        points = np.union1d(points, request.period)
    count = min(len(points), max(_CURVE_KNOTS, 2 * size)) if kind == "tp" else size
    knots = points if count == len(points) else np.quantile(points, np.linspace(0, 1, count))
    return cyclic_spline(knots, means) if kind == "cc" else natural_spline(knots, size, means)


def _plate(special: Special, request: _Request, learner: Learner, is_centred: bool) -> tuple[ThinPlate | Tensor, Array]:
    numbers = _Numbers.of(learner.values(special.numbers), learner.rows, special.name)
    size, points = numbers.size(request.sizes[0], request.default_size, 4), numbers.points
    if np.linalg.matrix_rank(np.corrcoef(points) if np.ptp(points, axis=1).all() else np.zeros((2, 2)), 1e-10) < 2:
        raise InputError(f"The two numbers of {quote(special.name)} lie on one line. Smooth one of them.")
    chosen = np.linspace(0, numbers.count - 1, min(numbers.count, max(_PLATE_KNOTS, 2 * size))).round().astype(np.intp)
    basis, roughness = thin_plate(points[:, chosen], size, numbers.means if is_centred else None)
    return basis, roughness[None]


def _tensor(
    special: Special, request: _Request, learner: Learner, is_centred: bool
) -> tuple[ThinPlate | Tensor, Array]:
    """ti() centres its margins, which leaves the main effects out. te() leaves out only the constant."""
    is_pure = special.function == "ti"
    each = [_Numbers.of(learner.values([call]), learner.rows, call.name) for call in special.numbers]
    margins = [_curve(numbers, request, at, is_pure) for at, numbers in enumerate(each)]
    basis, ones = Tensor(margins=[margin.basis for margin in margins]), [np.ones(len(m.roughness)) for m in margins]
    factors = [[*ones[:at], margin.roughness, *ones[at + 1 :]][::-1] for at, margin in enumerate(margins)]
    roughness = np.array([reduce(np.kron, own) for own in factors])
    if is_pure or not is_centred:
        return basis, roughness
    sums = learner.values(special.numbers).sum(partial(_column_sums, basis))
    return Tensor(margins=basis.margins, means=(sums[1:] / learner.rows).tolist()), roughness[:, 1:]
