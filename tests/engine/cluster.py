"""A real Dask scheduler and workers, as processes on loopback."""

import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager

from distributed import Client


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"tcp://127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def cluster(workers, python=sys.executable):
    """Yields the scheduler's address and the workers' processes."""
    address, processes = free_address(), []
    with tempfile.TemporaryDirectory() as scratch:
        quiet = ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        worker = ["worker", address, "--host=127.0.0.1", "--no-nanny", "--nthreads=1", "--memory-limit=0"]
        commands = [["scheduler", f"--host={address}"], *[[*worker, f"--local-directory={scratch}"]] * workers]
        try:
            for command in commands:
                processes.append(subprocess.Popen([python, "-m", "dask", *command, *quiet], stderr=subprocess.DEVNULL))
            with Client(address, timeout=120, set_as_default=False) as client:
                client.wait_for_workers(workers, timeout=120)
            yield address, processes[1:]
        finally:
            for process in processes:
                process.kill()
                process.wait()
