"""The library's entry points. The solvers are imported on first use, so that serving never loads numba."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from glm_engine.data.shards import InMemory, Shards, add_each, fitting
from glm_engine.data.sources import Source, source_of
from glm_engine.data.table import Table, require
from glm_engine.design.encoder import Encoder, FurtherRows, counted, learn
from glm_engine.design.holdout import Split
from glm_engine.design.outcome import Dropped, usable
from glm_engine.design.sparse_tables import conformed_source, gathered_for_training
from glm_engine.errors import InputError, quote
from glm_engine.model.model import Model
from glm_engine.model.voiding import FitWarning, warn_of
from glm_engine.plan import plan_for, role_columns
from glm_engine.spec import Limits, PredictOptions, Progress, Spec

_LIMITS = Limits()


def fit(data: Any, y: Any = None, **spec: Any) -> Model:
    """Fit a table, or a matrix and its target. `spec` has the fields of `Spec`."""
    request = Spec.parse(spec)
    if y is not None:
        table = Table.of(data)
        data, target = Table.of_xy(table, y)
        if request.formula is None:
            taken = role_columns(request, table.names)
            features = [name for name in table.names if name not in taken]
            request = Spec.parse({"target": target, "features": features} | spec)
    return train(data, request)


def train(data: Any, spec: Spec, limits: Limits = _LIMITS, progress: Progress | None = None) -> Model:
    """`progress` hears of each iteration, and stops the fit by raising."""
    from glm_engine.fitting.training import train_on
    from glm_engine.fitting.validating import validated

    data, spec = gathered_for_training(data, spec)
    source = source_of(data)
    plan = plan_for(spec, source.names, limits)
    with _opened(source, plan.needs.columns) as tables, fitting():
        split = Split(plan.spec, source.names, tables)
        model = train_on(split.without_holdout(tables, plan), plan, limits, progress)
        model = validated(model, tables, plan.needs.columns, split)
    warn_of(model.file.summary.findings)
    return model


def check(table: Table, spec: Spec, limits: Limits = _LIMITS) -> Spec:
    """Raise what `train` would raise about the input, without fitting. Returns the request as resolved."""
    source = source_of(table)
    plan = plan_for(spec, source.names, limits)
    with _opened(source, plan.needs.columns) as tables:
        split, given = Split(plan.spec, source.names, tables), tables
        encoder, census, tables = learn(split.without_holdout(given, plan), plan, limits)
        split.check_held_out(given, encoder)
        if spec.constraints:
            from glm_engine.design.constraints import learn_constraints

            learn_constraints(tables, encoder, census)
        tables.collect(encoder.check)
    return encoder.spec


def update(model: Model, data: Any, limits: Limits = _LIMITS, progress: Progress | None = None) -> Model:
    """A new model that has also learned from these rows."""
    from glm_engine.fitting.updating import update_on
    from glm_engine.fitting.validating import validated_update

    with _further_rows(model, data, limits) as further, fitting():
        updated = update_on(further, model, limits, progress)
        updated = validated_update(updated, model, further.given)
    warn_of(updated.file.summary.findings)
    return updated


def check_update(model: Model, table: Table, limits: Limits = _LIMITS) -> None:
    """Raise what `update` would raise about the model or the rows, without fitting."""
    with _further_rows(model, table, limits) as further:
        further.tables.collect(further.encoder.check)


def warm_up(stop: Callable[[], bool] = lambda: False) -> bool:
    """Compile the kernels, or load them from the cache, most used first. False if `stop` broke it off."""
    from glm_engine.fitting.warming import small_fits

    for data, y, spec in small_fits():
        if stop():
            return False
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            fit(data, y, **spec)
    return True


@contextmanager
def _opened(source: Source, columns: list[str]) -> Iterator[Shards[Table]]:
    with np.errstate(all="ignore"), source.open(columns) as tables:
        if isinstance(tables, InMemory) and not tables.parts:
            raise InputError("The data has no rows.")
        yield tables


@contextmanager
def _further_rows(model: Model, data: Any, limits: Limits) -> Iterator[FurtherRows]:
    file, spec = model.file, model.spec
    needs_curvature = file.family.has_likelihood and spec.solver.learning_rate is None
    if file.no_updates or not file.memory or (needs_curvature and not model.curvature):
        reason = file.no_updates or "it was loaded without its curvature"
        raise InputError(f"This model cannot be updated soundly: {reason}. Train on all the rows together.")
    source = conformed_source(data, file.encoding)
    require(model.training_needs.columns, source.names)

    def count(table: Table) -> tuple[int, Dropped]:
        table, dropped = usable(table, spec, file.encoding.calculations)
        try:
            model.predictor.linear(table, PredictOptions())
        except InputError as error:
            # A fault that the average effect does not mend is raised here, with its own remedy.
            model.predictor.linear(table, PredictOptions(unseen="average"))
            column, row, problem = error.faults[0]
            remedy = "An update keeps the model's levels and columns; to add any, train on all the rows together."
            raise InputError(f"Column {quote(column)}, row {row}: {problem} {remedy}", error.faults) from None
        return table.rows, dropped

    with _opened(source, model.training_needs.columns) as tables:
        rows, dropped = tables.sum(count, add_each)
        if not 0 < rows <= limits.rows:
            raise InputError(f"An update needs from 1 to {limits.rows} rows that count, not {rows}.")
        classes = file.classes if "classes" in file.family.target else None
        kept = counted(tables, spec, file.encoding.calculations)
        yield FurtherRows(kept, Encoder(spec, file.target, classes, file.encoding), rows, dropped, tables)
