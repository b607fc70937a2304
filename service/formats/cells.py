"""A file's batches on their way through the engine's survey and conversion."""

from collections.abc import Callable, Iterator, Mapping

import pyarrow as pa

from glm_engine import InputError, Model, Needs, listing, suggestion
from glm_engine.data.text.conversion import Conversion, Learned
from glm_engine.data.text.survey import CellFormat, Survey
from service.formats.options import ReadOptions
from service.formats.readers.contents import Contents

_MOST_WARNINGS = 20


class Surveyed:
    """A file's batches, shown to a survey as they go by."""

    def __init__(self, contents: Contents, options: ReadOptions) -> None:
        declared, names = options.column_types(), contents.names
        if absent := [name for name in declared if name not in names]:
            raise InputError(f"`types` names no column of the file: {listing(absent)}.{suggestion(absent[0], names)}")
        self.contents = contents
        self.survey = Survey(
            untyped=contents.untyped,
            declared=declared,
            missing=options.missing_cells(),
            decimal=options.decimal,
            date_order=options.date_order,
            semicolons=contents.description.separator == ";",
        )

    def batches(self) -> Iterator[pa.RecordBatch]:
        return map(self.survey.watch, self.contents.batches)

    def describe(self) -> dict[str, CellFormat]:
        """The verdict on the whole file, once every batch has gone by. It is noted in the description too."""
        description, formats = self.contents.description, self.survey.formats(self.contents.names)
        if self.contents.untyped and formats:
            description.decimal = next(iter(formats.values())).decimal
        description.warnings += list(self.survey.warnings(formats))[:_MOST_WARNINGS]
        return formats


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
        # Any level that is text keeps a column's cells as they were typed.
        levels |= {name: [""] for name, variable in encoding.sparse_inputs.items() if variable.is_text}
        targets = set(model.training_needs.labels) - {*levels, *model.spec.group_columns}
        levels |= dict.fromkeys(targets, model.file.classes or [])
        learned = Learned(set(model.training_needs.columns), levels, encoding.times)
    return Conversion(schema, formats, needs.columns, set(needs.labels), learned, distinct)
