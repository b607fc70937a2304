"""What containers do to a process: no folder to write in, rationed processors and memory, and injected variables."""

import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from service.container import provide_folders
from service.problems import Problem
from service.settings import GIB, MIB, Settings
from tests.service.samples import rows

ROOT = Path(__file__).parents[2]
NOWHERE = "/dev/null/nowhere"  # Not even root can make this.
FOLDER_VARIABLES = ("NUMBA_CACHE_DIR", "MPLCONFIGDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME")
# What the main process and its children make of the limits.
PROBE = """
import json, subprocess, sys, pyarrow, threadpoolctl
from glm_engine import thread_count
from service import container
from service.settings import Settings

container.limit_threads()
child = subprocess.check_output([sys.executable, "-c", "import pyarrow; print(pyarrow.cpu_count())"])
blas = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
threads = {thread_count(), pyarrow.cpu_count(), int(child), *blas}
print(json.dumps({"threads": sorted(threads), **Settings().model_dump(mode="json")}))
"""


def python(script):
    result = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def read_only(tmp_path, monkeypatch):
    """Child processes run a copy of the packages beside which nothing can be cached, with no home and no /tmp."""
    copy = tmp_path / "site-packages"
    for package in ("glm_engine", "service"):
        shutil.copytree(ROOT / package, copy / package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(copy.rglob("*.py")):
        module.with_name("__pycache__").touch()
    for name in FOLDER_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    for name, value in {"PYTHONPATH": str(copy), "HOME": NOWHERE, "TMPDIR": NOWHERE}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(copy)


def test_the_library_fits_with_no_folder_for_its_kernels(read_only):
    script = (
        "import glm_engine\n"
        "model = glm_engine.fit([[0], [1], [2]], [1, 3, 5], family='gaussian')\n"
        "print(model.predict([[3]]).mean[0])"
    )
    assert float(python(script)) == pytest.approx(7)


def test_the_server_fits_and_draws_with_only_its_data_directory(read_only, start_server):
    server = start_server(workers=2)
    model = server.train(family="gaussian", formula="y ~ x", data=rows())
    assert "<svg" in server.client.get(f"/models/{model['id']}/report").text
    cache = server.data_dir / f"cache-{os.geteuid()}"
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    for pattern in ("numba/*/*.nbi", "matplotlib/fontlist*", "*metrics*"):
        assert list(cache.glob(pattern)), pattern
    assert {json.loads(line)["level"] for line in server.log().splitlines()} == {"info"}


def test_a_cache_that_someone_else_prepared_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"HOME": NOWHERE})
    (tmp_path / f"cache-{os.geteuid()}").symlink_to(tmp_path)
    with pytest.raises(Problem, match="Delete it"):
        provide_folders(tmp_path)
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    (tmp_path / "cache-54321").mkdir()
    with pytest.raises(Problem, match="Delete it"):
        provide_folders(tmp_path)


def test_the_variables_of_a_kubernetes_service_named_glm_change_no_setting(monkeypatch):
    before, address = Settings(), "127.0.0.1"
    injected = {"SERVICE_HOST": address, "SERVICE_PORT": "80", "SERVICE_PORT_HTTP": "80", "PORT": f"tcp://{address}:80"}
    injected |= {"PORT_80_TCP": injected["PORT"], "PORT_80_TCP_ADDR": address, "PORT_80_TCP_PORT": "80"}
    for service in ("GLM", "GLM_API", "GLM_DATABASE", "GLM_WORKERS", "GLM_DASK_SCHEDULER"):
        for name, value in injected.items():
            monkeypatch.setenv(f"{service}_{name}", value)
    assert Settings() == before
    monkeypatch.setenv("GLM_PORT", "eighty")
    with pytest.raises(ValueError, match="port"):
        Settings()


# For each version: the process's line in /proc/self/cgroup, the mount's type and options, and a level's files.
CGROUPS = {
    1: (
        "1:cpu,memory:/pod/container",
        "cgroup cgroup rw,cpu,memory",
        {
            "cpu.cfs_quota_us": ("50000", "-1"),
            "cpu.cfs_period_us": ("100000", "100000"),
            "memory.limit_in_bytes": (GIB, 9223372036854771712),
            "memory.usage_in_bytes": (MIB, MIB),
            "memory.stat": ("total_inactive_file 0", "total_inactive_file 0"),
        },
    ),
    2: (
        "0::/pod/container",
        "cgroup2 cgroup2 rw",
        {
            "cgroup.controllers": ("cpu memory", "cpu memory"),
            "cpu.max": ("50000 100000", "max 100000"),
            "memory.max": (GIB, "max"),
            "memory.current": (MIB, MIB),
            "memory.stat": ("inactive_file 0", "inactive_file 0"),
        },
    ),
}


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has cgroups.")
@pytest.mark.parametrize(("version", "limited_level"), [(1, "pod/container"), (2, "pod")])
def test_threads_and_memory_follow_the_cgroup(tmp_path, monkeypatch, version, limited_level):
    """Half a core and 1 GiB, in made-up files."""
    membership, mount, files = CGROUPS[version]
    for level in ("", "pod", "pod/container"):
        (tmp_path / "fs" / level).mkdir()
        for name, (limited, unlimited) in files.items():
            (tmp_path / "fs" / level / name).write_text(f"{limited if level == limited_level else unlimited}\n")
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    (tmp_path / "mountinfo").write_text(f"30 20 0:26 / {tmp_path}/fs rw - {mount}\n")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    redirect = (
        "import pathlib, proclimits._cgroup as reader\n"
        f"reader._PROC_SELF_CGROUP = pathlib.Path('{tmp_path}/cgroup')\n"
        f"reader._PROC_SELF_MOUNTINFO = pathlib.Path('{tmp_path}/mountinfo')\n"
    )
    found = json.loads(python(redirect + PROBE))
    expected = {"threads": [1], "fit_workers": 1, "max_fit_bytes": 768 * MIB, "cache_bytes": 128 * MIB}
    assert {name: found[name] for name in expected} == expected
