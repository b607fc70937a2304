"""The real command, in processes of its own."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

import httpx
import psutil

PATIENCE = int(os.environ.get("TEST_PATIENCE", 180))


def until(condition, seconds=PATIENCE):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Command:
    """`glm-service NAME`, with these settings and none from the environment."""

    def __init__(self, name, folder, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        # At a low priority, workers would starve on a busy machine.
        self.settings = {"data_dir": folder / "data", "fit_workers": 1, "fit_nice": 0} | settings
        self.data_dir = self.settings["data_dir"]
        self.command = [sys.executable, "-m", "service.cli", name]
        self.log_file = folder / f"{name}.log"
        self.process = None

    def start(self):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GLM_")}
        environment |= {f"GLM_{name.upper()}": str(value) for name, value in self.settings.items()}
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(self.command, env=environment, stdout=log, stderr=log, process_group=0)
        return self

    def log(self):
        return self.log_file.read_text()

    def children(self, module=""):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.Error):
                if child.status() != psutil.STATUS_ZOMBIE and module in " ".join(child.cmdline()):
                    found.append(child)
        return found

    def workers(self):
        return self.children("service.jobs.worker")

    def kill(self):
        """SIGKILL to every process at once."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def stop(self):
        """SIGTERM. Returns the exit code."""
        self.process.terminate()
        return self.process.wait(PATIENCE)


class Server(Command):
    def __init__(self, folder, **settings):
        super().__init__("serve", folder, **{"port": free_port()} | settings)
        self.port = self.settings["port"]
        self.url = f"http://127.0.0.1:{self.port}"
        key = str(settings.get("api_key", "")).split(",")[0]
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.client = httpx.Client(base_url=self.url, headers=headers, timeout=PATIENCE + 10, trust_env=False)

    def start(self):
        super().start()
        return self.wait()

    def wait(self):
        until(self._answers)
        return self

    def close(self):
        self.kill()
        self.client.close()

    def train(self, **request):
        reply = self.client.post("/train", params={"wait": PATIENCE}, json=request)
        assert reply.status_code == 201, reply.text
        return reply.json()

    def _answers(self):
        assert self.process.poll() is None, self.log()
        with contextlib.suppress(httpx.TransportError):
            return self.client.get("/health/live").is_success
