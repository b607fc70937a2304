"""Time likelihood-ratio tests and margins: python -m benchmarks.after_the_fit DATA_FOLDER

The folder holds fremtpl2.parquet. The tests are timed against our own plain fit. The margins are timed against
marginaleffects, with and without JAX, once both sides have fitted their model; the two must agree.
"""

import argparse
import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.environments import environment
from benchmarks.report import MOTOR
from benchmarks.timing import best_time
from glm_engine import fit

HERE = Path(__file__).parent
MARGIN_ROWS = 300_000
CLAIMED = "claimed ~ Area + VehGas + VehAge + DrivAge + BonusMalus + log(Density)"
# In standard errors.
AGREEMENT = 1e-4


def row(work, ours, peer, theirs, target):
    print(f"{work}: {ours:.3f} s; {peer}: {theirs:.3f} s; ratio {theirs / ours:.3g}, target {target:.3g}", flush=True)
    figures = {"ours": ours, "peer": peer, "peer_value": theirs, "ratio": theirs / ours, "target": target}
    return {"work": work, "unit": "s"} | figures


def likelihood_tests(policies):
    fit(policies, **MOTOR, tests="likelihood")  # Compiles the loops of both.
    plain, _ = best_time(lambda: fit(policies, **MOTOR))
    seconds, model = best_time(lambda: fit(policies, **MOTOR, tests="likelihood"), budget=3)
    assert all(term.p_value is not None for term in model.summary.terms)
    assert all(row.lower < row.estimate < row.upper for row in model.summary.coefficients)
    work = f"freMTPL2: the fit, 9 likelihood-ratio tests and {len(model.summary.coefficients)} profile intervals"
    return row(work, seconds, "our fit alone", plain, 1 / 6)


def margins(policies, path):
    policies = policies.assign(claimed=(policies["ClaimNb"] > 0) * 1)
    model = fit(policies, family="bernoulli", formula=CLAIMED)
    seconds, found = best_time(lambda: model.margins(policies))
    python = environment("marginaleffects", "marginaleffects", "polars<2", "statsmodels", "pandas", "pyarrow")
    command = [python, HERE / "marginaleffects_peer.py", path, str(len(policies)), CLAIMED]
    theirs = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    ours = {f"{own['variable']} {own['contrast']}": (own["estimate"], own["std_error"]) for own in found["margins"]}
    assert ours.keys() == theirs["margins"].keys(), (ours, theirs)
    gaps = {name: np.abs(np.subtract(own, theirs["margins"][name])) / own[1] for name, own in ours.items()}
    # The peer's error of a slope is a difference of differences, and can be some percent off. The tests check ours.
    gap = max(own[0] if name.endswith("slope") else own.max() for name, own in gaps.items())
    print(f"The largest difference is {gap:.1e} standard errors. The peer's seconds: {theirs['seconds']}")
    assert gap < AGREEMENT
    work = f"{len(ours)} margins of a logistic model, {len(policies):,} rows"
    return row(work, seconds, f"marginaleffects ({theirs['version']})", min(theirs["seconds"].values()), 10)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=MARGIN_ROWS, help="For the margins. With others, nothing is kept.")
    arguments = parser.parse_args()
    policies = pd.read_parquet(path := (arguments.folder / "fremtpl2.parquet").resolve())
    policies = policies.astype(dict.fromkeys(["Area", "VehBrand", "VehGas", "Region"], "category"))
    results = [likelihood_tests(policies), margins(policies[: arguments.rows], path)]
    if arguments.rows == MARGIN_ROWS:
        (HERE / "results" / "after_the_fit.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
