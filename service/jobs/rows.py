"""Where a job's rows come from: its work folder, a data set, or files below the files root."""

import contextlib
import importlib
import itertools
from pathlib import Path
from typing import NamedTuple

from glm_engine import Files, InputError, Model, Needs, Table, quote
from service import formats
from service.problems import TooLarge
from service.settings import Settings
from service.store.folders import Folders

# The files of a work folder.
BODY, PARENT, _INLINE, _SCRATCH = "body", "parent.json", "rows.arrow", "rows.parquet"


class Source(NamedTuple):
    """With neither a data set nor files, the rows are in the work folder."""

    columns: list[str]
    labels: list[str]
    dataset: str | None = None
    files: str | None = None
    streamed: bool = False


def keep(table: Table, folder: Path) -> None:
    import pyarrow as pa

    arrow = table.to_arrow()
    with (folder / _INLINE).open("wb") as file, pa.ipc.new_file(file, arrow.schema) as writer:
        writer.write_table(arrow)


def reopen(settings: Settings, folders: Folders, folder: Path, source: Source, model: Model | None) -> Table | Files:
    import pyarrow as pa

    if source.files is not None:
        return Files(find_files(settings, source.files), settings.dask_scheduler)
    try:
        if source.dataset is None:
            return Table.of(pa.ipc.open_file((folder / _INLINE).read_bytes()).read_all())
        stored, needs = folders.dataset(source.dataset), Needs(source.columns, source.labels)
        if source.streamed:
            return Files(formats.stream(stored, needs, folder / _SCRATCH, model=model).paths, settings.dask_scheduler)
        return formats.load(stored, needs, model=model)
    except FileNotFoundError:
        raise InputError(
            "The rows are no longer in the data directory, which every server and worker must share. Send them again."
        ) from None


def find_files(settings: Settings, pattern: str) -> list[Path]:
    """The files that a glob names, with every link followed, so that what is checked is what is read."""
    if settings.files_root is None:
        raise InputError("`files` is off on this server. Set GLM_FILES_ROOT, or upload the rows to /datasets.")
    root = settings.files_root.resolve()
    relative = pattern.removeprefix(f"{root}/")
    parts = Path(relative).parts
    if not parts or relative.startswith("/") or ".." in parts or "://" in relative or relative.count("**") > 1:
        raise InputError(
            f"`files` must be a glob below GLM_FILES_ROOT, such as 'claims/*.parquet', not {quote(pattern)}. "
            "It may hold no `..`, no URL and one `**` at most."
        )
    paths: list[Path] = []
    with contextlib.suppress(OSError, ValueError, RuntimeError):  # No file can have such a name.
        matches = itertools.islice(root.glob(relative), settings.max_files + 1)
        paths = [path.resolve() for path in sorted(matches)]
    if len(paths) > settings.max_files:
        raise TooLarge(f"`files` matches more than {settings.max_files:,} files. Merge them, or raise GLM_MAX_FILES.")
    # One message for both faults, so that a link cannot be used to learn what exists outside.
    inside = all(path.is_relative_to(root) for path in paths)
    if not inside or not (files := [path for path in dict.fromkeys(paths) if path.is_file()]):
        raise InputError(
            f"`files` {quote(pattern)} matches no file, or a link that leads outside GLM_FILES_ROOT. Correct the glob."
        )
    return files


def column_names(file: Path) -> list[str]:
    import pyarrow as pa

    try:
        return formats.column_names(file)
    except (OSError, pa.ArrowException):
        raise InputError(f"{quote(file.name)} cannot be read as Parquet. Narrow the glob, or rewrite it.") from None


def warm_up() -> None:
    """Load the file readers before the first request needs them."""
    for module in ("datasets", "readers.delimited"):
        importlib.import_module(f"service.formats.{module}")
    Table.of(Table.of({"number": [1.0], "label": ["a"]}).to_arrow()).select(["number", "label"])


def release_memory() -> None:
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
