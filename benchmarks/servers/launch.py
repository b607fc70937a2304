"""Our server and its peers as processes on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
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
TRITON, TRITON_BATCHING = "Triton", "Triton with batching"
# Every server runs on its defaults, with the BLAS kernel that NumPy chooses and with cached bytecode.
_UNSET = ("GLM_", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(_UNSET)}
_TRITON_MODEL = """
backend: "python"
max_batch_size: 16384
input [{name: "X", data_type: TYPE_FP64, dims: [20]}]
output [{name: "mean", data_type: TYPE_FP64, dims: [1]}]
instance_group [{kind: KIND_CPU}]
"""


@dataclass
class Server:
    name: str
    process: subprocess.Popen[bytes]
    client: httpx.Client
    start_seconds: float

    def hold_to(self, core: int) -> None:
        """With its children, since Triton runs the model in one."""
        main = psutil.Process(self.process.pid)
        for process in (main, *main.children(recursive=True)):
            for thread in process.threads():
                os.sched_setaffinity(thread.id, {core})


def peer_pythons() -> dict[str, Path]:
    return {
        KSERVE: environment("kserve", "kserve==0.21.0", "uvicorn[standard]"),
        MLSERVER: environment("mlserver", "mlserver==1.7.1", "uvicorn[standard]"),
        # The wheel holds NVIDIA's build of the server, whose Python backend needs a NumPy below 2.
        TRITON: environment("triton", "--no-deps", "nvidia-pytriton==0.7.0", "numpy==1.26.4"),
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
        return [sys.executable, "-m", "service.cli", "serve", "--port", str(port), "--data-dir", "store"]
    if name in (TRITON, TRITON_BATCHING):
        return _triton_command(folder, port, batching=name == TRITON_BATCHING)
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


def _triton_command(folder: Path, port: int, batching: bool) -> list[str | Path]:
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    programs = peer_pythons()[TRITON].parent
    home = programs.parent / "lib" / f"python{version}" / "site-packages" / "pytriton" / "tritonserver"
    repository = folder / ("triton-batching" if batching else "triton")
    model = repository / "plain"
    (model / "1").mkdir(parents=True, exist_ok=True)
    if not (stub := home / "backends" / "python" / "triton_python_backend_stub").exists():
        shutil.copy(home / "python_backend_stubs" / version / stub.name, stub)
    shutil.copy(HERE / "triton_model.py", model / "1" / "model.py")
    shutil.copy(folder / "theta.json", model)
    (model / "config.pbtxt").write_text(_TRITON_MODEL + "dynamic_batching {}" * batching)
    # The stub embeds Python, and takes its packages from the first one on the path.
    command = ["env", f"PATH={programs}:{os.defpath}", f"LD_LIBRARY_PATH={sysconfig.get_config_var('LIBDIR')}"]
    command += [
        home / "bin" / "tritonserver",
        "--model-repository",
        repository,
        "--backend-directory",
        home / "backends",
    ]
    command += ["--http-address", "127.0.0.1", "--http-port", str(port)]
    return command + [f"--allow-{service}=false" for service in ("grpc", "metrics", "sagemaker", "vertex-ai")]


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
