"""The data directory's layout, and writing to it so that a crash loses nothing."""

import contextlib
import os
import secrets
import shutil
import stat
import tempfile
from pathlib import Path


class Folders:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.database = self.root / "store.sqlite"
        self.datasets = self.root / "datasets"
        self.work = self.root / "work"
        """A folder for each request that brings rows. A job's lasts until the job ends."""
        for folder in (self.root, self.datasets, self.work):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        # A folder that others own or share, such as /tmp, keeps its mode; what we put in it is private.
        if (found := self.root.stat()).st_uid == os.geteuid() and not found.st_mode & stat.S_ISVTX:
            self.root.chmod(0o700)

    def dataset(self, dataset_id: str) -> Path:
        return self.datasets / f"{dataset_id}.parquet"

    def new_work(self) -> Path:
        """An empty folder, whose name is the id of whatever comes of it."""
        folder = self.work / secrets.token_hex(12)
        folder.mkdir(0o700)
        return folder

    def remove_work(self, work_id: str) -> None:
        shutil.rmtree(self.work / work_id, ignore_errors=True)

    def discard(self, job_id: str) -> None:
        """Remove the files of a job that will have no result, even one that a crash left just short of its commit."""
        self.remove_work(job_id)
        self.dataset(job_id).unlink(missing_ok=True)


def sync(*paths: Path) -> None:
    """Force files, or a folder's list of names, onto the disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_once(path: Path, content: bytes) -> None:
    """Make a private file, whole or not at all. Of processes that race, the first wins."""
    if path.exists():
        return
    with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft, contextlib.suppress(FileExistsError):
        draft.write(content)
        os.fsync(draft.fileno())
        os.link(draft.name, path)
    sync(path.parent)
