"""Time the report: python -m benchmarks.report DATA_FOLDER

"aggregates" is what each fit spends on the report, and "page" is the drawing of it, both in this process.
"served" asks a running server for the large report, while one client sends one-row predictions back to back.
The folder holds fremtpl2.parquet.
"""

import argparse
import json
import os
import platform
import statistics
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pyarrow.parquet as pq

from glm_engine import Files, Model, Table, fit
from glm_engine.report.aggregates import Aggregates
from glm_engine.report.page import Origin, report_page
from service.pages.report import aggregate
from tests.service.running import Server

RESULTS = Path(__file__).parent / "results" / "report.json"
MOTOR = {
    "family": "poisson",
    "formula": "ClaimNb ~ Area + C(VehPower) + VehBrand + VehGas + Region + VehAge + DrivAge + BonusMalus"
    " + log(Density)",
    "exposure": "Exposure",
}
COPIES = 100


def median_ms(task: Any, repeats: int, clock: Any = time.perf_counter) -> float:
    task()
    return round(1000 * statistics.median(timeit.repeat(task, timer=clock, number=1, repeat=repeats)), 1)


def measure(model: Model, data: Table | Files) -> dict[str, float]:
    kept = aggregate(model, data)
    assert kept is not None

    def draw() -> str:
        return report_page(model, Aggregates.from_bytes(kept), Origin())

    page = draw()
    return {
        "rows_summed": Aggregates.from_bytes(kept).rows,
        "aggregates_ms": median_ms(lambda: aggregate(model, data), 7),
        "aggregates_cpu_ms": median_ms(lambda: aggregate(model, data), 3, time.process_time),
        "aggregates_bytes": len(kept),
        "page_ms": median_ms(draw, 3),
        "page_bytes": len(page.encode()),
        "charts": page.count("<svg"),
    }


def served(file: Path) -> dict[str, float]:
    row = {"data": pq.read_table(file).slice(0, 1).to_pylist()}
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        server = Server(Path(folder), fit_nice=19).start()
        try:
            dataset = server.client.post("/datasets", content=file.read_bytes()).json()["id"]
            path = "/models/" + server.train(dataset=dataset, **MOTOR)["id"]

            def report() -> None:
                server.client.get(f"{path}/report").raise_for_status()

            def predictions(during: Any) -> float:
                busy, times = pool.submit(during), []
                while not busy.done():
                    start = time.perf_counter()
                    server.client.post(f"{path}/predict", json=row).raise_for_status()
                    times.append(time.perf_counter() - start)
                busy.result()
                return round(1000 * float(np.quantile(times, 0.99)), 2)

            return {
                "first_report_ms": round(1000 * timeit.timeit(report, number=1), 1),
                "report_ms": median_ms(report, 3),
                "predict_p99_idle_ms": predictions(lambda: time.sleep(2)),
                "predict_p99_while_drawing_ms": predictions(lambda: (report(), report())),
            }
        finally:
            server.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--output", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    file, random = arguments.folder / "fremtpl2.parquet", np.random.default_rng(0)
    features = random.normal(size=(1000, 20))
    small, target = Table.of_xy(features, features.sum(axis=1) + random.logistic(size=1000) > 0)
    large = Table.of(pq.read_table(file))
    motor = fit(large, **MOTOR)
    results = {
        "machine": {"cores": os.cpu_count(), "python": platform.python_version(), "matplotlib": matplotlib.__version__},
        "logistic, 1,000 × 20": measure(fit(small, family="bernoulli", target=target), small),
        "freMTPL2, 678,013 rows": measure(motor, large),
        f"freMTPL2, {COPIES} copies as Parquet files": measure(motor, Files([file] * COPIES)),
        "served": served(file),
    }
    text = json.dumps(results, indent=2, ensure_ascii=False)
    print(text)
    arguments.output.parent.mkdir(exist_ok=True)
    arguments.output.write_text(text + "\n")


if __name__ == "__main__":
    main()
