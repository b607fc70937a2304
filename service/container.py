"""Fits the libraries to a container, where the user may have no home and the processors are rationed.

All of it goes through the environment, so that the server's child processes inherit it.
"""

import os
import stat
import tempfile
from pathlib import Path

import pyarrow as pa
from threadpoolctl import threadpool_limits

from glm_engine import thread_count
from service.problems import Problem


def limit_threads() -> None:
    """BLAS and Arrow would start a thread for each of the host's cores."""
    if "OMP_NUM_THREADS" in os.environ or thread_count() == os.cpu_count():
        return
    os.environ["OMP_NUM_THREADS"] = str(thread_count())
    # This process has loaded both already.
    threadpool_limits(thread_count())
    pa.set_cpu_count(thread_count())


def provide_folders(data_dir: Path) -> None:
    """Without a home or a /tmp, numba's kernels, matplotlib's fonts and temporary files go to the data directory."""
    home = Path(os.path.expanduser("~"))
    has_home = os.access(home, os.W_OK) and home.stat().st_uid == os.geteuid()
    if not has_home and "XDG_CACHE_HOME" not in os.environ:
        os.environ["XDG_CACHE_HOME"] = _private_folder(data_dir)
    if not has_home:
        os.environ.setdefault("MPLCONFIGDIR", os.path.join(os.environ["XDG_CACHE_HOME"], "matplotlib"))
    if not os.access(os.environ.get("TMPDIR", "/tmp"), os.W_OK):
        os.environ["TMPDIR"] = tempfile.tempdir = _private_folder(data_dir)


def _private_folder(data_dir: Path) -> str:
    """One for each user, because numba runs whatever it finds in its cache."""
    folder = data_dir.absolute() / f"cache-{os.geteuid()}"
    folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
        raise Problem(500, f"{folder} is not a folder of this user's own. Delete it, and start again.")
    folder.chmod(0o700)
    return str(folder)
