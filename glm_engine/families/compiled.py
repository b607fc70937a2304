"""Row formulas as vectorised loops.

A call to the C library's exp or log would keep a loop from vectorising, and cost more than the rest of a row. So both
are worked out here by arithmetic alone, to within a unit or two in the last place.
"""

import math
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, overload, register_jitable

from glm_engine.data.columns import Array, frozen
from glm_engine.families import elementary
from glm_engine.jit import jit

# Sums keep their order, on which the steps below depend.
_FASTMATH = {"contract"}
_OPTIONS = {"fastmath": _FASTMATH, "error_model": "numpy", "forceinline": True}
# The first part has few enough bits that its product with an exponent is exact.
_LOG_2 = (0.6931471803691238, 1.9082149292705877e-10)
# Adding this rounds to a whole number, which is then in the sum's lowest bits.
_ROUNDER = 1.5 * 2**52
_ROUNDER_BITS, _ROOT_HALF_BITS, _ONE_BITS = np.array([_ROUNDER, math.sqrt(0.5), 1]).view(np.int64).tolist()
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(21, 1, -2))


for _helper in elementary.HELPERS:
    register_jitable(**_OPTIONS)(_helper)


def apply(formula: Callable[..., tuple[Any, ...]], rows: Array, *others: Any) -> Array:
    results: Array = _loop(formula)(tuple(_argument(value, rows) for value in (rows, *others)), len(rows))
    return results


def _argument(value: Any, rows: Array) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    assert value.shape in (rows.shape, (1,)), "the loop checks no index"
    return float(value[0]) if len(value) == 1 else frozen(np.ascontiguousarray(value, np.float64))


@cache
def _loop(formula: Callable[..., tuple[Any, ...]]) -> Any:
    register_jitable(**_OPTIONS)(formula)

    def loop(arguments: tuple[Any, ...], count: int) -> Array:
        results = np.empty((len(formula(*_at(arguments, 0))), count))
        for row in range(count):
            for at, value in enumerate(formula(*_at(arguments, row))):
                results[at, row] = value
        return results

    # numba keeps compiled code under this name, and would not notice a change in another file.
    loop.__qualname__ = f"{formula.__name__}_{zlib.crc32(Path(formula.__code__.co_filename).read_bytes()):x}"
    return jit(loop, _FASTMATH)


@intrinsic  # type: ignore[untyped-decorator]
def _at(_: Any, arguments: Any, row: Any) -> Any:
    """Each array's entry for this row, and each other argument as it is."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        entries = [builder.extract_value(given[0], at) for at in range(len(arguments))]
        for at, kind in enumerate(arguments):
            if isinstance(kind, types.Array):
                data = context.make_array(kind)(context, builder, entries[at]).data
                entries[at] = builder.load(builder.gep(data, [given[1]]))
        return context.make_tuple(builder, signature.return_type, entries)

    return types.Tuple([getattr(kind, "dtype", kind) for kind in arguments])(arguments, types.intp), emit


def _in_place_of(function: Callable[..., Any]) -> Callable[[Any], Any]:
    return lambda scalar: overload(function, _OPTIONS, strict=False)(lambda *_: scalar)


@_in_place_of(elementary.where)
def _where(condition: bool, then: float, otherwise: float) -> float:
    return then if condition else otherwise


@_in_place_of(elementary.exp)
def _exp(x: float) -> Any:
    """2ᵏ eʳ, for a whole k and a small r."""
    x = -746.0 if x < -746 else 710.0 if x > 710 else x
    rounded = x * (1 / math.log(2)) + _ROUNDER
    k = rounded - _ROUNDER
    r, total = x - k * _LOG_2[0] - k * _LOG_2[1], 0.0
    for term in _EXP_SERIES:
        total = total * r + term
    # 2ᵏ alone may be out of range where the product is not, so it is applied in halves.
    exponents = np.float64(rounded).view(np.int64) - _ROUNDER_BITS + 2 * 1023
    half = (exponents & 4095) >> 1
    return total * np.int64(half << 52).view(np.float64) * np.int64((exponents - half) << 52).view(np.float64)


@_in_place_of(elementary.log)
def _log(x: float) -> Any:
    """k log 2 + log(1 + f), for a whole k and a small f."""
    tiny = x < 1e-300
    bits = np.float64(x * 2.0**64 if tiny else x).view(np.int64) + (_ONE_BITS - _ROOT_HALF_BITS)
    k = np.int64(_ROUNDER_BITS + ((bits >> 52) & 2047)).view(np.float64) - _ROUNDER - (1087.0 if tiny else 1023.0)
    f = np.int64((bits & (2**52 - 1)) + _ROOT_HALF_BITS).view(np.float64) - 1
    s, total = f / (2 + f), 0.0
    for term in _ATANH_SERIES:
        total = total * (s * s) + term
    value = k * _LOG_2[0] + (f - (s * (f - total * (s * s)) - k * _LOG_2[1]))
    return value if (x > 0) & (x < np.inf) else -np.inf if x == 0 else x if x > 0 else np.nan


@_in_place_of(elementary.log1p)
def _log1p(x: float) -> Any:
    """The logarithm of 1 + x, and what the rounding of that sum lost."""
    total = 1 + x
    lost = (x - (total - 1)) / total
    return elementary.log(total) + (lost if lost == lost else 0.0)
