"""Writing what a command has fetched."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click


def write_chunks(chunks: Iterable[bytes], output: Path | None) -> None:
    try:
        with _draft_of(output or Path("-")) as draft, click.open_file(draft, "wb") as opened:
            for chunk in chunks:
                opened.write(chunk)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise click.FileError(str(output), error.strerror) from None


@contextmanager
def _draft_of(output: Path) -> Iterator[Path]:
    """It takes the output's place only once it is whole: half a CSV file looks like a whole one."""
    if str(output) == "-" or output.is_symlink() or (output.exists() and not output.is_file()):
        yield output  # Such as /dev/stdout or a pipe.
        return
    draft = output.with_name(f".glm-service-{os.getpid()}.part")
    try:
        if output.exists():
            draft.touch()
            shutil.copymode(output, draft)
        yield draft
        draft.replace(output)
    finally:
        draft.unlink(missing_ok=True)
