"""A last row that holds the sums of the rows above it, whatever it is called."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from glm_engine.data.text.conversion import Conversion
from glm_engine.data.text.survey import CellFormat
from glm_engine.errors import Fault, InputError, listing

_COLUMNS_TRIED = 50
_FIRST_ROWS = 1000
# In 1, 2, 3 the last is a sum by chance. It takes a column with five terms, or two with three.
_FEWEST_TERMS, _CONVINCING_TERMS = 3, 5
# Cells are often rounded after they were summed.
_ROUNDING = 1e-3


def refuse_totals(
    first: pa.RecordBatch, last: pa.RecordBatch, formats: Mapping[str, CellFormat], whole: Callable[[str], Any]
) -> None:
    """`whole` gives a column's numbers. It is called only where the first rows leave room for a total."""
    first_rows = first.slice(0, min(_FIRST_ROWS, len(first) - (first is last)))
    ends = pa.concat_batches([first_rows, last.slice(len(last) - 1)])
    terms = {}
    for name in [name for name, cells in formats.items() if cells.type == "number"][:_COLUMNS_TRIED]:
        with suppress(InputError):  # A stray cell is refused when its column is used.
            convert = Conversion(ends.schema, formats, [name], (), None, list)
            *above, total = convert(ends, 0).column(name).to_numpy(zero_copy_only=False)
            if (
                above
                and abs(total) > 0
                and (abs(total) >= np.nanmax(np.abs(above), initial=0) or min(above) < 0 < max(above))
            ):
                terms[name] = _terms_of_sum(whole(name))
    if sum(terms.values()) >= _CONVINCING_TERMS:
        raise totals_refusal(f"holds the sums of {listing(name for name in terms if terms[name])}")


def _terms_of_sum(column: Any) -> int:
    """How many cells add up to the last one, or 0 if they do not."""
    above, total = column[:-1], column[-1]
    above = above[np.isfinite(above) & (above != 0)]
    if len(above) < _FEWEST_TERMS:
        return 0
    error = abs(above.sum() - total) / abs(total)
    if above.min() < 0 < above.max():  # Small whole numbers of both signs often add up to another by chance.
        return len(above) if error < 1e-9 and (total % 1 or abs(total) > 1 / _ROUNDING) else 0
    # In a series that doubles, each term is nearly the sum of those before it.
    dwarfs_the_rest = abs(total) > 2.5 * np.abs(above).max()
    return len(above) if error < (_ROUNDING if dwarfs_the_rest else 1e-9) else 0


def totals_refusal(sign: str) -> InputError:
    return InputError(
        f"The last row {sign}, like a row of totals. "
        "Leave it out with the option `footer_rows=1`, or keep it with `footer_rows=0`.",
        [Fault(None, None, "The last row looks like totals.")],
    )
