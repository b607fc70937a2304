"""Several small tables, checked and predicted as one. Each gets what it would get alone, to the last digit."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from glm_engine.data.table import Table
from glm_engine.errors import InputError
from glm_engine.model.model import Model
from glm_engine.model.predicted import Prediction
from glm_engine.plan import Needs
from glm_engine.spec import PredictOptions


def predict_together(model: Model, tables: Sequence[Table], options: PredictOptions) -> list[Prediction] | None:
    """None if they must be predicted one by one: because one is at fault, or because company could change one."""
    # Intervals are summed by BLAS, and a search for quantiles goes on until every row has settled.
    if options.quantiles or options.needs_covariance:
        return None
    if "contributions" in options.include and model.file.encoding.sparse_terms:
        return None  # They name the words of all the rows.
    try:
        if (table := _stacked(tables, model.needs, model.file.encoding.decimals)) is None:
            return None
        whole = model.predict(table, options)
    except InputError:
        return None
    return whole.split([0, *accumulate(table.rows for table in tables)])


def _stacked(tables: Sequence[Table], needs: Needs, decimals: list[str]) -> Table | None:
    """Each table's numbers are typed on their own. Labels are joined only if they are all of one type."""
    labels = {}
    for name in needs.labels:
        cells = [cell for table in tables for cell in table.few(name) or [None]]
        if set(map(type, cells)) not in ({str}, {int}, {float}):
            return None
        labels[name] = cells
    names = tuple(name for name in needs.columns if name not in labels)
    numbers = Table.from_matrix(np.concatenate([table.matrix(names, (), decimals) for table in tables]), names)
    return numbers.with_columns(labels) if labels else numbers
