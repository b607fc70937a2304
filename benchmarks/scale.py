"""Memory, first fits, streaming 50 million rows, and Dask beside dask-glm: python -m benchmarks.scale DATA_FOLDER"""

import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks.environments import environment
from benchmarks.fitting import contenders
from benchmarks.fitting.catalogue import BENCHMARKS
from benchmarks.fitting.problems import logistic, motor
from benchmarks.memory import peak_bytes
from benchmarks.timing import best_time
from tests.engine.cluster import cluster

RESULTS = Path(__file__).resolve().parent / "results" / "scale.json"
COPIES = 74
MOTOR = {"family": "poisson", "target": "y", "exposure": "years", "categorical": ["VehPower"]}


def row(work, unit, ours, peer=None, peer_value=None, target=None):
    ratio = peer_value and peer_value / ours
    return {
        "work": work,
        "unit": unit,
        "ours": ours,
        "peer": peer,
        "peer_value": peer_value,
        "ratio": ratio,
        "target": target,
    }


def in_process(python, *arguments):
    output = subprocess.run([python, "-m", "benchmarks.scale", *arguments], check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1])


def stream(folder):
    import glm_engine

    paths = sorted(Path(folder).iterdir())
    glm_engine.fit(glm_engine.Files(paths[:1]), **MOTOR)
    started = time.perf_counter()
    summary = glm_engine.fit(glm_engine.Files(paths), **MOTOR).summary
    return time.perf_counter() - started, peak_bytes() / 2**20, summary.rows, summary.deviance


def streaming(data):
    import glm_engine

    problem = motor(Path(data))
    table = problem.X.assign(y=problem.y, years=problem.exposure)
    with tempfile.TemporaryDirectory() as folder:
        for copy in range(COPIES):
            table.to_parquet(Path(folder, f"{copy:02}.parquet"))
        seconds, megabytes, rows, deviance = in_process(sys.executable, "--stream", folder)
    small, model = best_time(partial(glm_engine.fit, table, **MOTOR))
    assert np.isclose(deviance, COPIES * model.summary.deviance, rtol=1e-9)
    tenfold = pd.concat([table] * 10, ignore_index=True)
    large = best_time(partial(glm_engine.fit, tenfold, **MOTOR))[0]
    in_memory = min(small / len(table), large / len(tenfold)) * 1e9
    return [
        row(f"Streaming {rows:,} rows", "ns a row", seconds / rows * 1e9, "in memory", in_memory, 1 / 3),
        row(f"Streaming {rows:,} rows, peak memory", "MB", megabytes, "the limit", 1024, 1),
        row("Ten times the rows, in memory", "s", large, "ten fits of a tenth", 10 * small, 10 / 12),
    ]


def extra_memory(data, name):
    """What a fit adds to the peak, and its input's size. A fit of a few rows has loaded the code before."""
    problem = BENCHMARKS[name].build(Path(data))
    per_row = [part for part in ("X", "y", "weights", "exposure") if getattr(problem, part) is not None]
    fit = contenders.ours(problem)[0]
    contenders.ours(problem.sample())[0]()
    size = sum(pd.DataFrame(getattr(problem, part)).memory_usage(index=False).sum() for part in per_row)
    tracemalloc.start()
    fit()
    return tracemalloc.get_traced_memory()[1] / 2**20, size / 2**20


def first_fit(data, name):
    fit = contenders.ours(BENCHMARKS[name].build(Path(data)))[0]
    started = time.perf_counter()
    fit()
    return time.perf_counter() - started


def first_fits(data):
    """In a new process, with no compiled code on disk and then with it."""
    for name in ("housing", "motor"):
        with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
            for state in ("compiling", "compiled before"):
                seconds = in_process(sys.executable, "--first", data, name)
                yield row(f"First fit, {state}: {title(name)}", "s", seconds)


def title(name):
    return BENCHMARKS[name].title


def on_dask(_):
    """Both tools start from data that is already on the same two workers."""
    import dask.array as da
    import dask.dataframe as dd
    from dask_glm import algorithms
    from distributed import Client, wait

    import glm_engine

    problem, runs = logistic(None, rows=2_000_000), {}
    with cluster(workers=2) as (address, _), Client(address) as client:

        def placed(whole):
            """Half on each worker."""
            halves = whole[: len(whole) // 2], whole[len(whole) // 2 :]
            return [client.scatter(half, worker) for half, worker in zip(halves, client.nthreads(), strict=True)]

        def as_array(whole):
            shape = (len(whole) // 2, *whole.shape[1:])
            return da.concatenate([da.from_delayed(half, shape, float) for half in placed(whole)]).persist()

        table = pd.DataFrame(problem.X).rename(columns="x{}".format).assign(y=problem.y)
        frame = dd.from_delayed(placed(table), table[:0], verify_meta=False).persist()
        X, y = as_array(np.column_stack([np.ones(len(problem.y)), problem.X])), as_array(problem.y)
        wait([frame, X, y])
        ours, model = best_time(partial(glm_engine.fit, frame, family="bernoulli", target="y"))
        lowest = problem.objective(model.predict(problem.X, include=["eta"]).eta)
        for name in ("newton", "lbfgs"):
            seconds, theta = best_time(partial(getattr(algorithms, name), X, y))
            runs[name] = seconds, problem.objective(problem.X @ theta[1:] + theta[0]) / lowest - 1
    print(f"dask-glm, seconds and excess objective: {runs}", file=sys.stderr)
    assert min(excess for _, excess in runs.values()) > -1e-8
    seconds, name = min((seconds, name) for name, (seconds, excess) in runs.items() if excess < 1e-6)
    return row("Dask, logistic, 2,000,000 × 50", "s", ours, f"dask-glm ({name})", seconds, 5)


def main(data):
    project = Path(__file__).resolve().parent.parent
    peer = environment("dask-glm", "dask-glm", f"--editable={project}[dask]")
    results = []
    for name in ("logistic", "softmax", "motor", "motor_tweedie", "motor_cv"):
        extra, size = in_process(sys.executable, "--memory", data, name)
        results.append(row(f"Extra memory: {title(name)}", "MB", extra, "the input", size))
    results += [*streaming(data), in_process(peer, "--dask", data), *first_fits(data)]
    for result in results:
        print(*result.values(), sep="\t")
    RESULTS.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if part := {"--stream": stream, "--memory": extra_memory, "--first": first_fit, "--dask": on_dask}.get(sys.argv[1]):
        print(json.dumps(part(*sys.argv[2:])))
    else:
        main(sys.argv[1])
