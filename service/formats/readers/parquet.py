"""Parquet."""

from collections.abc import Container, Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from glm_engine.data import arrow
from service.formats.options import Description
from service.formats.readers.contents import Contents, Decoding, Purpose
from service.formats.readers.file_bytes import FileBytes

DECODING = Decoding("Parquet")
_BATCH_CELLS = 2**22


def read(source: FileBytes, purpose: Purpose) -> Contents:
    with DECODING:
        file = open_parquet(source.native())
        groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
        rows = sum(group.num_rows for group in groups)
        source.limits.check_shape(rows, file.metadata.num_columns)
        source.limits.check_bytes(sum(group.total_byte_size for group in groups))
        description, found = Description(format="parquet", rows=rows), batches(file, None)
        if purpose.columns:  # Whoever expects them knows already which are labels, and in what order.
            return Contents(description, file.schema_arrow, found)
        schema = arrow.parquet_schema(file)
        return Contents(description, schema, (arrow.with_schema(batch, schema) for batch in found))


def open_parquet(file: pa.NativeFile, plain: Container[str] = ()) -> pq.ParquetFile:
    """Text that is not `plain` stays codes: a long value that a million rows share is then held once."""
    metadata = pq.read_metadata(file)
    columns = map(metadata.schema.column, range(metadata.num_columns))
    text = [column.path for column in columns if column.physical_type == "BYTE_ARRAY" and column.path not in plain]
    return pq.ParquetFile(file, metadata=metadata, read_dictionary=text, pre_buffer=False)


def batches(file: pq.ParquetFile, names: Sequence[str] | None) -> Iterator[pa.RecordBatch]:
    size = max(_BATCH_CELLS // max(file.metadata.num_columns if names is None else len(names), 1), 1)
    with DECODING:
        for batch in file.iter_batches(size, columns=names):
            batch.validate(full=True)  # The reader does not check that text is UTF-8.
            yield batch
