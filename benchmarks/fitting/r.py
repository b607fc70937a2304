"""Contenders in R. A worker keeps one session, so that R warms up and takes its turns as the others do."""

import json
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np


@cache
def _session(rscript):
    command = [rscript, Path(__file__).with_name("peers.R")]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def in_r(peer, arrays, options, rscript="Rscript"):
    """Prepare a peer of peers.R. Returns its fit, and a function that gives the arrays which it reads off its model."""
    session = _session(rscript)

    def ask(action, **details):
        print(json.dumps({"action": action} | details), file=session.stdin, flush=True)
        # Leave quietly, so that R's own error is the last line of the log.
        if "done\n" not in iter(session.stdout.readline, ""):
            raise SystemExit(1)

    with tempfile.TemporaryDirectory() as folder:
        for name, values in arrays.items():
            if values is not None:
                np.asarray(values, float).tofile(Path(folder, name))
        ask("prepare", folder=folder, peer=peer, options=options)

    def results():
        with tempfile.TemporaryDirectory() as folder:
            ask("read", folder=folder)
            return {path.name: np.fromfile(path) for path in Path(folder).iterdir()}

    return lambda: ask("fit"), results
