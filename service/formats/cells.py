"""A file's batches on their way through the engine's survey and conversion."""

from collections.abc import Callable, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from glm_engine import InputError, Model, Needs, listing, quote, suggestion
from glm_engine.data.text.conversion import Conversion, Learned
from glm_engine.data.text.survey import CellFormat, Survey
from service.formats.options import ReadOptions
from service.formats.readers.contents import Contents

_MOST_WARNINGS = 20


class Surveyed:
    """Shows a file's text to a survey. A column that the file itself types is left alone, unless `types` names it."""

    def __init__(self, contents: Contents, options: ReadOptions) -> None:
        declared, names = options.column_types(), contents.names
        if absent := [name for name in declared if name not in names]:
            raise InputError(f"`types` names no column of the file: {listing(absent)}.{suggestion(absent[0], names)}")
        self.contents, self.missing = contents, options.missing_cells()
        self.watched = set(names if contents.untyped else declared)
        semicolons = contents.description.separator == ";"
        self.survey = Survey(
            declared=declared, decimal=options.decimal, date_order=options.date_order, semicolons=semicolons
        )

    def batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self.contents.batches:
            pairs = zip(batch.schema, batch.columns, strict=True)
            fields, columns = zip(*(self._watch(field, cells) for field, cells in pairs), strict=True)
            yield pa.RecordBatch.from_arrays(list(columns), schema=pa.schema(fields))

    def _watch(self, field: pa.Field, cells: pa.Array) -> tuple[pa.Field, pa.Array]:
        if field.name in self.watched and not self.contents.untyped:
            try:
                field, cells = pa.field(field.name, pa.string()), cells.cast(pa.string())
            except pa.ArrowException:
                raise InputError(f"Column {quote(field.name)} cannot take a type. Leave it out of `types`.") from None
        if self.missing:
            cells = _without(self.missing, cells)
        if field.name in self.watched:
            self.survey.watch(field.name, cells)
        return field, cells

    def describe(self) -> dict[str, CellFormat]:
        """The verdict on the whole file, once every batch has gone by. It is noted in the description too."""
        description, formats = self.contents.description, self.survey.formats(self.contents.names)
        if self.contents.untyped and formats:
            description.decimal = next(iter(formats.values())).decimal
        description.warnings += list(self.survey.warnings(formats))[:_MOST_WARNINGS]
        return formats


def _without(missing: list[str], cells: pa.Array) -> pa.Array:
    if pa.types.is_nested(cells.type) or pa.types.is_null(cells.type):
        return cells
    marked = pc.is_in(pc.utf8_trim_whitespace(cells.cast(pa.string())), pa.array(missing))
    return pc.if_else(marked, pa.scalar(None, cells.type), cells)


def conversion_for(
    schema: pa.Schema,
    formats: Mapping[str, CellFormat],
    needs: Needs,
    model: Model | None,
    distinct: Callable[[str], list[str]],
) -> Conversion:
    """A model has already settled what each column is. Without one, the file's own cells do."""
    learned = None
    if model and formats:
        encoding = model.file.encoding
        levels = {column.name: column.levels for column in model.inputs if column.levels is not None}
        targets = set(model.training_needs.labels) - {*levels, getattr(model.spec.covariance, "cluster", None)}
        learned = Learned(levels | dict.fromkeys(targets, model.file.classes or []), encoding.times)
    return Conversion(schema, formats, needs.columns, set(needs.labels), learned, distinct)
