"""Time one contender on one problem, in a process of its own: python -m benchmarks.fitting.once FOLDER PROBLEM NAME"""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.fitting.contenders import CONTENDERS, one_hot
from benchmarks.fitting.problems import BY_NAME


def best_time(fit, budget=1.5):
    """The least of up to 30 runs. The first warms up, and counts only if the budget allows no other."""
    seconds = []
    while len(seconds) < 30 and (sum(seconds[1:]) < budget and sum(seconds) < 5 * budget):
        started = time.perf_counter()
        model = fit()
        seconds.append(time.perf_counter() - started)
    return min(seconds), model


def in_python(problem, name):
    if (prepared := CONTENDERS[name](problem)) is None:
        return None
    seconds, model = best_time(prepared[0])
    return seconds, None if problem.alpha == "cv" else problem.objective(*prepared[1](model))


def in_r(problem):
    if problem.family in ("beta", "perceptron"):
        return None
    X = one_hot(problem)
    arrays = {"y": problem.y, "weights": problem.weights, "offset": problem.offset, "X": X}
    if sparse.issparse(X):
        arrays |= dict(zip(("rows", "columns", "X"), sparse.find(X), strict=True))
    with tempfile.TemporaryDirectory() as folder:
        for name, values in arrays.items():
            if values is not None:
                np.asarray(values, float).tofile(Path(folder, name))
        options = [folder, problem.family, str(problem.alpha), str(problem.l1_ratio)]
        subprocess.run(["Rscript", Path(__file__).with_name("peer.R"), *options], check=True)
        found = {path.name: np.fromfile(path) for path in Path(folder).iterdir() if path.name not in arrays}
    if "eta" not in found:
        return found["seconds"][0], None
    eta = np.squeeze(found["eta"].reshape(len(problem.y), -1))
    return found["seconds"][0], problem.objective(eta, found.get("coefficients", ()), found.get("shape"))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    problem = BY_NAME[sys.argv[2]](Path(sys.argv[1]))
    print(json.dumps(in_r(problem) if sys.argv[3] == "R" else in_python(problem, sys.argv[3])))
