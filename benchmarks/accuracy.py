"""Measure accuracy: NIST's certified digits, the coverage of intervals, the rates of findings, and updates' errors.

python -m benchmarks.accuracy DATA_FOLDER      the folder holds nist/*.dat, NIST's linear least squares files
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from glm_engine import fit, update
from tests.engine import term_simulations
from tests.engine.interval_coverage import of_a_slope, of_means
from tests.engine.samples import FAMILIES, column, rows_of, simulate

RESULTS = Path(__file__).parent / "results" / "accuracy.json"
COVERAGE_RUNS, COVERAGE_ROWS = 1000, 500
UPDATE_RUNS = 20
TERM_RUNS = 100
# A yes or no says little, so that family is also tried on more rows.
TERM_SAMPLES = [*((name, COVERAGE_ROWS) for name in term_simulations.FAMILIES), ("bernoulli", 2000)]
FINDINGS_FAMILIES = ("gaussian", "poisson", "bernoulli")


def certified_digits(path: Path) -> dict[str, float]:
    """The fewest correct digits in any coefficient. A dropped column has none."""
    text = path.read_text()
    certified = {int(k): float(value) for k, value in re.findall(r"^\s*B(\d+)\s+(\S+)", text, re.MULTILINE)}
    y, *x = np.loadtxt(text.rsplit("Data:", 1)[1].splitlines()[1:], unpack=True)
    powers = range(1, max(certified) + 1)
    terms = [f"x{at}" for at in range(len(x))] if len(x) > 1 else [f"I(x0^{power})" for power in powers]
    spec = {"family": "gaussian", "intercept": 0 in certified}
    models = {
        "columns": fit(np.transpose(x if len(x) > 1 else [x[0] ** power for power in powers]), y, **spec),
        "formula": fit(np.transpose(x), y, formula=f"y ~ {' + '.join(terms)}", **spec),
    }
    errors = {way: np.abs(column(model) / list(certified.values()) - 1).max() for way, model in models.items()}
    return {way: round(-np.log10(np.clip(np.nan_to_num(error, nan=1), 1e-15, 1)), 1) for way, error in errors.items()}


def update_error(family: str, first: int, batches: int) -> float:
    """The largest gap to a full refit in any coefficient, in its standard errors: the median over seeds."""
    gaps = []
    for seed in range(UPDATE_RUNS):
        data, spec, _ = simulate(family, rows=first * (1 + batches), seed=seed)
        model, whole = fit(rows_of(data, slice(first)), **spec), fit(data, **spec)
        for batch in range(1, 1 + batches):
            model = update(model, rows_of(data, slice(batch * first, (batch + 1) * first)))
        gaps.append(np.abs((column(model) - column(whole)) / column(whole, "std_error")).max())
    return float(f"{np.median(gaps):.2g}")


def of_terms(family: str, rows: int) -> dict[str, Any]:
    def rates(code: str) -> dict[str, float]:
        scenes = zip(("hit", "false_alarm"), term_simulations.SCENES[code], strict=True)
        return {name: term_simulations.rate_of_finding(code, scene, family, TERM_RUNS, rows) for name, scene in scenes}

    found = {
        "bands": round(term_simulations.coverage_of_bands(family, TERM_RUNS, rows), 3),
        "levels": round(term_simulations.coverage_of_levels(family, TERM_RUNS, rows), 3),
        "size_of_test": term_simulations.size_of_test(family, TERM_RUNS, rows),
    }
    return found | {code: rates(code) for code in term_simulations.SCENES if family in FINDINGS_FAMILIES}


def measure(folder: Path) -> dict[str, Any]:
    sandwiches = {"overdispersed": "robust", "clustered": {"cluster": "c"}}
    return {
        "nist_digits": {path.stem: certified_digits(path) for path in sorted(folder.glob("nist/*.dat"))},
        "coverage_of_means": {name: round(of_means(name, None, COVERAGE_ROWS, COVERAGE_RUNS), 3) for name in FAMILIES},
        "coverage_of_a_slope": {
            kind: {
                "model": of_a_slope(kind, "model", COVERAGE_ROWS, COVERAGE_RUNS),
                "sandwich": of_a_slope(kind, covariance, COVERAGE_ROWS, COVERAGE_RUNS),
            }
            for kind, covariance in sandwiches.items()
        },
        "terms": {f"{name}, {rows} rows": of_terms(name, rows) for name, rows in TERM_SAMPLES},
        "update_error": {
            name: {
                f"{first} + {batches} x {first}": update_error(name, first, batches)
                for first, batches in ((200, 1), (200, 9), (5000, 1))
            }
            for name in FAMILIES
        },
    }


if __name__ == "__main__":
    results = json.dumps(measure(Path(sys.argv[1])), indent=2)
    RESULTS.parent.mkdir(exist_ok=True)
    RESULTS.write_text(results + "\n")
    print(results)
