"""Where a job's rows come from: its work folder, a data set, or files below the files root."""

import contextlib
import glob
import importlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from glm_engine import Files, Finding, InputError, Model, Needs, Table, quote
from service import formats
from service.problems import TooLarge
from service.settings import Settings
from service.store.folders import Folders

# The files of a work folder.
BODY, PARENT, _INLINE, _SCRATCH = "body", "parent.json", "rows.arrow", "rows.parquet"


class Origin(NamedTuple):
    """With neither a data set nor files, the rows are in the work folder."""

    columns: list[str]
    labels: list[str]
    dataset: str | None = None
    files: str | None = None
    streamed: bool = False
    dataset_version: int = 1
    empty_rows: int = 0
    """Those of the file that were skipped."""


def keep(table: Table, folder: Path) -> None:
    import pyarrow as pa

    arrow = table.to_arrow()
    with (folder / _INLINE).open("wb") as file, pa.ipc.new_file(file, arrow.schema) as writer:
        writer.write_table(arrow)


def storable(table: Table, besides: list[str]) -> list[str]:
    """Those of the other columns that `keep` can write."""
    found, known = [], set(besides)
    for name in (name for name in table.names if name not in known):
        with contextlib.suppress(ValueError):
            table.select([name]).to_arrow()
            found.append(name)
    return found


def reopen(settings: Settings, folders: Folders, folder: Path, origin: Origin, model: Model | None) -> Table | Files:
    if origin.files is not None:
        return find_files(settings, origin.files, model)
    with still_there():
        if origin.dataset is None:
            return _kept(folder)
        stored, needs = folders.dataset(origin.dataset), Needs(origin.columns, origin.labels)
        if origin.streamed:
            files = formats.stream(stored, needs, folder / _SCRATCH, model, origin.dataset_version)
            return Files(files.paths, settings.dask_scheduler)
        return formats.load(stored, needs, model, origin.dataset_version)


@contextlib.contextmanager
def still_there() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(
            "The rows are no longer in the data directory, which every server and worker must share. Send them again."
        ) from None


def _kept(folder: Path) -> Table:
    import pyarrow as pa

    from glm_engine.data import arrow

    table = pa.ipc.open_file((folder / _INLINE).read_bytes()).read_all()
    schema = pa.schema(field.with_metadata(arrow.TEXT) for field in table.schema)
    return Table.of(pa.Table.from_arrays(table.columns, schema=schema))


def noting_empty_rows(model: Model, origin: Origin) -> Model:
    if not origin.empty_rows:
        return model
    message = f"{origin.empty_rows:,} empty rows of the file were skipped. If they should hold data, export it again."
    findings = [*model.summary.findings, Finding(code="empty_rows", message=message)]
    return model.with_summary(findings=findings)


def find_files(settings: Settings, pattern: str, model: Model | None = None) -> Files:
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
    fixed = root.joinpath(*itertools.takewhile(lambda part: not glob.has_magic(part), parts[:-1]))
    paths: list[Path] = []
    with contextlib.suppress(OSError, ValueError, RuntimeError):  # No file can have such a name.
        matches = (path for path in root.glob(relative) if not _is_leftover(path.relative_to(fixed), parts))
        paths = [path.resolve() for path in sorted(itertools.islice(matches, settings.max_files + 1))]
    if len(paths) > settings.max_files:
        raise TooLarge(f"`files` matches more than {settings.max_files:,} files. Merge them, or raise GLM_MAX_FILES.")
    # One message for both faults, so that a link cannot be used to learn what exists outside.
    inside = all(path.is_relative_to(root) for path in paths)
    if not inside or not (files := [path for path in dict.fromkeys(paths) if path.is_file()]):
        raise InputError(
            f"`files` {quote(pattern)} matches no file, or a link that leads outside GLM_FILES_ROOT. Correct the glob."
        )
    # A folder that the glob spells out, such as year=2024/, is no feature to train on. But a model may need it.
    return Files(files, settings.dask_scheduler, root if model else fixed.resolve())


def _is_leftover(path: Path, pattern: tuple[str, ...]) -> bool:
    """By the rule of pyarrow's discovery and of Spark, unless the glob spells the name out: _temporary/, .part.crc."""
    return any(part.startswith(("_", ".")) and part not in pattern for part in path.parts)


def warm_up() -> None:
    """Load the file readers before the first request needs them."""
    for module in ("datasets", "readers.delimited"):
        importlib.import_module(f"service.formats.{module}")
    Table.of(Table.of({"number": [1.0], "label": ["a"]}).to_arrow()).select(["number", "label"])


def release_memory() -> None:
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
