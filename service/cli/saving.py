"""Writing what a command has fetched."""

from collections.abc import Iterable
from pathlib import Path

import click


def write_chunks(chunks: Iterable[bytes], output: Path | None) -> None:
    try:
        with click.open_file(output or "-", "wb") as opened:
            for chunk in chunks:
                opened.write(chunk)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise click.FileError(str(output), error.strerror) from None
