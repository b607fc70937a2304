"""How a loop over rows is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.extending import intrinsic

from glm_engine.jit import jit

F = TypeVar("F", bound=Callable[..., Any])


def kernel(loop: F) -> F:
    """Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning."""
    return jit(loop, fastmath={"reassoc", "contract"})


def inlined(helper: F) -> F:
    """For what a kernel does to each row: a call would cost more than the work."""
    return cast(F, numba.njit(helper, inline="always"))


@intrinsic  # type: ignore[untyped-decorator]
def add_four(_: Any, into: Any, row: Any, terms: Any) -> Any:
    """into[row] += terms, for rows of four, in the one instruction that numba does not find by itself."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        vector = ir.Constant(ir.VectorType(ir.DoubleType(), 4), None)
        for at in range(4):
            vector = builder.insert_element(vector, builder.extract_value(given[2], at), ir.IntType(32)(at))
        rows = builder.bitcast(context.make_array(into)(context, builder, given[0]).data, vector.type.as_pointer())
        sums = builder.gep(rows, [given[1]])
        builder.store(builder.fadd(builder.load(sums, align=8), vector), sums, align=8)

    return numba.void(numba.float64[:, ::1], numba.intp, terms), emit
