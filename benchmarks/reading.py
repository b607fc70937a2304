"""Time the reading of each file format: python -m benchmarks.reading [--rows N]

"small" is a prediction body of 1,000 rows and 20 numbers, from bytes to a table.
"large" is an upload of ten columns (three labels, three whole numbers, four decimals). It is stored, and then loaded as
for a fit, in a new process, so that the peak memory is the upload's own.
For xlsx, the CPU time and the memory leave out the process that converts the sheet.
"""

import argparse
import gzip
import json
import multiprocessing
import os
import platform
import shutil
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import openpyxl
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.memory import peak_bytes
from glm_engine import Needs
from service import formats

RESULTS = Path(__file__).parent / "results" / "reading.json"
OPTIONS, LIMITS = formats.ReadOptions(), formats.FileLimits()
BATCH_ROWS = 100_000
Writer = Callable[[list[pa.Table], Path], None]


def policies(rows: int) -> pa.Table:
    random = np.random.default_rng(0)
    labels = {"region": 22, "brand": 11, "fuel": 2}
    columns = {
        name: pa.array([f"{name}-é{level}" for level in range(count)]).take(random.integers(count, size=rows))
        for name, count in labels.items()
    }
    columns |= {name: random.integers(top, size=rows) for name, top in {"claims": 4, "age": 90, "km": 60_000}.items()}
    columns |= {f"x{digits}": random.lognormal(size=rows).round(digits) for digits in (1, 2, 4, 6)}
    return pa.table(columns)


def write_csv(parts: list[pa.Table], path: Path, separator: str = ",") -> None:
    options = pa.csv.WriteOptions(delimiter=separator, quoting_style="none")
    pa.csv.write_csv(pa.concat_tables(parts), path, options)


def write_european_csv(parts: list[pa.Table], path: Path) -> None:
    first = parts[0]
    commas = pa.table([pc.replace_substring(c.cast(pa.string()), ".", ",") for c in first.columns], first.column_names)
    write_csv([commas] * len(parts), path, ";")
    path.write_bytes(path.read_bytes().decode().encode("cp1252"))


def write_gzip(parts: list[pa.Table], path: Path) -> None:
    write_csv(parts, path)
    path.write_bytes(gzip.compress(path.read_bytes(), 1))


def write_json_lines(parts: list[pa.Table], path: Path) -> None:
    text = b"".join(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE) for row in parts[0].to_pylist())
    with path.open("wb") as file:
        file.writelines([text] * len(parts))


def write_arrow(parts: list[pa.Table], path: Path) -> None:
    with pa.ipc.new_stream(path, parts[0].schema) as writer:
        writer.write(pa.concat_tables(parts))


def write_xlsx(parts: list[pa.Table], path: Path) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append(parts[0].column_names)
    for row in pa.concat_tables(parts).to_pylist():
        sheet.append(list(row.values()))
    book.save(path)


WRITERS: dict[str, Writer] = {
    "csv": write_csv,
    "csv, semicolons, decimal commas, Windows-1252": write_european_csv,
    "csv, gzip": write_gzip,
    "jsonl": write_json_lines,
    "parquet": lambda parts, path: pq.write_table(pa.concat_tables(parts), path),
    "arrow": write_arrow,
    "xlsx": write_xlsx,
}


def small(write: Writer, folder: Path) -> dict[str, float]:
    numbers = np.random.default_rng(0).normal(size=(20, 1000)).round(6)
    table = pa.table({f"x{at}": column for at, column in enumerate(numbers)})
    write([table], folder / "body")
    body, names = (folder / "body").read_bytes(), tuple(table.column_names)
    needs = Needs(list(names), [])

    def read() -> np.ndarray:
        return formats.read(body, OPTIONS, LIMITS, needs).matrix(names)

    np.testing.assert_array_equal(read(), numbers.T)
    count, _ = timeit.Timer(read).autorange()
    seconds = statistics.median(timeit.repeat(read, number=1, repeat=5 * count))
    return {"bytes": len(body), "median_microseconds": round(seconds * 1e6, 1)}


def large(write: Writer, folder: Path, rows: int) -> dict[str, float]:
    """One block of rows is repeated: it is larger than any compression window, and quicker to write."""
    block = policies(min(rows, BATCH_ROWS))
    write([block] * (rows // block.num_rows), folder / "upload")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(upload, folder).result()


def upload(folder: Path) -> dict[str, float]:
    write_csv([policies(10)], folder / "warm")
    formats.ingest(folder / "warm", folder / "stored", OPTIONS, LIMITS)
    size, start, cpu = (folder / "upload").stat().st_size, time.perf_counter(), time.process_time()
    description = formats.ingest(folder / "upload", folder / "stored", OPTIONS, LIMITS)
    stored, cpu, peak = time.perf_counter(), time.process_time() - cpu, peak_bytes()
    table = formats.load(folder / "stored", Needs(description.columns, []))
    table.select(table.names)
    return {
        "rows": table.rows,
        "bytes": size,
        "store_seconds": round(stored - start, 3),
        "store_cpu_seconds": round(cpu, 3),
        "store_peak_megabytes": round(peak / 1e6),
        "load_seconds": round(time.perf_counter() - stored, 3),
    }


def measure(rows: int) -> Iterator[tuple[str, dict[str, dict[str, float]]]]:
    for name, write in WRITERS.items():
        folder = Path(tempfile.mkdtemp())
        try:
            most = min(rows, BATCH_ROWS) if name == "xlsx" else rows
            result = {"small": small(write, folder), "large": large(write, folder, most)}
        finally:
            shutil.rmtree(folder)
        print(name, result, flush=True)
        yield name, result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000, help="rows of a large file (xlsx: 100,000 at most)")
    parser.add_argument("--output", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    machine = {"cores": os.cpu_count(), "python": platform.python_version(), "pyarrow": pa.__version__}
    timings = dict(measure(arguments.rows))
    results = {"machine": machine | {"load_average": round(os.getloadavg()[0], 1)}, "formats": timings}
    arguments.output.parent.mkdir(exist_ok=True)
    arguments.output.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
