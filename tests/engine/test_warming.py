import subprocess
import sys

UNCOMPILED = """
import importlib, pkgutil
import glm_engine
from numba.core.dispatcher import Dispatcher

assert glm_engine.warm_up()
for package in ("blocks", "linalg", "solvers", "textbook"):
    for found in pkgutil.iter_modules(importlib.import_module(f"glm_engine.{package}").__path__):
        for name, value in vars(importlib.import_module(f"glm_engine.{package}.{found.name}")).items():
            if isinstance(value, Dispatcher) and value.targetoptions.get("inline") != "always":
                print(name, bool(value.signatures))
"""


def test_warming_up_compiles_every_kernel():
    """In a process of its own, since other tests compile kernels too."""
    lines = subprocess.run([sys.executable, "-c", UNCOMPILED], capture_output=True, text=True, check=True).stdout
    compiled = dict(line.split() for line in lines.splitlines())
    assert "gather" in compiled
    assert [name for name, is_compiled in compiled.items() if is_compiled != "True"] == []
