"""Run some contenders on some data sets, keep their scores in results/auto.json, and rewrite docs/auto.md's tables."""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import glm_engine
from benchmarks.auto.problems import PROBLEMS
from benchmarks.auto.tables import publish
from benchmarks.environments import environment
from glm_engine.machine import thread_count

HERE = Path(__file__).resolve().parent
RESULTS = HERE.parent / "results" / "auto.json"
OURS = {"GLM": ".", "auto": "auto(.)"}
BOOSTERS = ["LightGBM", "EBM", "t-boost"]
REQUIREMENTS = ["lightgbm==4.7.0", "interpret-core==0.7.8", "t-boost==0.9.1", "pandas", "pyarrow", "scikit-learn"]


def ours(contender, problem, splits):
    """Each split's predictions, and the fit's seconds."""
    request = {"family": problem.family, "formula": f"`{problem.target}` ~ {OURS[contender]}", "missing": "impute"}
    request["exposure"] = problem.exposure
    glm_engine.fit(splits[0][0][:: max(len(splits[0][0]) // 2500, 1)], **request)  # It loads the compiled loops.
    for train, test in splits:
        start = time.perf_counter()
        model = glm_engine.fit(train, **request)
        seconds = time.perf_counter() - start
        yield model.predict(test, unseen="average").mean, seconds


def booster(contender, problem, splits):
    job = {"contender": contender, "splits": len(splits), "threads": thread_count()}
    job |= {name: getattr(problem, name) for name in ("family", "target", "exposure")}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.json").write_text(json.dumps(job))
        for at, (train, test) in enumerate(splits):
            train.to_parquet(folder / f"train{at}.parquet")
            test.to_parquet(folder / f"test{at}.parquet")
        subprocess.run([environment("boosters", *REQUIREMENTS), HERE / "boosters.py", folder], check=True)
        for at in range(len(splits)):
            with np.load(folder / f"found{at}.npz") as found:
                yield found["mean"], found["seconds"]


def measure(contender, problem, splits):
    runs = ours(contender, problem, splits) if contender in OURS else booster(contender, problem, splits)
    means, seconds = zip(*runs, strict=True)
    deviance = np.mean([problem.deviance(test, mean) for (_, test), mean in zip(splits, means, strict=True)])
    return {"deviance": float(f"{deviance:.7g}"), "seconds": round(float(np.mean(seconds)), 3)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the data folder")
    parser.add_argument("--only", nargs="*", help="groups (design, seen, unseen, guards), or parts of data sets' names")
    parser.add_argument("--contenders", nargs="*", choices=[*OURS, *BOOSTERS], default=[*OURS, "LightGBM"])
    asked = parser.parse_args()
    for name, problem in PROBLEMS.items():
        if asked.only and not any(word == problem.group or word in name for word in asked.only):
            continue
        splits = problem.splits(asked.folder)
        for contender in asked.contenders:
            found = measure(contender, problem, splits)
            print(name, contender, found, flush=True)
            results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
            results.setdefault(name, {"rows": len(splits[0][0])})[contender] = found
            RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    publish(json.loads(RESULTS.read_text()))


if __name__ == "__main__":
    main()
