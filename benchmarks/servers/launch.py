"""Our server and its peers as processes on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter, sleep

import httpx
import psutil

from benchmarks.environments import environment
from benchmarks.servers.calls import Call

HERE = Path(__file__).resolve().parent
OURS, KSERVE, MLSERVER = "glm-service", "KServe", "MLServer"
# Every server runs on its defaults, with the BLAS kernel that NumPy chooses and with cached bytecode.
_UNSET = ("GLM_", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(_UNSET)}


@dataclass
class Server:
    name: str
    process: subprocess.Popen[bytes]
    client: httpx.Client
    start_seconds: float

    def hold_to(self, core: int) -> None:
        for thread in psutil.Process(self.process.pid).threads():
            os.sched_setaffinity(thread.id, {core})


def peer_pythons() -> dict[str, Path]:
    return {
        KSERVE: environment("kserve", "kserve==0.21.0", "uvicorn[standard]"),
        MLSERVER: environment("mlserver", "mlserver==1.7.1", "uvicorn[standard]"),
    }


@contextmanager
def running(name: str, folder: Path, first: Call) -> Iterator[Server]:
    """A server that has answered `first`. `folder` holds our store, and the peers' coefficients in theta.json."""
    port, log = _free_port(), folder / f"{name}.log"
    command = _command(name, folder, port)
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as client:
        began = perf_counter()
        with log.open("w") as output:
            process = subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=output, stderr=output)
        try:
            while not _answers(client, first):
                if process.poll() is not None or perf_counter() - began > 60:
                    raise RuntimeError(f"{name} did not start:\n{log.read_text()[-3000:]}")
                sleep(0.01)
            yield Server(name, process, client, perf_counter() - began)
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()


def _answers(client: httpx.Client, call: Call) -> bool:
    try:
        call.send(client)
    except httpx.HTTPError:
        return False
    return True


def _command(name: str, folder: Path, port: int) -> list[str | Path]:
    if name == OURS:
        return [Path(sys.executable).with_name("glm-service"), "serve", "--port", str(port), "--data-dir", "store"]
    python = peer_pythons()[name]
    if name == KSERVE:
        return [python, HERE / "kserve_model.py", str(port), folder / "theta.json"]
    # In-process inference, with no metrics, compression or access log, is MLServer's fastest on one core.
    ports = {"host": "127.0.0.1", "http_port": port, "grpc_port": _free_port(), "metrics_endpoint": None}
    settings = {**ports, "parallel_workers": 0, "debug": False, "gzip_enabled": False}
    model = {"name": "plain", "implementation": "mlserver_model.Logistic"}
    repository = folder / "mlserver"
    repository.mkdir(exist_ok=True)
    shutil.copy(HERE / "mlserver_model.py", repository)
    (repository / "settings.json").write_text(json.dumps(settings))
    (repository / "model-settings.json").write_text(
        json.dumps({**model, "parameters": {"uri": str(folder / "theta.json")}})
    )
    return [python.with_name("mlserver"), "start", repository]


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
