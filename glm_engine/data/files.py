"""Parquet files as one table, with the columns that their folders name, such as year=2024/."""

import os
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from glm_engine.errors import InputError, quote


class Part(NamedTuple):
    """One of the files."""

    path: str
    partition: dict[str, Any]
    """The columns that its folders name, as Arrow scalars."""

    def layout(self) -> tuple[list[str], list[int]]:
        """The names of its columns, and the size of each row group."""
        with self._open() as file:
            names = list(dict.fromkeys([*file.schema_arrow.names, *self.partition]))
            return names, [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]

    def batches(self, group: int, columns: Sequence[str], rows: int, plain: Container[str] = ()) -> Iterator[Any]:
        """A row group, as Arrow batches of so many rows. Text comes as codes, unless its column is `plain`."""
        from glm_engine.data import arrow

        coded = [name for name in columns if name not in self.partition and name not in plain]
        with self._open(as_codes=coded) as file:
            schema = arrow.parquet_schema(file)
            for batch in file.iter_batches(rows, [group], self._own(file, columns), use_threads=False):
                yield self._completed(arrow.with_schema(batch, schema), columns)

    def read(self, columns: Sequence[str]) -> Any:
        with self._open() as file:
            return self._completed(file.read(self._own(file, columns)), columns)

    def _own(self, file: Any, columns: Sequence[str]) -> list[str]:
        names = set(file.schema_arrow.names)
        return [name for name in columns if name in names]

    def _completed(self, rows: Any, columns: Sequence[str]) -> Any:
        import pyarrow as pa

        for name, value in self.partition.items():
            if name in columns and name not in rows.schema.names:
                rows = rows.append_column(name, pa.repeat(value, rows.num_rows))
        return rows

    @contextmanager
    def _open(self, as_codes: Sequence[str] = ()) -> Iterator[Any]:
        import pyarrow.parquet as pq

        with as_parquet(self.path):
            metadata = pq.read_metadata(self.path)
            flat = {column.path for column in map(metadata.schema.column, range(metadata.num_columns))}
            options = {"read_dictionary": [name for name in as_codes if name in flat], "pre_buffer": False}
            with pq.ParquetFile(self.path, metadata=metadata, buffer_size=2**20, **options) as file:
                yield file


@dataclass(frozen=True)
class Files:
    """Parquet files, or folders of them, that are read a row group at a time.

    With a scheduler, the workers of that Dask cluster read them. Only the folders below `root` name columns; by default
    that is the folder which holds all the paths.
    """

    paths: Sequence[str | Path] | Path
    scheduler: str | None = None
    root: str | Path | None = None

    @cached_property
    def parts(self) -> list[Part]:
        named = [self.paths] if isinstance(self.paths, str | Path) else self.paths
        given = [Path(path).absolute() for path in named]
        paths = [str(file) for path in given for file in _discovered(path)]
        if not paths:
            raise InputError("There are no files to read.")
        root = self.root or os.path.commonpath([path if path.is_dir() else path.parent for path in given])
        return list(map(Part, paths, _partitions(paths, str(Path(root).absolute()))))

    @property
    def names(self) -> list[str]:
        """Without the row numbers that pandas saves beside the data."""
        return [name for name in self.parts[0].layout()[0] if not name.startswith("__index_level_")]


def _discovered(path: Path) -> list[Any]:
    """In a folder, pyarrow passes over what begins with `_` or `.`, such as the leftovers of a failed job."""
    if not path.is_dir():
        return [path]
    import pyarrow as pa
    import pyarrow.dataset as ds

    with as_parquet(path):
        return sorted(ds.dataset(path, pa.schema([]), "parquet").files)


def _partitions(paths: list[str], root: str) -> list[dict[str, Any]]:
    if not any("=" in os.path.dirname(path).removeprefix(root) for path in paths):
        return [{} for _ in paths]
    import pyarrow as pa
    import pyarrow.dataset as ds
    from pyarrow.fs import LocalFileSystem

    with as_parquet(paths[0]):
        options = ds.FileSystemFactoryOptions(root, ds.HivePartitioning.discover())
        factory = ds.FileSystemDatasetFactory(LocalFileSystem(), paths, ds.ParquetFileFormat(), options)
        schema = factory.inspect(fragments=0)
        keys = [ds.get_partition_keys(file.partition_expression) for file in factory.finish(schema).get_fragments()]
    return [{field.name: pa.scalar(own.get(field.name), field.type) for field in schema} for own in keys]


@contextmanager
def as_parquet(path: str | Path) -> Iterator[None]:
    """Within this block, pyarrow's complaint is the fault of this file."""
    import pyarrow as pa

    try:
        yield
    except (OSError, pa.ArrowException) as error:
        remedy = "Leave it out, or write it again."
        raise InputError(f"{quote(Path(path).name)} cannot be read as Parquet. {remedy}") from error
